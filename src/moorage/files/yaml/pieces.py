"""Cut YAML into documents and list items by its layout alone, without parsing it.

Small pieces keep the parser's tree small, give each object its line, and confine slow reading to
the objects that need it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_SEPARATOR = re.compile(rb"\n(?:---|\.\.\.)(?![^\s#])")
_PREAMBLE = re.compile(rb"(?:[ \t]*+(?:#.*+)?(?:\n|\Z)|%.*+\n?)*+")
_ITEMS = re.compile(
    rb"^items:(?:[ \t]++#.*+|[ \t]*+)\n(?:[ \t]*+(?:#.*+)?\n)*+(?=( *+)-\s)", re.MULTILINE
)
_NEXT_KEY = re.compile(rb"\n(?![\s#%]|-\s)")


class Piece(NamedTuple):
    """Holds a part of a YAML file, and the number of the line on which it starts."""

    text: bytes
    line: int

    def line_at(self, offset: int) -> int:
        return self.line + self.text.count(b"\n", 0, offset)


class ListLayout(NamedTuple):
    """Holds a document that has a block sequence under `items`, cut before, in and after that."""

    head: Piece
    items: Iterator[Piece]
    tail: Piece


def split_documents(text: bytes) -> Iterator[Piece]:
    """Yield the documents that are not empty, each from its first line of content."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not text.isascii():
        # Files that were joined with `cat` keep their byte order marks.
        text = text.replace(b"\n\xef\xbb\xbf", b"\n")
    line, counted = 1, 0
    for start, end in _document_spans(text):
        preamble = _PREAMBLE.match(text, start, end)
        content = preamble.end() if preamble else start
        if content < end:
            line += text.count(b"\n", counted, content)
            counted = content
            document = text[content:end]
            # kubectl adds a missing final newline too, which changes a block scalar at the end.
            yield Piece(document if document.endswith(b"\n") else document + b"\n", line)


def split_list(document: Piece) -> ListLayout | None:
    text = document.text
    has_items = text.startswith(b"items:") or b"\nitems:" in text
    if not (has_items and (found := _ITEMS.search(text))):
        return None
    next_key = _NEXT_KEY.search(text, found.end())
    end = next_key.end() if next_key else len(text)
    return ListLayout(
        Piece(text[: found.start()], document.line),
        _split_items(document, found.end(), end, indentation=found[1]),
        Piece(text[end:], document.line_at(end)),
    )


def _document_spans(text: bytes) -> Iterator[tuple[int, int]]:
    start = 3 if _SEPARATOR.match(b"\n" + text[:4]) else 0
    for separator in _SEPARATOR.finditer(text):
        yield start, separator.start() + 1
        start = separator.end()
    yield start, len(text)


def _split_items(document: Piece, start: int, end: int, indentation: bytes) -> Iterator[Piece]:
    """Yield each item with its dash, so that it parses as a sequence of one item."""
    line = document.line_at(start)
    for dash in re.compile(rb"\n" + indentation + rb"-\s").finditer(document.text, start, end):
        item = document.text[start : dash.start() + 1]
        yield Piece(item, line)
        line += item.count(b"\n")
        start = dash.start() + 1
    yield Piece(document.text[start:end], line)
