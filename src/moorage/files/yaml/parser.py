"""A wrapper of rapidyaml that silences it, explains its errors and guards it from huge input."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ryml

from moorage.files.errors import LimitError, ParseError
from moorage.files.limits import MAX_YAML_OBJECT_BYTES, MIB, too_deep
from moorage.files.templates import template_error
from moorage.files.yaml.dialect import respell, would_be_misread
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
