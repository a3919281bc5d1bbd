"""Find the Kubernetes objects in JSON values, and take lists apart into their items."""

from collections.abc import Iterable
from sys import intern
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from moorage.api.errors import InputError
from moorage.api.meta.objects import Document
from moorage.files.errors import LimitError, NotAnObjectError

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


UNTYPED = ItemType()
_decode_header = msgspec.json.Decoder(Header).decode
_decode_items = msgspec.json.Decoder(list[Raw] | None).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def item_type(api_version: str | None, kind: str | None) -> ItemType | None:
    """Return the type of a list's items, or None if this kind is not a list."""
    if not kind or not kind.endswith("List"):
        return None
    return UNTYPED if kind == "List" else ItemType(api_version, kind.removesuffix("List"))


class Collector:
    """Gathers the objects of one file."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.documents: list[Document] = []
        self._stray: str | None = None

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
            self._add_array(header.items or Raw(b"[]"), line, inner, f"{path}.items")
        elif api_version and kind:
            self.documents.append(
                Document(intern(api_version), intern(kind), value, self.file, line)
            )
        else:
            self._reject_untyped(header, line, path)

    def add_all(self, values: Iterable[Raw], line: int, implied: ItemType, path: str) -> None:
        if path.count("[") >= _MAX_LIST_DEPTH:
            raise LimitError(
                f"{self._where(line, '')}: lists are nested more than {_MAX_LIST_DEPTH} deep, "
                "which is the limit. Put the objects in one list."
            )
        for index, value in enumerate(values):
            self.add(value, line, implied, f"{path}[{index}]")

    def finish(self) -> list[Document]:
        if self._stray:
            # Beside objects, a value that is not one is a mistake. Alone, it means that the file is
            # another tool's.
            raise (InputError if self.documents else NotAnObjectError)(self._stray)
        return self.documents

    def _add_array(self, array: Raw, line: int, implied: ItemType, path: str) -> None:
        try:
            values = _decode_items(array)
        except msgspec.ValidationError:
            raise InputError(
                f"{self._where(line, path)}: must be a list of objects. "
                "In YAML, start each with `- `."
            ) from None
        self.add_all(values or (), line, implied, path)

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
            raise InputError(message)
        self._stray = self._stray or message

    def _where(self, line: int, path: str) -> str:
        origin = f"{self.file}:{line}" if line else self.file
        return f"{origin}: {path.removeprefix('.')}" if path else origin
