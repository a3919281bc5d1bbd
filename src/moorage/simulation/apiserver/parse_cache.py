"""Keep what was parsed of each document, for a question that loads much the same input again."""

from collections.abc import Iterable
from copy import copy

from msgspec import Raw

from moorage.api.kinds import ObjectParser
from moorage.api.meta.objects import Object
from moorage.simulation.apiserver.stored import StoredObject, read_object


class ParseCache:
    """Knows a document by the identity of its JSON. All loads must have one default namespace."""

    def __init__(self) -> None:
        self.parser = ObjectParser()
        # Both hold on to the JSON, so that its id cannot be given to another object.
        self._parsed: dict[int, StoredObject] = {}
        self._checked: dict[int, Raw] = {}

    def read_object(self, object_type: type[Object], raw: Raw, namespace: str) -> StoredObject:
        known = self._parsed.get(id(raw))
        if known is None or type(known.record) is not object_type:
            known = self._parsed[id(raw)] = read_object(self.parser, object_type, raw, namespace)
        return copy(known)

    def unchecked(self, objects: Iterable[StoredObject]) -> list[StoredObject]:
        """Return the objects that no earlier call has returned."""
        unchecked = [stored for stored in objects if id(stored.json) not in self._checked]
        self._checked.update((id(stored.json), stored.json) for stored in unchecked)
        return unchecked
