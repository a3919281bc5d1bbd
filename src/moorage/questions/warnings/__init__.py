"""Merge the findings that have the same text into one note, however many objects they name."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from moorage.api.meta.objects import Note
from moorage.simulation import StoredObject


class Finding(NamedTuple):
    about: str  # The object, and where it was read if that is known.
    text: str
    level: Literal["warning", "assumed", "skipped"] = "warning"


def with_origin(stored: StoredObject) -> str:
    return f"{stored.record} ({stored.origin})"


def collapse(findings: Iterable[Finding]) -> list[Note]:
    alike: dict[Note, dict[str, None]] = {}
    for about, text, level in findings:
        alike.setdefault(Note(level, text), {})[about] = None
    notes = []
    for note, objects in alike.items():
        others = f" and {len(objects) - 1:,} more" if len(objects) > 1 else ""
        notes.append(Note(note.level, f"{next(iter(objects))}{others}: {note.text}"))
    return notes
