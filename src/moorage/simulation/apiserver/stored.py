"""One object in the cluster, with its typed record and its JSON, and the index of who owns it."""

from collections import defaultdict

from msgspec import Raw, Struct

from moorage.api.actions import Bind
from moorage.api.core.pod import EXTENDED_RESOURCES, Pod, Shape
from moorage.api.core.selecting import ReplicaSet
from moorage.api.core.workloads import (
    HASH_LABELS,
    WORKLOADS,
    Deployment,
    Rollout,
    Workload,
    parse_workload,
)
from moorage.api.errors import FieldError, InputError
from moorage.api.kinds import ObjectParser
from moorage.api.meta.objects import (
    Document,
    Json,
    Object,
    OwnerReference,
    find_controller,
    read_metadata,
)
from moorage.api.meta.times import format_time
from moorage.api.meta.wire import decode
from moorage.api.uncounted import UncountedLoad
from moorage.simulation.json_values import branch, dig, merge_patch
from moorage.simulation.kinds import Kinds, Reference, type_meta


class StoredObject(Struct, gc=False):
    """Holds one object's record and its JSON. The record is current, while the JSON may lag.

    Most pods are only ever bound or marked unschedulable. That changes the record alone, and
    `document()` adds the difference from `parsed` to the JSON. So the pods of one template can
    share their `json`.
    """

    record: Object
    json: Raw
    parsed: Object  # This is the record as it was parsed from `json`.
    owners: tuple[OwnerReference, ...]
    rank: int = 0  # This is its position in the input, or that of the object it was made for.
    source: Document | None = None  # None if the plan made it.
    workload: Workload | None = None
    template_changed: bool = False  # A later document of the same name changed its template.
    earlier_json: Raw | None = None  # A custom object's first version, if others were laid over it.
    as_first_read: Object | None = None  # A pool or binding, before others changed it.
    patches: tuple[Json, ...] = ()  # These merge patches are not yet applied to `json`.
    is_propagated: bool = False  # Its pods are made in member clusters, not in this one.
    is_held: bool = False  # Its controller must leave it alone, since a trial is managing its pods.

    @property
    def origin(self) -> str:
        return self.source.origin if self.source else "made by the plan"

    @property
    def first_json(self) -> Raw | None:
        """A custom object's JSON as the input first had it. It is None if the plan made it."""
        return self.earlier_json or (self.source.json if self.source else None)

    @property
    def pod(self) -> Pod:
        assert isinstance(self.record, Pod)
        return self.record

    def refuse(self, error: FieldError) -> InputError:
        """Return `error` as an input error that also names this object and its file."""
        return InputError(f"{self.origin}: {self.record}: {error}")

    def as_uncounted(self, why: str, fix: str = "") -> UncountedLoad:
        """Describe this object as load that the plan leaves out."""
        return UncountedLoad(str(self.record), why, fix, self.record.kind.full_name, self.origin)

    def document(self) -> Json:
        """Return the object's current state as newly decoded JSON."""
        record, parsed = self.record, self.parsed
        document = decode(self.json, Json)
        for patch in self.patches:
            document = merge_patch(document, patch)
        # The items of a typed list, such as a PodList, may lack these.
        if not (document.get("apiVersion") and document.get("kind")):
            api_version = self.source.api_version if self.source else record.kind.api_version
            header = {"apiVersion": api_version, "kind": record.kind.name}
            document = header | document | header
        metadata = branch(document, "metadata")
        metadata["name"] = record.name
        if record.namespace:
            metadata["namespace"] = record.namespace
        metadata["uid"] = record.uid
        if not metadata.get("creationTimestamp"):
            metadata["creationTimestamp"] = format_time(record.created)
        if record is not parsed and isinstance(record, Pod) and isinstance(parsed, Pod):
            _write_placement(document, record, parsed)
        return document


def read_object(
    parser: ObjectParser, object_type: type[Object], raw: Raw, namespace: str
) -> StoredObject:
    """Parse JSON of any kind into a stored object. Raise `FieldError` if it is invalid."""
    if object_type is Pod:
        pod = parser.pods.parse(raw, namespace)
        return StoredObject(pod, raw, pod, pod.shape.owners)
    metadata = read_metadata(raw)
    if parse := parser.parser_of(object_type.kind):
        record = parse(raw, namespace)
    else:
        record = object_type(**metadata.identity(namespace if object_type.kind.namespaced else ""))
    workload = parse_workload(object_type, raw) if object_type in WORKLOADS else None
    return StoredObject(record, raw, record, metadata.owner_references, workload=workload)


