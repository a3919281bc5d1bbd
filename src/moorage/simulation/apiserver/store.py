"""The in-memory API server."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, cast

from msgspec.structs import replace

from moorage.api.actions import (
    Action,
    Bind,
    Create,
    Evict,
    MarkUnschedulable,
    Outcome,
    Patch,
    Preempt,
    Result,
)
from moorage.api.core.pod import Pod, Shape
from moorage.api.core.selecting import ReplicaSet
from moorage.api.core.workloads import HASH_LABELS
from moorage.api.errors import FieldError
from moorage.api.kinds import REFUSED_OBJECT, RESOURCE_QUOTA, ObjectParser
from moorage.api.meta.objects import Deleted, Event, Json, Key, Note, Object
from moorage.api.uncounted import UncountedLoad
from moorage.simulation.apiserver.names import NameGenerator
from moorage.simulation.apiserver.stored import (
    Ownership,
    StoredObject,
    presumed_workload,
    read_object,
)
from moorage.simulation.json_values import merge_patch, to_raw
from moorage.simulation.kinds import BUILT_IN_OPERATORS, WORKLOAD_KIND, GroupKind, Kinds, Reference

if TYPE_CHECKING:
    from moorage.simulation.apiserver.quotas import QuotaAdmission

R = TypeVar("R", bound=Object)

RemovalCause = Literal[
    "preempted", "evicted", "deleted", "owner deleted", "node deleted", "scaled down", "replaced",
    "refused",
]  # fmt: skip


class Removal(NamedTuple):
    """Records an object that the plan deleted, and why."""

    stored: StoredObject
    cause: RemovalCause
    workload: Reference | None  # For a pod, this is its topmost controller at that time.
    by: Pod | None  # This is the pod that preempted it, if one did.


class Cluster:
    """Stores objects by kind and name, logs every change, and carries out the engine's writes."""

    def __init__(self, now: float, ignore: Iterable[str] = ()) -> None:
        self.now = now
        self.at_peak = False  # If set, whatever scales by itself runs at its maximum.
        self.events: list[Event] = []  # Every change, in order.
        self.bound: set[str] = set()  # The uids of the pods that this plan bound.
        self.removed: list[Removal] = []
        self.parser = ObjectParser()
        self.kinds = Kinds()
        self.identities = NameGenerator()
        self.ownership = Ownership(self.kinds)
        self.ranks = count()
        self._ignored = {name.lower() for name in ignore}
        self._uncounted: dict[tuple[str, str], UncountedLoad] = {}
        self.hub: Cluster | None = None  # A fleet's member learns its hub's WorkloadKinds.
        # This has the operator's object that pods belong to, where their controllers may not say.
        self.operated: dict[Shape, Reference] = {}
        # A stand-in adds the `KIND.GROUP` of each kind that it accounts for and the registry lacks.
        # Objects of any other such kind are reported as not counted, if they seem to bring pods.
        self.counted_kinds: set[str] = set()
        self._tables: defaultdict[type[Object], dict[Key, StoredObject]] = defaultdict(dict)
        self._retired: set[Key] = set()  # Deleted objects' names are never generated again.
        self._quotas: QuotaAdmission | None = None
        self._notes: dict[Note, None] = {}
        self._versions = map("+{}".format, count())  # No real resourceVersion starts with "+".

    def __len__(self) -> int:
        return sum(map(len, self._tables.values()))

    def __iter__(self) -> Iterator[StoredObject]:
        """Yield all objects in input order, each followed by what the plan made for it."""
        everything = [stored for table in self._tables.values() for stored in table.values()]
        everything.sort(key=lambda stored: 2 * stored.rank + (stored.source is None))
        return iter(everything)

    @property
    def notes(self) -> list[Note]:
        return list(self._notes)

    @property
    def quotas(self) -> "QuotaAdmission | None":
        """What new pods must be admitted by. It is None until the cluster has a ResourceQuota."""
        if self._quotas is None and self.kinds.has_met(RESOURCE_QUOTA, REFUSED_OBJECT):
            from moorage.simulation.apiserver.quotas import QuotaAdmission  # Most plans have none.

            self._quotas = QuotaAdmission(self)
        return self._quotas

    def note(self, note: Note) -> None:
        self._notes[note] = None

    @property
    def uncounted(self) -> list[UncountedLoad]:
        """The load that was reported as not counted, including that of ignored kinds."""
        return list(self._uncounted.values())

    def report_uncounted(self, load: UncountedLoad) -> None:
        self._uncounted.setdefault((load.kind, load.what), load)

    def withdraw_uncounted(self, stored: StoredObject) -> None:
        self._uncounted.pop((stored.record.kind.full_name, str(stored.record)), None)

    def ignores(self, kind: str) -> bool:
        """Whether `--ignore` names this `KIND.GROUP`, so that no pods may be made for it."""
        return not self._ignored.isdisjoint((kind.lower(), kind.lower().partition(".")[0]))

    def objects(self, object_type: type[R]) -> list[R]:
        return list(map(attrgetter("record"), self._tables[object_type].values()))

    def get(self, object_type: type[R], key: Key) -> R | None:
        stored = self._tables[object_type].get(key)
        return cast(R, stored.record) if stored else None

    def table(self, object_type: type[Object]) -> dict[Key, StoredObject]:
        """Return the stored objects of one kind by key. The caller must not change the dict."""
        return self._tables[object_type]

    def of_kind(self, kind: GroupKind) -> list[StoredObject]:
        object_type = self.kinds.find(Reference(*kind, "", ""))
        return list(self._tables[object_type].values()) if object_type else []

    @property
    def has_operators(self) -> bool:
        """Whether it has met an operator's kind, or may be taught one."""
        is_taught = self.hub is not None and self.hub.kinds.has_met(WORKLOAD_KIND)
        return is_taught or self.kinds.has_met(WORKLOAD_KIND, *BUILT_IN_OPERATORS)

    def stored(self, record: Object) -> StoredObject:
        return self._tables[type(record)][record.key]

    def find(self, reference: Reference) -> StoredObject | None:
        object_type = self.kinds.find(reference)
        return self._tables[object_type].get(reference[2:]) if object_type else None

    def document(self, record: Object) -> Json:
        return self.stored(record).document()

    def documents(self) -> Iterator[Json]:
        return map(StoredObject.document, self)

    def workload_of(self, pod: Pod) -> Reference | None:
        """Return the topmost controller of all pods of this shape. The input may lack it."""
        chain = self.controllers_of(pod)
        return chain[-1] if chain else None

    def controllers_of(self, pod: Pod) -> list[Reference]:
        """Return a pod's controller, then the controller of that, and so on."""
        chain: list[Reference] = []
        above = self.ownership.controller(pod.shape.owners, pod.namespace)
        while above and above not in chain:
            chain.append(above)
            if stored := self.find(above):
                above = self.ownership.controller(stored.owners, above.namespace)
            elif above.is_a(ReplicaSet):
                presumed = presumed_workload(above, pod.shape)
                hashed = any(label in pod.shape.labels for label in HASH_LABELS.values())
                if presumed.name and (hashed or self.find(presumed)):
                    above = presumed
        if (operated := self.operated.get(pod.shape)) and operated not in chain:
            chain.append(operated)
        return chain

    def dependents(self, owner: StoredObject) -> list[StoredObject]:
        return self.ownership.dependents(Reference.to(owner.record))

    def strays(self, workload: StoredObject) -> list[StoredObject]:
        """Return the pods of a Deployment or Rollout whose ReplicaSets are not in the input."""
        reference = Reference.to(workload.record)
        return [
            stored
            for owner in self.ownership.replica_sets_named_after(reference)
            if not self.find(owner)
            for stored in self.ownership.dependents(owner)
            if isinstance(stored.record, Pod)
            and presumed_workload(owner, stored.record.shape) == reference
        ]

    def insert(self, stored: StoredObject) -> None:
        """Add an object that already has its uid, and a name that is not taken."""
        record = stored.record
        self._tables[type(record)][record.namespace, record.name] = stored
        if stored.owners:
            self.ownership.add(stored)
        self.events.append(record)

    def create(self, document: Json, cause: StoredObject | None = None) -> StoredObject:
        """Add a new object, without admission. In the output it follows the object `cause`."""
        object_type = self.kinds.record_type(document["apiVersion"], document["kind"])
        stored = read_object(self.parser, object_type, to_raw(document), "default")
        record = stored.record
        prefix = "" if record.name else document["metadata"]["generateName"]
        name = record.name or self.new_name(object_type, record.namespace, prefix)
        if (record.namespace, name) in self._tables[object_type]:
            raise FieldError("metadata.name", f"{record} already exists")
        stored.record = replace(record, name=name, uid=self.identities.new_uid(), created=self.now)
        stored.rank = cause.rank if cause else next(self.ranks)
        self.insert(stored)
        return stored

    def new_name(self, object_type: type[Object], namespace: str, prefix: str) -> str:
        names, taken = self.identities.names(namespace, prefix), self._tables[object_type]
        while (key := (namespace, next(names))) in taken or key in self._retired:
            pass
        return key[1]

    def patch(self, stored: StoredObject, patch: Json) -> bool:
        """Apply a JSON merge patch, which may include status. Return whether anything changed."""
        before = stored.document()
        after = merge_patch(before, patch)
        if after != before:
            self.update(stored, after)
        return bool(after != before)

    def update(self, stored: StoredObject, document: Json) -> None:
        """Replace an object's JSON and parse it again. It keeps its uid and creation time."""
        old = stored.record
        new = read_object(self.parser, type(old), to_raw(document), old.namespace)
        self.ownership.remove(stored)
        stored.json, stored.parsed, stored.record = new.json, new.parsed, new.record
        stored.owners, stored.workload, stored.patches = new.owners, new.workload, ()
        self.ownership.add(stored)
        self.amend(stored, uid=old.uid, created=old.created)

    def amend(self, stored: StoredObject, **changes: Any) -> None:
        """Change a record and give it a new version, without parsing or touching its JSON.

        The output shows only changes to the fields that `StoredObject.document` writes back.
        """
        stored.record = record = replace(stored.record, version=next(self._versions), **changes)
        self.events.append(record)

    def delete(
        self, stored: StoredObject, cause: RemovalCause = "deleted", by: Pod | None = None
    ) -> None:
        """Remove an object at once, and with it everything that it owns."""
        to_delete: list[tuple[StoredObject, RemovalCause]] = [(stored, cause)]
        removals: dict[int, Removal] = {}
        for victim, why in to_delete:
            if id(victim) not in removals:
                record = victim.record
                workload = self.workload_of(record) if isinstance(record, Pod) else None
                removals[id(victim)] = Removal(victim, why, workload, by)
                owned = self.dependents(victim) + self.strays(victim)
                to_delete.extend((dependent, "owner deleted") for dependent in owned)
        for removal in removals.values():
            record = removal.stored.record
            del self._tables[type(record)][record.key]
            self.ownership.remove(removal.stored)
            self.removed.append(removal)
            self._retired.add(record.key)
            self.events.append(Deleted(record, is_final_state=True))

    def apply(self, actions: Iterable[Action]) -> list[Outcome]:
        """Carry out the engine's writes, as an API server would."""
        return [Outcome(action, self._carry_out(action)) for action in actions]

    def _carry_out(self, action: Action) -> Result:
        target = action.target
        stored = self._tables[type(target)].get((target.namespace, target.name))
        if type(action) is Bind and stored and stored.record is target:
            return self._bind(stored, action)  # This is most of a large plan's writes.
        if isinstance(action, Create):
            return Result.CONFLICT if stored else self._create(action)
        if stored is None or stored.record.uid != target.uid:
            return Result.CONFLICT
        if stored.record.version != target.version and not isinstance(action, Preempt | Evict):
            return Result.CONFLICT
        if isinstance(action, Bind):
            return self._bind(stored, action)
        if isinstance(action, MarkUnschedulable):
            return self._mark_unschedulable(stored, action)
        if isinstance(action, Patch):
            return self._patch_part(stored, action)
        if isinstance(action, Preempt):
            self.delete(stored, "preempted", action.by)
        else:
            self.delete(stored, "evicted" if isinstance(action, Evict) else "deleted")
        return Result.DONE

    def _create(self, action: Create) -> Result:
        try:
            self.create(action.document)
        except FieldError:
            return Result.REJECTED
        return Result.DONE

    def _bind(self, stored: StoredObject, action: Bind) -> Result:
        pod = stored.pod
        if pod.node or pod.shape.needs.spec.scheduling_gates or pod.terminating:
            return Result.REJECTED
        # The pod is also marked as running in this write, which halves the events of a plan.
        stored.record = record = replace(
            pod,
            version=next(self._versions),
            node=action.node,
            allocation=action.allocation,
            bound_with=action.bound_with,
            condition=None,
            nominated_node="",
            phase="Running",
            started=self.now,
            not_ready=False,
        )
        self.events.append(record)
        self.bound.add(pod.uid)
        return Result.DONE

    def _mark_unschedulable(self, stored: StoredObject, action: MarkUnschedulable) -> Result:
        pod, condition, nominated = stored.pod, action.condition, action.nominated_node
        if (pod.condition, pod.nominated_node) == (condition, nominated):
            return Result.UNCHANGED
        phase = pod.phase or "Pending"
        self.amend(stored, condition=condition, nominated_node=nominated, phase=phase)
        return Result.DONE

    def _patch_part(self, stored: StoredObject, action: Patch) -> Result:
        """Patch either the status or the rest of an object, as the API's two endpoints do."""
        if action.result:
            stored.record = action.result
            stored.patches += (action.patch,)
            self.amend(stored)
            return Result.DONE
        part = {key: new for key, new in action.patch.items() if (key == "status") == action.status}
        try:
            return Result.DONE if self.patch(stored, part) else Result.UNCHANGED
        except FieldError:
            return Result.REJECTED
