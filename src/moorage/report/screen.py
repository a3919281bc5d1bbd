"""What a stream can show, and text that is safe to send it."""

import os
from typing import Literal, NamedTuple, TextIO

Style = Literal["", "strong", "faint", "good", "bad", "doubt", "reserved"]

_CODES: dict[Style, str] = {
    "strong": "1",
    "faint": "2",
    "good": "32",
    "bad": "31",
    "doubt": "33",
    "reserved": "36",
}
_UNLIMITED = 10**6
_NARROWEST = 20
_LONGEST_TEXT = 2000


class Span(NamedTuple):
    text: str
    style: Style = ""


class Screen(NamedTuple):
    """The defaults are those of a pipe, where one fact stays on one line."""

    width: int = _UNLIMITED
    colour: bool = False
    encoding: str = "utf-8"

    @staticmethod
    def of(stream: TextIO) -> "Screen":
        encoding = stream.encoding or "utf-8"
        if not stream.isatty():
            return Screen(encoding=encoding)
        columns = os.get_terminal_size(stream.fileno()).columns or 80
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        return Screen(max(columns, _NARROWEST), not plain, encoding)

    def can_show(self, text: str) -> bool:
        return self._encodable(text) == text

    def safe(self, text: str) -> str:
        """Controls, changes of direction and what the encoding lacks are spelt out."""
        if len(text) > _LONGEST_TEXT:
            text = f"{text[: _LONGEST_TEXT // 2]}...{text[-_LONGEST_TEXT // 2 :]}"
        if not text.isprintable():
            text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
        return self._encodable(text)

    def painted(self, span: Span) -> str:
        if self.colour and span.style and span.text:
            return f"\x1b[{_CODES[span.style]}m{span.text}\x1b[0m"
        return span.text

    def _encodable(self, text: str) -> str:
        return text.encode(self.encoding, "backslashreplace").decode(self.encoding)


def cells(text: str) -> int:
    """How many columns a text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
