"""Objects as one indented JSON `List`."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from moorage.api.meta.documents import Json

_BATCH = 128
_OPENING = b'{\n  "apiVersion": "v1",\n  "kind": "List",\n  "items": ['
# JSON allows these raw, but a terminal obeys them: DEL, C1 controls, and changes of direction.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def dump_json(items: Iterable[Json]) -> Iterator[bytes]:
    """Stream one `v1` `List`. Keys keep their order."""
    yield _OPENING
    remaining = iter(items)
    separator = b""
    while batch := list(islice(remaining, _BATCH)):
        # Two arrays around the objects indent them as deep as the list's items are.
        nested = msgspec.json.format(_defuse(msgspec.json.encode([batch])), indent=2)
        yield separator + nested[len(b"[\n  [") : -len(b"\n  ]\n]")]
        separator = b","
    yield b"\n  ]\n}\n" if separator else b"]\n}\n"


def dump_answer(answer: object) -> Iterator[bytes]:
    """Any one value, such as the answer to a question."""
    yield msgspec.json.format(_defuse(msgspec.json.encode(answer)), indent=2) + b"\n"


def _defuse(json: bytes) -> bytes:
    if json.isascii() and b"\x7f" not in json:
        return json
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.decode()).encode()
