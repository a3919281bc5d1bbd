"""Write notes and errors to standard error."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from moorage.api.meta.objects import Note
from moorage.report.screen import Screen, Span, TerminalPage

_MOST_NOTES = 30


def draw_notes(notes: Sequence[Note], screen: Screen) -> str:
    page = TerminalPage(screen)
    for level in ("skipped", "assumed", "warning"):
        texts = [note.text for note in notes if note.level == level]
        lead = Span(f"{level}:", "doubt" if level == "warning" else "faint")
        for text in texts[:_MOST_NOTES]:
            page.text(text, indent=0, lead=lead)
        if len(texts) > _MOST_NOTES:
            page.text(f"{len(texts) - _MOST_NOTES:,} more are not shown.", indent=0, lead=lead)
    return str(page)


def show_notes(notes: Sequence[Note], *, after_gap: bool = False) -> None:
    if notes:
        gap = "\n" if after_gap and sys.stderr.isatty() else ""
        _show(gap + draw_notes(notes, Screen.of(sys.stderr)))


def show_error(message: str) -> None:
    page = TerminalPage(Screen.of(sys.stderr))
    first, *others = message.split("\n")
    page.text(first, indent=0, lead=Span("error:", "bad"))
    for line in others:
        page.text(line)
    _show(str(page))


def _show(text: str) -> None:
    with suppress(OSError):  # If standard error is broken, nothing can report that.
        sys.stderr.write(text)
        sys.stderr.flush()
