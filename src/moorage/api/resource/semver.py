"""Semantic versions, as a device's attributes and CEL's `semver` have them."""

import re
from functools import lru_cache

_NUMBER = "0|[1-9][0-9]{0,18}"
_PRE_RELEASE = rf"(?:{_NUMBER}|[0-9]*+[-A-Za-z][-0-9A-Za-z]*+)"
_VERSION = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_PRE_RELEASE}(?:\.{_PRE_RELEASE})*))?"
    r"(?:\+[-0-9A-Za-z]++(?:\.[-0-9A-Za-z]++)*+)?"
)
_LOOSE = re.compile(r"v?([0-9]{1,19})(?:\.([0-9]{1,19}))?(?:\.([0-9]{1,19})([-+].*)?)?")

# Major, minor, patch, whether it is a release, and the identifiers of a pre-release.
Precedence = tuple[int, int, int, bool, tuple[tuple[bool, int, str], ...]]


@lru_cache(maxsize=1024)
def precedence(text: str) -> Precedence | None:
    """Return a key by which versions sort, or None if the text is not a version."""
    found = _VERSION.fullmatch(text)
    if not found:
        return None
    major, minor, patch, pre_release = found.groups()
    identifiers = tuple(
        (False, int(part), "") if part.isdigit() else (True, 0, part)
        for part in (pre_release.split(".") if pre_release else ())
    )
    return int(major), int(minor), int(patch), not pre_release, identifiers


def normalized(text: str) -> str:
    """Drop a leading `v` and leading zeros, and fill in a missing minor or patch number."""
    found = _LOOSE.fullmatch(text)
    if not found:
        return text
    *numbers, rest = found.groups()
    return ".".join(str(int(number or 0)) for number in numbers) + (rest or "")
