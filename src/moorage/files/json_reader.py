"""JSON, JSON lines and concatenated JSON, cut into slices of the file's own buffer."""

import re

import msgspec
from msgspec import Raw, Struct

from moorage.api.meta.documents import Document
from moorage.files.errors import ParseError
from moorage.files.objects import Collector, item_type
from moorage.files.templates import template_error

_JSON_START = re.compile(rb"\s*+[\[{]")
_QUOTED_FIRST_KEY = re.compile(rb'[\s\[]*+\{\s*+"')
_OFFSET = re.compile(r" \(byte (\d+)\)")


class _List(Struct, rename="camel", gc=False):
    items: list[Raw]
    api_version: str = ""
    kind: str = ""


_decode_list = msgspec.json.Decoder(_List).decode
# Despite its name, this takes values with any white space between them, or none.
_decode_values = msgspec.json.Decoder(Raw).decode_lines


def looks_like_json(text: bytes) -> bool:
    return _JSON_START.match(text) is not None


def has_quoted_first_key(text: bytes) -> bool:
    """Whether it was written as JSON, and not as YAML in flow style."""
    return _QUOTED_FIRST_KEY.match(text) is not None


def read_json(text: bytes, file: str) -> list[Document]:
    collector = Collector(file)
    if not _add_single_list(text, collector):
        try:
            values = _decode_values(text)
        except msgspec.DecodeError as error:
            raise _syntax_error(str(error), text, file) from None
        for value, line in zip(values, _first_lines(text, values), strict=True):
            collector.add(value, line)
    return collector.finish()


def _add_single_list(text: bytes, collector: Collector) -> bool:
    """A dump is one list. Expecting that saves two passes over it."""
    try:
        dump = _decode_list(text)
    except msgspec.DecodeError:
        return False
    implied = item_type(dump.api_version, dump.kind)
    if implied is None:
        return False
    collector.add_all(dump.items, 0, implied, ".items")
    return True


def _first_lines(text: bytes, values: list[Raw]) -> list[int]:
    lines = []
    line, start, end = 1, 0, 0
    for value in values:
        # Only white space lies between values, so the next match of the first byte is the start.
        previous, start = start, text.index(memoryview(value)[:1], end)
        line += text.count(b"\n", previous, start)
        end = start + len(value)
        lines.append(line)
    return lines


def _syntax_error(message: str, text: bytes, file: str) -> ParseError:
    if found := _OFFSET.search(message):
        line = text.count(b"\n", 0, int(found[1])) + 1
        reason = message[: found.start()].removeprefix("JSON is malformed: ")
        fix = "Check the commas, quotes and brackets there."
    else:
        line = text.count(b"\n", 0, -1) + 1
        reason = "it ends too early"
        fix = "Close its brackets and quotes, or fetch it again if it was cut short."
    template = template_error(text, file, 1, line)
    return ParseError(template or f"{file}:{line}: invalid JSON: {reason}. {fix}")
