"""The fast way from YAML to JSON, in which rapidyaml writes the JSON itself.

That JSON is wrong for anchors, tags and kubectl's scalars (`yes`, `0644`). A pattern finds
everything that could be one of those, but also finds look-alikes in scripts and comments. So a
marker is put before each match, and the text is parsed. If a marker ends up at the start of a
string, the match was real, and the piece is left to `walk`. Any other marker was inside a string,
and is removed.
"""

import re
from itertools import filterfalse

import msgspec
import ryml

from moorage.files.errors import ParseError
from moorage.files.templates import is_suspected_template
from moorage.files.yaml.parser import Parser, Tree
from moorage.files.yaml.pieces import Piece
from moorage.files.yaml.scalars import WORDS

_MARK = "\ue000".encode()  # This private-use character hardly ever occurs in real text.
_ESCAPED_MARK = re.compile(rb"\\(?:u|U0000)[eE]000")
_MAX_REMEMBERED_LINES = 50_000

_ODD_WORDS = "|".join(map(re.escape, sorted(WORDS.keys() - {"", "true", "false"})))
_END = r"(?=[ \t]*+(?:[\#,\]}]|:(?![0-9])|$))"
_DOUBTFUL = re.compile(
    rf"""
    # Where a scalar can start:
    (?: ^[ \t]*+ | [-?:][ \t]++ | [\[{{,][ \t]*+ | (?:^|["'])[ \t]*+:[ \t]*+ )
    # Not the dash of an item, or a plain integer, decimal or null, on which both agree:
    (?! -[ \t] | -$ | (?:0|-?[1-9][0-9]{{0,17}}) {_END} | [0-9]\.[0-9]{{0,5}}[1-9] $ | null $ )
    # An anchor, alias, tag or merge, or what either of them may take for other than a string:
    (?=
        [&*!] | << |
        (?: {_ODD_WORDS}
          | (?i: [-+]?\.?(?:nan|inf|infinity) )
          | (?=[-+.0-9]) (?i: [-+]?_*+ (?: 0_*+[xob][-+.0-9a-fp_]*+
                                        | [0-9_]*+ \.?[0-9_]*+ (?:e[-+0-9_]*+)? ) )
        ) {_END}
    )
    """.encode(),
    re.VERBOSE | re.MULTILINE,
)


class FastPath:
    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        # Objects repeat most of each other's lines, and a set is far faster than the pattern.
        self._harmless_lines: set[bytes] = set()
        self._buffer = bytearray(1 << 16)

    def to_json(self, piece: Piece) -> bytes | None:
        """Return the piece as compact JSON, or None if it must be left to `walk`."""
        if is_suspected_template(piece.text):
            return None
        marked = self._mark_doubts(piece.text)
        if marked is not None and (_MARK in piece.text or _ESCAPED_MARK.search(piece.text)):
            return None
        try:
            tree = self._parser.parse(piece if marked is None else Piece(marked, piece.line))
            if tree.empty():
                return None
            # This also catches the control characters that rapidyaml leaves unescaped.
            json = msgspec.json.format(self._emit(tree), indent=-1)
            json.decode()  # An escape such as "\ud800" comes out as invalid UTF-8.
        except (ParseError, ryml.ExceptionBasic, msgspec.DecodeError, UnicodeDecodeError):
            return None
        if b'"":' in json:  # A key that was left out looks like an empty one.
            return None
        if marked is None:
            return json
        return None if b'"' + _MARK in json else json.replace(_MARK, b"")

    def _mark_doubts(self, text: bytes) -> bytes | None:
        """Return the text with a marker before each doubtful scalar, or None if it has none."""
        lines = text.split(b"\n")
        if len(self._harmless_lines) > _MAX_REMEMBERED_LINES:
            self._harmless_lines.clear()
        unknown = set(filterfalse(self._harmless_lines.__contains__, lines))
        doubtful = set(filter(_DOUBTFUL.search, unknown))
        self._harmless_lines |= unknown - doubtful
        if not doubtful:
            return None
        return b"\n".join([_marked(line) if line in doubtful else line for line in lines])

    def _emit(self, tree: Tree) -> memoryview:
        try:
            return memoryview(ryml.emit_json_in_place(tree, self._buffer))
        except IndexError:
            self._buffer = bytearray(ryml.compute_json_length(tree) + 1)
            return memoryview(ryml.emit_json_in_place(tree, self._buffer))


def _marked(line: bytes) -> bytes:
    return _DOUBTFUL.sub(lambda opening: opening[0] + _MARK, line)
