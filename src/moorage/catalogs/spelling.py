"""Guess which region or instance type was meant."""

from collections.abc import Iterable
from difflib import get_close_matches


def hint(typed: str, known: Iterable[str], example: str) -> str:
    typed = typed[:100].lower()
    if not (alike := get_close_matches(typed, set(known), n=5)):
        return f"Write it like {example}."
    # Many names differ by only a letter, so prefer one that has the same letters in another order.
    return f"Did you mean {min(alike, key=lambda name: sorted(name) != sorted(typed))}?"
