"""Read and write JSON.

The reader takes one value, JSON lines or concatenated values. The objects that it returns are
slices of the file's buffer, not copies.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice

import msgspec
from msgspec import Raw, Struct

from moorage.api.meta.objects import Document, Json
from moorage.files.errors import ParseError
from moorage.files.limits import MAX_DEPTH, too_deep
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
    """Whether the text was written as JSON, and not as YAML in flow style."""
    return _QUOTED_FIRST_KEY.match(text) is not None


def load_json(text: bytes, file: str) -> list[Document]:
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
    """Add the items if the text is one list, as a dump is, which saves two passes over it."""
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


_NESTING_BATCH = 256
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def check_nesting(documents: Sequence[Document]) -> None:
    """Refuse any document that is nested too deep, without decoding it."""
    for start in range(0, len(documents), _NESTING_BATCH):
        for document in _rich_in_brackets(documents[start : start + _NESTING_BATCH]):
            brackets = _STRING.sub(b"", document.json).translate(None, _NOT_BRACKETS)
            if max(accumulate(map(_STEP.__getitem__, brackets))) > MAX_DEPTH:
                raise too_deep(document.origin)


def _rich_in_brackets(batch: Sequence[Document]) -> Iterator[Document]:
    """Return the few documents that have enough opening brackets to be too deep."""
    texts = [document.json for document in batch]
    if len(batch) < _NESTING_BATCH:
        counts = [text.count(b"{") + text.count(b"[") for text in map(bytes, texts)]
    else:
        import numpy as np  # On a large dump this is several times as fast as `count`.

        # "[" and "{" differ in one bit.
        openings = np.flatnonzero(np.frombuffer(b"".join(texts), np.uint8) | 0x20 == ord("{"))
        ends = np.cumsum(list(map(len, texts)))
        counts = np.diff(np.searchsorted(openings, ends), prepend=0).tolist()
    return (document for document, count in zip(batch, counts, strict=True) if count > MAX_DEPTH)


_WRITE_BATCH = 128
_OPENING = b'{\n  "apiVersion": "v1",\n  "kind": "List",\n  "items": ['
# JSON allows these raw, but a terminal obeys them: DEL, C1 controls, and changes of direction.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def dump_json(items: Iterable[Json]) -> Iterator[bytes]:
    """Stream one `v1` `List`. Keys keep their order."""
    yield _OPENING
    remaining = iter(items)
    separator = b""
    while batch := list(islice(remaining, _WRITE_BATCH)):
        # Two arrays around the objects indent them as deep as the list's items are.
        nested = msgspec.json.format(_defuse(msgspec.json.encode([batch])), indent=2)
        yield separator + nested[len(b"[\n  [") : -len(b"\n  ]\n]")]
        separator = b","
    yield b"\n  ]\n}\n" if separator else b"]\n}\n"


def dump_answer(answer: object) -> Iterator[bytes]:
    """Write any one value, such as the answer to a question, as indented JSON."""
    yield msgspec.json.format(_defuse(msgspec.json.encode(answer)), indent=2) + b"\n"


def _defuse(json: bytes) -> bytes:
    """Escape the characters that JSON allows but that a terminal would obey."""
    if json.isascii() and b"\x7f" not in json:
        return json
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.decode()).encode()