def _write_placement(document: Json, pod: Pod, before: Pod) -> None:
    """Write into `document` what scheduling has changed since the pod was `before`."""
    if pod.phase != before.phase:
        branch(document, "status")["phase"] = pod.phase
    if pod.node != before.node:
        branch(document, "spec")["nodeName"] = pod.node
        if annotations := Bind(before, pod.node, pod.allocation, pod.bound_with).annotations():
            branch(document, "metadata", "annotations").update(annotations)
        since = format_time(pod.started)
        _set_condition(document, "PodScheduled", status="True", lastTransitionTime=since)
    elif pod.condition and pod.condition != before.condition:
        reason, message = pod.condition.reason, pod.condition.message
        _set_condition(document, "PodScheduled", status="False", reason=reason, message=message)
    if before.not_ready and not pod.not_ready:
        _set_condition(document, "Ready", status="True")
    if pod.started != before.started:
        branch(document, "status")["startTime"] = format_time(pod.started)
    if pod.claim_names != before.claim_names:
        branch(document, "status")["resourceClaimStatuses"] = [
            {"name": entry} | ({"resourceClaimName": name} if name else {})
            for entry, name in pod.claim_names
            if entry != EXTENDED_RESOURCES
        ]
    if pod.nominated_node:
        branch(document, "status")["nominatedNodeName"] = pod.nominated_node
    elif before.nominated_node:
        del document["status"]["nominatedNodeName"]


def _set_condition(document: Json, name: str, **fields: str) -> None:
    status = branch(document, "status")
    conditions = status["conditions"] = status.get("conditions") or []
    for index, old in enumerate(conditions):
        if dig(old, "type") == name:
            kept = old if old.get("status") == fields["status"] else {"type": name}
            conditions[index] = kept | fields
            return
    conditions.append({"type": name, **fields})


Dependents = dict[str, StoredObject]  # By uid.


class Ownership:
    """Finds the objects that name an owner, even if that owner is not in the input."""

    def __init__(self, kinds: Kinds) -> None:
        self._kinds = kinds
        self._by_owner: defaultdict[Reference, Dependents] = defaultdict(dict)
        self._replica_sets: defaultdict[tuple[str, str], list[Reference]] = defaultdict(list)
        # The last lookup is cached, since a workload's pods arrive together and share their owners.
        self._last: tuple[tuple[OwnerReference, ...], str, list[Dependents]] = (), "", []

    def add(self, stored: StoredObject) -> None:
        for dependents in self._dependents_tables(stored):
            dependents[stored.record.uid] = stored

    def remove(self, stored: StoredObject) -> None:
        for dependents in self._dependents_tables(stored):
            dependents.pop(stored.record.uid, None)

    def dependents(self, owner: Reference) -> list[StoredObject]:
        return list(self._by_owner.get(owner, {}).values())

    def replica_sets_named_after(self, workload: Reference) -> list[Reference]:
        """Return the ReplicaSets called `WORKLOAD-HASH` that some object names as its owner."""
        return self._replica_sets.get((workload.namespace, workload.name), [])

    def controller(self, owners: tuple[OwnerReference, ...], namespace: str) -> Reference | None:
        owner = find_controller(owners)
        return self._kinds.resolve(owner, namespace) if owner else None

    def _dependents_tables(self, stored: StoredObject) -> list[Dependents]:
        owners, namespace, tables = self._last
        if stored.owners is not owners or stored.record.namespace != namespace:
            owners, namespace = stored.owners, stored.record.namespace
            tables = [self._table_of(self._kinds.resolve(owner, namespace)) for owner in owners]
            self._last = owners, namespace, tables
        return tables

    def _table_of(self, owner: Reference) -> Dependents:
        if owner not in self._by_owner and owner.is_a(ReplicaSet):
            self._replica_sets[owner.namespace, _stem(owner)].append(owner)
        return self._by_owner[owner]


def presumed_workload(replica_set: Reference, shape: Shape) -> Reference:
    """Guess the owner of a missing ReplicaSet, from its name and its pod's labels."""
    kind = Rollout.kind if HASH_LABELS[Rollout] in shape.labels else Deployment.kind
    return Reference(kind.group, kind.name, replica_set.namespace, _stem(replica_set))


def _stem(replica_set: Reference) -> str:
    return replica_set.name.rpartition("-")[0]


def controller_reference(owner: Object) -> Json:
    flags = {"controller": True, "blockOwnerDeletion": True}
    return type_meta(type(owner)) | {"name": owner.name, "uid": owner.uid} | flags
