"""Guess which region or instance type was meant."""

from collections.abc import Iterable
from difflib import get_close_matches


def hint(typed: str, known: Iterable[str], example: str) -> str:
    typed = typed[:100].lower()
    if not (alike := get_close_matches(typed, set(known), n=5)):
        return f"Write it like {example}."
    # These names differ by a letter or two, so one with the very same letters is the best guess.
    return f"Did you mean {min(alike, key=lambda name: sorted(name) != sorted(typed))}?"
