"""Scheduling fields that are misspelt or misplaced, and so have no effect."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache, lru_cache
from itertools import takewhile
from operator import eq
from unicodedata import normalize

from moorage.api.meta.documents import Json
from moorage.questions.warnings.forms import Form

_INDEX = re.compile(r"\[\d+\]")
_LONGEST_KEY = 80
# Words that many mappings use, which say nothing about where a stray one was meant to go.
_COMMON = frozenset(
    ("name", "kind", "apiVersion", "uid", "image", "key", "value", "values", "operator", "effect")
)


def stray_fields(value: Json, form: Form) -> list[str]:
    """What to say about each key of an object that scheduling would have read, if written right."""
    found: list[str] = []
    _walk(value, form, "", form, found)
    return found


def _walk(mapping: Json, form: Form, path: str, root: Form, found: list[str]) -> None:
    read = form.read
    for key, value in mapping.items():
        if key not in read:
            if key not in form.others and (advice := _advice(key[:_LONGEST_KEY], form, path, root)):
                found.append(f"{path}{key[:_LONGEST_KEY]} is ignored: {advice}")
        elif inner := read[key]:
            if isinstance(value, dict):
                _walk(value, inner, f"{path}{key}.", root, found)
            elif isinstance(value, list):
                for index, item in enumerate(value):
                    if isinstance(item, dict):
                        _walk(item, inner, f"{path}{key}[{index}].", root, found)


@lru_cache(maxsize=4096)
def _advice(key: str, form: Form, path: str, root: Form) -> str:
    homes = _homes(root)
    if key in homes:
        return f"it belongs {_nearest(homes[key], path)}."
    if meant := closest(key, (*form.read, *sorted(form.others))):
        return f"did you mean {meant}?" if meant in form.read or form.closed else ""
    if form.closed:
        return f"the fields here are {', '.join(form.read)}."
    if meant := closest(key, homes):
        return f"did you mean {meant}, {_nearest(homes[meant], path)}?"
    return "this kind has no such field." if key == "replicas" else ""


def closest(word: str, known: Iterable[str]) -> str:
    """The known word that this is most likely a slip for, or nothing."""
    by_letters = {_letters(each): each for each in known}
    matches = get_close_matches(_letters(word), by_letters, n=1, cutoff=0.8)
    return by_letters[matches[0]] if matches else ""


def _letters(word: str) -> str:
    return normalize("NFKC", word).lower().replace("_", "").replace("-", "")


@cache
def _homes(root: Form) -> dict[str, list[str]]:
    homes: dict[str, list[str]] = {}
    for name, path in root.places():
        if name not in _COMMON:
            homes.setdefault(name, []).append(path)
    return homes


def _nearest(homes: list[str], path: str) -> str:
    steps = _INDEX.sub("", path).split(".")[:-1]

    def distance(home: str) -> tuple[int, bool, int]:
        shared = sum(takewhile(bool, map(eq, steps, home.split("."))))
        # Pods have `resources` too, but it is nearly always a container's that is meant.
        return -shared, ".containers" not in home, home.count(".")

    home = min(homes, key=distance)
    return f"in {home}" if home else "at the top level"
