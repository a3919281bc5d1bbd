"""Find the Kubernetes objects in JSON, taking lists apart into their items, and write JSON.

The reader takes one value, JSON lines or concatenated values. The objects that it returns are
slices of the file's buffer, not copies.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from sys import intern
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from moorage.api.errors import CombinedError, FieldError, InputError
from moorage.api.meta.objects import Document, Json, Note
from moorage.api.meta.wire import decode
from moorage.files.errors import LimitError, NotAnObjectError, ParseError, template_error
from moorage.files.limits import MAX_DEPTH, MAX_ERRORS_IN_FILE, too_deep

# Every level of nested lists scans its items once more, so their depth is limited.
_MAX_LIST_DEPTH = 8
_ABSENT = Raw()


class Header(Struct, rename="camel", gc=False):
    api_version: str | None = None
    kind: str | None = None
    metadata: Raw = _ABSENT
    items: Raw = _ABSENT


class ItemType(NamedTuple):
    """Holds the type that a list, such as a `PodList`, implies for items that state none."""

    api_version: str | None = None
    kind: str | None = None


class ListChunk(NamedTuple):
    """Holds what a list's metadata says of the items that come after it."""

    file: str
    kind: str
    version: str  # All the pages of one list have the same resourceVersion.
    size: int
    goes_on: bool
    remaining: int | None


class _ListMetadata(Struct, rename="camel", gc=False):
    resource_version: str = ""
    token: str = msgspec.field(name="continue", default="")
    remaining_item_count: int | None = None


UNTYPED = ItemType()
# Most of a dump is pods, which begin so. That spares a pass over each of them to find its kind.
_IS_POD = re.compile(rb'\{\s*+"apiVersion": ?"v1",\s*+"kind": ?"Pod",\s*+"metadata"').match
_decode_header = msgspec.json.Decoder(Header).decode
_decode_items = msgspec.json.Decoder(list[Raw] | None).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def item_type(api_version: str | None, kind: str | None) -> ItemType | None:
    """Return the type of a list's items, or None if this kind is not a list."""
    if not kind or not kind.endswith("List"):
        return None
    return UNTYPED if kind == "List" else ItemType(api_version, kind.removesuffix("List"))


