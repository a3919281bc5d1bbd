"""All scenarios share one real Karmada. Each takes up to two minutes."""

import os
from contextlib import ExitStack

import pytest

from tests.upstream.karmada.hub import PROGRAMS, SOURCE, KarmadaHub
from tests.upstream.karmada.lab import Lab


@pytest.fixture(scope="session")
def karmada(tmp_path_factory):
    if not (os.environ.get(PROGRAMS) and os.environ.get(SOURCE)):
        pytest.skip(f"{PROGRAMS} and {SOURCE} do not name Karmada's programs and its source")
    with ExitStack() as stack:
        yield KarmadaHub(tmp_path_factory.mktemp("karmada"), stack)


@pytest.fixture
def lab(karmada, request):
    """A fleet with nothing in it. Its parameter may be "all gates", or "by summary"."""
    setting = getattr(request, "param", "")
    karmada.configure(all_gates=setting == "all gates", watching=setting != "by summary")
    lab = Lab(karmada)
    yield lab
    print(karmada.processes["moorage"].log()[-5000:])  # This is shown if the test failed.
    lab.clean_up()
