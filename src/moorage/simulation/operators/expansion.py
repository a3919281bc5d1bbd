"""What an operator makes of one object: its pods by role, and what was assumed about them."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec import Struct

from moorage.api.meta.objects import Json
from moorage.api.meta.selectors import Labels
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.controllers.pod_groups import DeclaredGang
from moorage.simulation.json_values import dig
from moorage.simulation.kinds import GroupKind, Reference
from moorage.simulation.operators.fields import Field

UNBOUNDED = 2**31 - 1
_MAX_ROLES = 20_000
STORAGE = "The volumes that operators claim for their pods are assumed to get provisioned anywhere."


class Role(Struct, frozen=True):
    """Describes those pods of one object that are alike, such as its workers."""

    name: str
    count: int
    template: Json
    source: Field  # This field describes the pods. It is their template, if they have one.
    marks: Labels = {}  # The operator's labels that tell these pods from the object's others.
    peak: int | None = None  # The most that the operator's own autoscaler runs, if it has one.
    # That autoscaler may run as few as this without changing the object, so a dump's number stands.
    least: int | None = None
    completes: bool = False  # A pod that has succeeded is not run again.
    may_delegate: bool = True  # An operator's object that this one owns would run these pods.
    joins_gang: bool = True  # Its pods are members of the object's gang, if that declares one.

    @property
    def most(self) -> int:
        """The number of its pods at peak. With no upper bound, that is the usual number."""
        return self.count if self.peak in (None, UNBOUNDED) else max(self.count, self.peak or 0)

    @property
    def has_own_template(self) -> bool:
        """Whether the pods come from a whole template that the user wrote."""
        return dig(self.source.value, "spec", "containers") is not None


class Expansion(Struct, frozen=True):
    """Holds an object's roles, of which the workers come last."""

    selector: Labels  # The operator puts these labels on all the object's pods.
    roles: list[Role] = []
    state: Literal["running", "suspended", "finished"] = "running"
    assumed: list[str] = []
    uncounted: str = ""  # This says why some or all of its pods cannot be worked out.
    gang: DeclaredGang | None = None


class RelatedObjects:
    """Finds the other objects that an expansion needs, and remembers which kinds it asked for."""

    def __init__(self, cluster: Cluster, namespace: str, *, as_given: bool = False) -> None:
        self.cluster = cluster
        self.kinds: set[GroupKind] = set()
        self._namespace, self._as_given = namespace, as_given

    def find(self, kind: GroupKind, name: str) -> Field | None:
        table, namespace = self._table(kind)
        stored = table.get((namespace, name))
        return Field.root(stored, as_given=self._as_given) if stored else None

    def all(self, kind: GroupKind) -> list[Field]:
        table, namespace = self._table(kind)
        near = (stored for key, stored in table.items() if key[0] == namespace)
        return [Field.root(stored, as_given=self._as_given) for stored in near]

    def _table(self, kind: GroupKind) -> tuple[dict[tuple[str, str], StoredObject], str]:
        self.kinds.add(kind)
        record_type = self.cluster.kinds.find(Reference(*kind, "", ""))
        if record_type is None:
            return {}, ""
        namespace = self._namespace if record_type.kind.namespaced else ""
        return self.cluster.table(record_type), namespace


class OperatorKind(NamedTuple):
    """Says how to expand the objects of one kind, and what that reads of them."""

    expand: Callable[[Field, RelatedObjects], Expansion]
    # These are the names of the fields and annotations that are read, apart from those of a pod
    # template. A snapshot keeps no others. `name.` is a prefix, and `name*` keeps all its keys.
    reads: str
    related: tuple[GroupKind, ...] = ()  # It reads or owns these kinds, which are no load.
    scale: tuple[str, ...] = ()  # The path of the field that an autoscaler moves.


def name_of(root: Field) -> str:
    return root.stored.record.name


def check_roles(count: int, field: Field, limit: int = _MAX_ROLES) -> None:
    if count > limit:
        problem = f"asks for {count:,} groups of pods that differ; the limit is {limit:,}"
        raise field.refuse(problem)