class Collector:
    """Gathers the objects of one file, and what is wrong with the others."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.documents: list[Document] = []
        self.notes: list[Note] = []
        self.pages: list[ListChunk] = []
        self.errors: list[InputError] = []
        self._stray: str | None = None

    def fail(self, error: InputError) -> None:
        """Record an error and go on, so that one run reports them all."""
        if len(self.errors) < MAX_ERRORS_IN_FILE:
            self.errors.append(error)

    def check(self) -> None:
        if self.errors:
            raise CombinedError(self.errors)

    def add_page(self, kind: str | None, metadata: Raw, size: int) -> None:
        try:
            found = decode(metadata or b"{}", _ListMetadata, "metadata")
        except FieldError as error:
            return self.fail(InputError(f"{self.file}: {error}"))
        remaining = max(found.remaining_item_count or 0, 0) or None
        goes_on = bool(found.token or remaining)
        page = ListChunk(
            self.file, kind or "List", found.resource_version, size, goes_on, remaining
        )
        return self.pages.append(page)

    def add(self, value: Raw, line: int = 0, implied: ItemType = UNTYPED, path: str = "") -> None:
        """Add one object, or all the items of a list. Errors give `path` as the value's place."""
        try:
            header = _decode_header(value)
        except msgspec.ValidationError:
            self._add_other(value, line, implied, path)
            return
        api_version = header.api_version or implied.api_version
        kind = header.kind or implied.kind
        if (header.items or kind == "List") and (inner := item_type(api_version, kind)):
            size = self._add_array(header.items or Raw(b"[]"), line, inner, f"{path}.items")
            self.add_page(kind, header.metadata, size)
        elif api_version and kind:
            document = Document(intern(api_version), intern(kind), value, self.file, line)
            self.documents.append(document)
        else:
            self._reject_untyped(header, line, path)

    def add_all(self, values: Iterable[Raw], line: int, implied: ItemType, path: str) -> None:
        if path.count("[") >= _MAX_LIST_DEPTH:
            raise LimitError(
                f"{self._where(line, '')}: lists are nested more than {_MAX_LIST_DEPTH} deep, "
                "which is the limit. Put the objects in one list."
            )
        for index, value in enumerate(values):
            if _IS_POD(value):
                self.documents.append(Document("v1", "Pod", value, self.file, line))
            else:
                self.add(value, line, implied, f"{path}[{index}]")

    def finish(self) -> "Collector":
        # Beside objects, a value that is not one is a mistake. Alone, it means that the file is
        # another tool's.
        if self._stray and self.documents:
            self.errors.insert(0, InputError(self._stray))
        elif self._stray and not self.errors:
            raise NotAnObjectError(self._stray)
        return self

    def _add_array(self, array: Raw, line: int, implied: ItemType, path: str) -> int:
        """Add the values in an array, and return how many there were."""
        try:
            values = _decode_items(array)
        except msgspec.ValidationError:
            problem = "must be a list of objects. In YAML, start each with `- `."
            self.fail(InputError(f"{self._where(line, path)}: {problem}"))
            return 0
        self.add_all(values or (), line, implied, path)
        return len(values or ())

    def _add_other(self, value: Raw, line: int, implied: ItemType, path: str) -> None:
        start = bytes(memoryview(value)[:1])
        if start == b"[":
            self._add_array(value, line, implied, path)
        elif start == b"{":
            fields = _decode_fields(value).keys() & {"apiVersion", "kind", "metadata"}
            problem = "apiVersion and kind must be strings, as in `apiVersion: v1`, `kind: Pod`."
            self._reject(problem, line, path, meant_as_object=len(fields) > 1)
        elif start != b"n":  # A null is an empty document or item.
            problem = (
                "this is a single value, not a Kubernetes object with apiVersion and kind. "
                "Remove it, or turn it into a comment."
            )
            self._reject(problem, line, path, meant_as_object=False)

    def _reject_untyped(self, header: Header, line: int, path: str) -> None:
        if header.kind:
            problem = f"this {header.kind[:80]!r} has no apiVersion. Add one, such as `apps/v1`."
        elif header.api_version:
            problem = "this has no kind, so it is not a Kubernetes object. Add one, such as `Pod`."
        else:
            problem = "this is not a Kubernetes object. Add apiVersion and kind, or leave it out."
        signs = sum(map(bool, (header.api_version, header.kind, header.metadata)))
        self._reject(problem, line, path, meant_as_object=signs > 1)

    def _reject(self, problem: str, line: int, path: str, *, meant_as_object: bool) -> None:
        message = f"{self._where(line, path)}: {problem}"
        if meant_as_object or self.documents or ".items" in path:
            self.fail(InputError(message))
        else:
            self._stray = self._stray or message

    def _where(self, line: int, path: str) -> str:
        origin = f"{self.file}:{line}" if line else self.file
        return f"{origin}: {path.removeprefix('.')}" if path else origin


_OFFSET = re.compile(r" \(byte (\d+)\)")


class _List(Struct, rename="camel", gc=False):
    items: list[Raw]
    api_version: str = ""
    kind: str = ""
    metadata: Raw = _ABSENT


_decode_list = msgspec.json.Decoder(_List).decode
# Despite its name, this takes values with any white space between them, or none.
_decode_values = msgspec.json.Decoder(Raw).decode_lines


def load_json(text: bytes, file: str, implied: ItemType = UNTYPED) -> Collector:
    collector = Collector(file)
    if not _add_single_list(text, collector):
        try:
            values = _decode_values(text)
        except msgspec.DecodeError as error:
            raise _syntax_error(str(error), text, file) from None
        for value, line in zip(values, _first_lines(text, values), strict=True):
            collector.add(value, line, implied)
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
    collector.add_page(dump.kind, dump.metadata, len(dump.items))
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
# JSON allows these raw, but a terminal obeys them: DEL, C1 controls, and changes of direction.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def list_header(metadata: Json | None) -> Json:
    return {"apiVersion": "v1", "kind": "List"} | ({"metadata": metadata} if metadata else {})


def dump_json(items: Iterable[Json], metadata: Json | None = None) -> Iterator[bytes]:
    """Stream one `v1` `List`. Keys keep their order."""
    empty = b"".join(dump_answer(list_header(metadata) | {"items": []}))
    yield empty.removesuffix(b"]\n}\n")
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
