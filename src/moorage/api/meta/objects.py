"""What every object has, and the forms that it takes: as read, as parsed and as watched."""

from typing import Any, ClassVar, Literal

from msgspec import Raw, Struct

from moorage.api.meta.selectors import Labels
from moorage.api.meta.times import parse_time_or_zero
from moorage.api.meta.wire import Wire, decode

Key = tuple[str, str]  # Namespace and name. The namespace of a cluster-wide object is empty.


class Kind(Struct, frozen=True, cache_hash=True, gc=False):
    """Identifies a kind by its group and name. `version` is the API version that Moorage uses."""

    group: str
    version: str
    name: str
    plural: str
    namespaced: bool = False
    other_versions: tuple[str, ...] = ()  # These are read too, from a server that lacks `version`.

    def in_each_version(self) -> list["Kind"]:
        versions = self.version, *self.other_versions
        return [Kind(self.group, one, self.name, self.plural, self.namespaced) for one in versions]

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def full_name(self) -> str:
        """The kind as `KIND.GROUP`, which tells it from another group's kind of the same name."""
        return f"{self.name}.{self.group}" if self.group else self.name


class Object(Struct, frozen=True, gc=False):
    """Every record, which is the parsed part of an object that Moorage reads, derives from this."""

    kind: ClassVar[Kind]

    name: str
    namespace: str = ""
    uid: str = ""
    version: str = ""  # The resourceVersion: opaque, and only ever compared for equality.
    created: float = 0

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    def __str__(self) -> str:
        return "/".join(filter(None, (self.kind.name, self.namespace, self.name)))


class Deleted(Struct, frozen=True, gc=False):
    """An object is gone. This is its last known state."""

    last: Object
    # A watch has shown it going, so nothing happened to it after `last`. A list cannot tell that.
    is_final_state: bool = False


# A bare object means that it was created or changed. The events of one kind come in order, though
# some may be skipped; different kinds are not ordered. An object that is replaced by another of
# the same name is `Deleted` first.
Event = Object | Deleted


class OwnerReference(Wire, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str = ""
    deletion_timestamp: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()

    def identity(self, default_namespace: str = "") -> dict[str, Any]:
        """Return the fields of `Object` as keywords. Pass no namespace for a cluster-wide kind."""
        return {
            "name": self.name,
            "namespace": default_namespace and (self.namespace or default_namespace),
            "uid": self.uid,
            "version": self.resource_version,
            "created": parse_time_or_zero(self.creation_timestamp, "metadata.creationTimestamp"),
        }


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_probe_time: str = ""
    last_transition_time: str = ""


class WireObject(Wire, frozen=True):
    """Structs that mirror a whole object derive from this."""

    metadata: Metadata


class _Bare(Wire, frozen=True):
    metadata: Metadata = Metadata()


def read_metadata(raw: Raw, field: str = "") -> Metadata:
    return decode(raw, _Bare, field).metadata


def find_condition(conditions: tuple[Condition, ...], name: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == name), None)


def find_controller(owners: tuple[OwnerReference, ...]) -> OwnerReference | None:
    for owner in owners:  # This is called for every pod, and a generator is much slower.
        if owner.controller:
            return owner
    return None


def is_true(annotations: Labels, key: str) -> bool:
    """Whether a label or annotation is switched on."""
    return annotations.get(key) == "true"


Json = dict[str, Any]


class Document(Struct, frozen=True, gc=False):
    """Holds one Kubernetes object as JSON, not yet parsed, and where it came from."""

    # These two are filled in even where the JSON lacks them, as an item of a `NodeList` may.
    api_version: str
    kind: str
    json: Raw
    file: str
    line: int = 0  # 0 where it is not known.

    @property
    def origin(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Note(Struct, frozen=True):
    """Tells the user of a warning, an assumption or something skipped in the input."""

    level: Literal["warning", "assumed", "skipped"]
    text: str
