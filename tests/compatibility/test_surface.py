"""Whatever the release offered by name is still there."""

import json

import pytest

from tests.compatibility.outcomes import RELEASED
from tests.compatibility.surface import lines_of

SURFACE = json.loads((RELEASED / "surface.json").read_text())


@pytest.mark.parametrize("part", SURFACE)
def test_the_released_names_are_among_todays(part):
    today = lines_of(part)

    def has_been_filled(field):
        """A field that was null or empty may hold something now."""
        return any(line.startswith((f"{field}.", f"{field}[", f"{field}:")) for line in today)

    assert [line for line in SURFACE[part] if not (line in today or has_been_filled(line))] == []
