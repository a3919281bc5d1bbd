"""One object in the cluster: its typed record, and the JSON behind it."""

from msgspec import Raw, Struct

from moorage.api.actions import Bind
from moorage.api.core.pod import Pod
from moorage.api.core.workloads import WORKLOADS, Workload, parse_workload
from moorage.api.errors import FieldError, InputError
from moorage.api.kinds import ObjectParser
from moorage.api.meta.documents import Document, Json
from moorage.api.meta.objects import Object, OwnerReference, read_metadata
from moorage.api.meta.times import format_time
from moorage.api.meta.wire import decode
from moorage.simulation.json_values import branch, dig, merge_patch


class StoredObject(Struct, gc=False):
    """`record` is the truth, and may be ahead of `json`.

    Most pods are only ever bound or refused. That is done to the record alone, and `document()`
    writes out how it differs from `parsed`. So the pods of one template can share their `json`.
    """

    record: Object
    json: Raw
    parsed: Object  # What `json` says.
    owners: tuple[OwnerReference, ...]
    rank: int = 0  # Its place in the input. What the plan makes shares the rank of its cause.
    source: Document | None = None  # None if the plan made it.
    workload: Workload | None = None
    template_changed: bool = False  # By a later object of the same name.
    patches: tuple[Json, ...] = ()  # Merge patches that `record` has had, and `json` has not.
    is_propagated: bool = False  # A workload whose pods are made in member clusters.
    is_held: bool = False  # A workload that its controller leaves alone, for a trial.

    @property
    def origin(self) -> str:
        return self.source.origin if self.source else "made by the plan"

    @property
    def pod(self) -> Pod:
        assert isinstance(self.record, Pod)
        return self.record

    def refuse(self, error: FieldError) -> InputError:
        return InputError(f"{self.origin}: {self.record}: {error}")

    def document(self) -> Json:
        record, parsed = self.record, self.parsed
        document = decode(self.json, Json)
        for patch in self.patches:
            document = merge_patch(document, patch)
        if not (document.get("apiVersion") and document.get("kind")):  # An item of a typed list.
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


def read_object(parser: ObjectParser, of: type[Object], raw: Raw, namespace: str) -> StoredObject:
    """Raises `FieldError` if the object breaks its schema."""
    if of is Pod:
        pod = parser.pods.parse(raw, namespace)
        return StoredObject(pod, raw, pod, pod.shape.owners)
    metadata = read_metadata(raw)
    if parse := parser.parser_of(of.kind):
        record = parse(raw, namespace)
    else:
        record = of(**metadata.identity(namespace if of.kind.namespaced else ""))
    workload = parse_workload(of, raw) if of in WORKLOADS else None
    return StoredObject(record, raw, record, metadata.owner_references, workload=workload)


def _write_placement(document: Json, pod: Pod, before: Pod) -> None:
    if pod.phase != before.phase:
        branch(document, "status")["phase"] = pod.phase
    if pod.node != before.node:
        branch(document, "spec")["nodeName"] = pod.node
        if annotations := Bind(before, pod.node, pod.allocation).annotations():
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
