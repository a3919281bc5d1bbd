"""Wrap rapidyaml: silence it, explain its errors, guard it from huge input and mend its dialect."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ryml

from moorage.files.errors import LimitError, ParseError, template_error
from moorage.files.limits import MAX_YAML_OBJECT_BYTES, MIB, too_deep
from moorage.files.yaml.pieces import Piece

Tree = Any  # rapidyaml has no type hints.

# The parser keeps a few hundred bytes for each open level, so runaway nesting is refused unparsed.
# This is far above the real limit because brackets in strings are counted too.
_RUNAWAY_DEPTH = 10_000
_RUNAWAY_DASHES = b"- " * _RUNAWAY_DEPTH
_FIX_BY_LINE_START = {
    b"\t": "Indent with spaces, not tabs.",
    b"```": "Remove the Markdown fence (```) around it.",
    b"//": "Remove the `//` comment, or start it with `#`.",
}
_STDERR = 2
_stderr_lock = threading.Lock()


class Parser:
    """Parses the pieces of one file. It reuses one tree, so each result replaces the last."""

    def __init__(self, file: str) -> None:
        self.file = file
        self._tree: Tree = ryml.Tree()

    def parse(self, piece: Piece) -> Tree:
        if not would_be_misread(piece.text):
            with suppress(ryml.ExceptionBasic):
                return self._parse(piece.text)
        try:
            return self._parse(respell(piece.text))
        except ryml.ExceptionBasic as error:
            raise self._explain(error, piece) from None

    def _parse(self, text: bytes) -> Tree:
        self._tree.clear()
        self._tree.clear_arena()
        return ryml.parse_in_arena(text, self._tree)

    def check_limits(self, piece: Piece) -> None:
        """Refuse what is too large or too deep to hand to `parse`."""
        if len(piece.text) <= _RUNAWAY_DEPTH:
            return
        text, origin = piece.text, f"{self.file}:{piece.line}"
        if len(text) > MAX_YAML_OBJECT_BYTES:
            raise LimitError(
                f"{origin}: one YAML object is larger than {MAX_YAML_OBJECT_BYTES // MIB} MiB, "
                "which is the limit. Separate objects with `---`, or use JSON."
            )
        depth = 0
        for start in range(0, len(text), _RUNAWAY_DEPTH):
            part = text[start : start + _RUNAWAY_DEPTH]
            depth += part.count(b"[") + part.count(b"{") - part.count(b"]") - part.count(b"}")
            depth = max(depth, 0)
            if depth > _RUNAWAY_DEPTH:
                raise too_deep(origin)
        if _RUNAWAY_DASHES in text:
            raise too_deep(origin)

    def _explain(self, error: Any, piece: Piece) -> ParseError:
        lines = piece.text.rstrip().split(b"\n")
        reported = error.errdata_parse.ymlloc.line if isinstance(error, ryml.ExceptionParse) else 1
        index = min(max(reported, 1), len(lines)) - 1
        line = piece.line + index
        if template := template_error(piece.text, self.file, piece.line, line):
            return ParseError(template)
        reason = "".join(filter(str.isprintable, str(error.msg).partition("\n")[0]))
        reason = reason.removeprefix("ryml trees ").rstrip("?.")
        # The parser often notices only on the next line.
        fix = _likely_fix(reason, lines[max(index - 1, 0) : index + 1])
        return ParseError(f"{self.file}:{line}: invalid YAML: {reason}. {fix}")


def _likely_fix(reason: str, lines: list[bytes]) -> str:
    for start, fix in _FIX_BY_LINE_START.items():
        if any(line.lstrip(b" ").startswith(start) for line in lines):
            return fix
    if any("\xa0".encode() in line for line in lines):
        return "Replace the no-break spaces, which come from web pages, with plain ones."
    if "closing quote" in reason or "terminating" in reason:
        return "Close the quote or bracket that was opened on this line or above it."
    if "after '\\'" in reason:
        return "Double the backslash, or use single quotes."
    if "as keys" in reason:
        return "A key must be text: quote it."
    return "Check the indentation and the quotes up to here, and quote values that hold `: `."


@contextmanager
def silenced_stderr() -> Iterator[None]:
    """Discard standard error meanwhile, since rapidyaml prints each error before raising it."""
    with _stderr_lock:
        try:
            original = os.dup(_STDERR)
        except OSError:  # Standard error is closed, so there is nothing to silence.
            original = None
        if original is None:
            yield
            return
        try:
            sink = os.open(os.devnull, os.O_WRONLY)
            os.dup2(sink, _STDERR)
            os.close(sink)
            yield
        finally:
            os.dup2(original, _STDERR)
            os.close(original)


# What follows rewrites the YAML that kubectl accepts but that rapidyaml, a YAML 1.2 parser, refuses
# or misreads. The common case is a closing bracket, or the rest of a quoted string, that is not
# indented beyond its key. Every line stays where it was, so errors still name the right one.
_MAX_INDENTATION = 256

_QUOTED = rb""" "(?:[^"\\]++|\\[\s\S])*+" | '(?:[^']++|'')*+' """
_PROPERTIES = rb"(?: [&!]\S*+ [ \t]*+ )*+"
# This matches a line in block context, up to where its value starts.
_LEAD = re.compile(
    rb"[ ]*+ (?P<dashes> (?:[-?:](?=\s)[ \t]*+)*+ )"
    rb"(?P<key> %b (?: %b | [^\s\#\"'\[{|>] (?:[^\s:]++|:(?!\s)|[ \t]++(?!\#))*+ )"
    rb"[ \t]*+ :(?=\s) )? (?P<gap> [ \t]*+ ) %b" % (_PROPERTIES, _QUOTED, _PROPERTIES),
    re.VERBOSE,
)
_FLOW_TOKEN = re.compile(
    rb"%b | \#.*+ | [\[\]{},:?] | [&!][^\s\[\]{},]*+ | \s++"
    rb"| (?:[^\s\[\]{},:]++ | :(?!\s) | \s++(?![\#\[\]{},]))++" % _QUOTED,
    re.VERBOSE,
)
_LINE_START = re.compile(rb"\n[ \t]*+(?=\S)")
_ESCAPE = re.compile(rb"\\(?:x([89a-fA-F][0-9a-fA-F])|[\s\S])")
_HIGH_BYTE_ESCAPE = re.compile(rb"\\x[89a-fA-F]")
_TRAILING_TAB = re.compile(rb"\t *+[,\]}#\n]")
_DEPTH_CHANGE = {b"[": 1, b"{": 1, b"]": -1, b"}": -1}


