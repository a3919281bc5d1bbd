"""Lines for a terminal. All text passes through here, so that none of it can act as a code."""

import textwrap
from collections.abc import Iterable

from moorage.report.screen import Screen, Span, Style, cells

INDENT = 2


class Page:
    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self._lines: list[str] = []

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in self._lines)

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def heading(self, title: str) -> None:
        self.gap()
        self.text(title, "strong", indent=0)

    def line(self, spans: Iterable[Span]) -> None:
        """One line, however long."""
        screen = self.screen
        safe = (Span(screen.safe(text), style) for text, style in spans)
        self._lines.append("".join(map(screen.painted, safe)).rstrip())

    def text(
        self, text: str, style: Style = "", *, indent: int = INDENT, lead: Span | None = None
    ) -> None:
        """A paragraph, wrapped to the screen. A `lead` starts it, in a style of its own."""
        start, lead_style = lead or Span("")
        start = self.screen.safe(start)
        whole = f"{start} {self.screen.safe(text)}".strip()
        hang = " " * (INDENT if lead else 0)
        for index, line in enumerate(_wrapped(whole, self.screen.width - indent, hang)):
            cut = 0 if index else len(start)
            self.line((Span(" " * indent), Span(line[:cut], lead_style), Span(line[cut:], style)))


def _wrapped(text: str, width: int, hang: str) -> list[str]:
    if cells(text) <= width:
        return [text]
    # A long name stays whole, to be copied. The terminal folds it.
    return textwrap.wrap(
        text, width, subsequent_indent=hang, break_long_words=False, break_on_hyphens=False
    )