def would_be_misread(text: bytes) -> bool:
    r"""rapidyaml takes `"\xe9"` for a byte, not for é, and keeps the tab in `[8<tab>]`."""
    if b"\t" in text and _TRAILING_TAB.search(text):
        return True
    return b"\\" in text and _HIGH_BYTE_ESCAPE.search(text) is not None


def respell(text: bytes) -> bytes:
    """Return YAML that rapidyaml reads as kubectl would read `text`."""
    parts: list[bytes] = []
    position = 0
    parent_column = -1
    while position < len(text) and (lead := _LEAD.match(text, position)):
        if lead["key"]:
            parent_column = lead.start("key") - position
        elif lead["dashes"]:
            parent_column = lead.start("dashes") + len(lead["dashes"].rstrip()) - 1 - position
        parts.append(_respell_lead(lead))
        position = lead.end()
        first = text[position : position + 1]
        if first in (b"[", b"{", b'"', b"'"):
            value, position = _respell_flow(text, position)
            indentation = b" " * min(parent_column + 1, _MAX_INDENTATION)
            parts.append(_LINE_START.sub(b"\n" + indentation, value))
            if text.startswith(b"#", position):
                parts.append(b" ")
        end = _end_of_line(text, position)
        if first not in b"[{\"'#\n":
            end = _end_of_scalar(text, end, parent_column)
        parts.append(text[position:end])
        position = end
    return b"".join(parts)


def _respell_lead(lead: re.Match[bytes]) -> bytes:
    if not lead["key"]:
        return lead[0]
    text = lead.string
    key = _respell_token(lead["key"]) if lead["key"].startswith(b'"') else lead["key"]
    gap = lead["gap"].replace(b"\t", b" ")
    return text[lead.start() : lead.start("key")] + key + gap + text[lead.end("gap") : lead.end()]


def _respell_flow(text: bytes, position: int) -> tuple[bytes, int]:
    """Return one quoted string or bracketed collection, rewritten, and the offset of its end."""
    tokens = []
    depth = 0
    while token := _FLOW_TOKEN.match(text, position):
        tokens.append(_respell_token(token[0]))
        position = token.end()
        depth += _DEPTH_CHANGE.get(token[0], 0)
        if depth <= 0:
            break
    return b"".join(tokens), position


def _respell_token(token: bytes) -> bytes:
    if token.startswith(b'"'):
        return _ESCAPE.sub(_respell_escape, token)
    if token.startswith(b"#"):
        return b" " + token
    if token.isspace():
        return token.replace(b"\t", b" ")
    return b'"-"' if token == b"-" else token


def _respell_escape(escape: re.Match[bytes]) -> bytes:
    if escape[1]:
        return b"\\u00" + escape[1]
    return b"'" if escape[0] == b"\\'" else escape[0]


def _end_of_line(text: bytes, position: int) -> int:
    return text.find(b"\n", position) + 1 or len(text)


def _end_of_scalar(text: bytes, position: int, parent_column: int) -> int:
    """Pass over the further lines of a plain or block scalar, where quotes mean nothing."""
    while position < len(text):
        end = _end_of_line(text, position)
        line = text[position:end]
        if not line.isspace() and len(line) - len(line.lstrip(b" ")) <= parent_column:
            break
        position = end
    return position
