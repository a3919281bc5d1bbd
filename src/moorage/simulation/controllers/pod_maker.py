"""Turns a workload's template into pods, with sidecars, and knows which pods are outdated."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property

import msgspec
from msgspec.structs import replace

from moorage.api.core.admission import INJECTORS, Injector
from moorage.api.core.pod import Pod, Shape
from moorage.api.core.pod_spec import PodSpec, PodTemplate
from moorage.api.core.selecting import Namespace
from moorage.api.core.storage import parse_claim
from moorage.api.core.workloads import TEMPLATE_HASH, Workload
from moorage.api.meta.objects import Json, Note, read_metadata
from moorage.api.meta.selectors import Labels
from moorage.api.meta.wire import decode
from moorage.simulation.apiserver.admission import Admission
from moorage.simulation.apiserver.names import could_have_made, fingerprint
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject, controller_reference
from moorage.simulation.json_values import dig, merge_patch, to_raw
from moorage.simulation.kinds import Reference

_BY_CONTAINER = {injector.containers[0]: injector for injector in INJECTORS}
_OFF = ("false", "disabled")


class Sidecars:
    """Learns sidecars from the pods in the input, and adds the same ones to new pods."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # This keeps a sample pod with each injector's containers, by controller and by namespace.
        self._examples: dict[tuple[Injector, Reference | str], PodSpec] = {}

    def learn(self, shape: Shape, controllers: list[Reference]) -> None:
        spec = shape.needs.spec
        for container in spec.containers + spec.init_containers:
            # A gateway's proxy is its only container, and is sized for another job.
            if (injector := _BY_CONTAINER.get(container.name)) and spec.containers != (container,):
                self._examples.setdefault((injector, shape.namespace), spec)
                for controller in controllers:
                    self._examples.setdefault((injector, controller), spec)

    def inject(self, pod: Json, typed: PodSpec, marks: Labels, workload: Reference) -> None:
        """Add the sidecars that similar pods have. `marks` are the pod's labels and annotations."""
        own = {container.name for container in typed.containers + typed.init_containers}
        for injector in INJECTORS:
            if injector.containers[0] in own or (typed.host_network and injector.needs_pod_network):
                continue
            asked = _is_on(injector, (marks, self._namespace_settings(workload.namespace)))
            sibling = self._examples.get((injector, workload))
            if asked is False or not (asked or sibling):
                continue
            example = sibling or self._examples.get((injector, workload.namespace))
            if example:
                _copy_containers(example, set(injector.containers) - own, pod["spec"])
                source = "one of its pods" if sibling else "a pod in its namespace"
                text = f"{workload}: new pods get the {injector.name} sidecar that {source} has."
            else:
                text = (
                    f"{workload}: {injector.name} would add a sidecar to its pods. None in the "
                    "input shows its size, so it is not counted."
                )
            self._cluster.note(Note("assumed", text))

    def _namespace_settings(self, name: str) -> Labels:
        stored = self._cluster.table(Namespace).get(("", name))
        if stored is None:
            return {}
        metadata = read_metadata(stored.json)
        return metadata.annotations | metadata.labels


def _is_on(injector: Injector, levels: Iterable[Labels]) -> bool | None:
    """Whether the pod, or else its namespace, turns the injector on. It is None if neither says."""
    for marks in levels:
        for switch in injector.switches:
            if switch in marks:
                return marks[switch] not in _OFF
    return None


def _copy_containers(example: PodSpec, names: set[str], spec: Json) -> None:
    by_field = {"containers": example.containers, "initContainers": example.init_containers}
    for field, containers in by_field.items():
        if added := [container for container in containers if container.name in names]:
            spec[field] = [*(spec.get(field) or ()), *msgspec.to_builtins(added)]


class PodMaker:
    """Makes the pods of one version of one workload. A changed workload gets a new maker."""

    def __init__(
        self, cluster: Cluster, owner: StoredObject, admission: Admission, sidecars: Sidecars
    ) -> None:
        assert owner.workload
        self.cluster = cluster
        self.owner = owner
        self.workload: Workload = owner.workload
        self._admission = admission
        self._sidecars = sidecars
        self._current: set[str] = set()  # The uids of pods that are known to be up to date.
        # This caches the uids of the active pods. It is None when they must be listed again.
        self.active_uids: set[str] | None = None

    @cached_property
    def template(self) -> Json:
        return decode(self.workload.spec.template, Json)

    @cached_property
    def template_hash(self) -> str:
        return fingerprint(self.template)

    @cached_property
    def prototype(self) -> Json:
        """The admitted pod that the template makes, unnamed. It is shared, so do not change it."""
        record, raw = self.owner.record, self.workload.spec.template
        typed = decode(raw, PodTemplate, "spec.template")
        given = typed.metadata
        pod: Json = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": "",
                "generateName": f"{record.name}-",
                "namespace": record.namespace,
                "labels": given.labels,
                "annotations": given.annotations | {TEMPLATE_HASH: self.template_hash},
                "ownerReferences": [controller_reference(record)],
            },
            "spec": decode(raw, Json)["spec"],
            "status": {} if typed.spec.node_name else {"phase": "Pending"},
        }
        above = self.cluster.ownership.controller(self.owner.owners, record.namespace)
        marks = given.annotations | given.labels
        self._sidecars.inject(pod, typed.spec, marks, above or Reference.to(record))
        self._admission.admit_template(pod["spec"], typed.spec, self.owner)
        return pod

    def pods(self) -> list[StoredObject]:
        """Return all pods that the workload controls, including finished and terminating ones."""
        ownership, reference = self.cluster.ownership, Reference.to(self.owner.record)
        pods = [stored for stored in ownership.dependents(reference) if type(stored.record) is Pod]
        shapes = {stored.pod.shape for stored in pods}
        # Each pod of a DaemonSet has a shape of its own, but they have the same owners.
        controller = cache(ownership.controller)
        above = {shape: controller(shape.owners, shape.namespace) for shape in shapes}
        return [stored for stored in pods if above[stored.pod.shape] == reference]

    def notice(self, lost: Iterable[str], found: Iterable[str]) -> None:
        """Update `active_uids` for pods that left or appeared. A changed pod is in both lists."""
        if self.active_uids is not None:
            self.active_uids.difference_update(lost)
            if not self.active_uids.issuperset(found):
                self.active_uids = None

    def admitted(self, patch: Json, count: int = 1, claims: Sequence[Json] = ()) -> int:
        """Return how many of `count` such pods the quotas let in. The rest become pending work.

        `claims` are the new claims that a pod needs, apart from those of its ephemeral volumes.
        """
        cluster, record = self.cluster, self.owner.record
        if not (cluster.quotas and cluster.quotas.in_namespace(record.namespace)):
            return count
        document = merge_patch(self.prototype, patch)
        pod = cluster.parser.pods.parse(to_raw(document), record.namespace)
        volumes = document["spec"].get("volumes") or ()
        templates = (dig(volume, "ephemeral", "volumeClaimTemplate") for volume in volumes)
        ephemeral = ({"metadata": {}, "spec": given.get("spec")} for given in templates if given)
        needed = (parse_claim(to_raw(claim), record.namespace) for claim in (*claims, *ephemeral))
        return cluster.quotas.admit(record, [pod, *needed], pod, count)

    def make(self, patch: Json, name: str = "", prefix: str = "") -> None:
        """Create one pod from the prototype, with `patch` merged into it."""
        if not self.admitted(patch):
            return
        record = self.owner.record
        name = name or self.cluster.new_name(Pod, record.namespace, prefix or f"{record.name}-")
        document = merge_patch(self.prototype, merge_patch(patch, {"metadata": {"name": name}}))
        self._track(self.cluster.create(document, self.owner).record.uid)

    def make_alike(self, count: int, patch: Json) -> None:
        """Create `count` pods that differ only in name and uid, and so are parsed only once."""
        if count <= 0:
            return
        count = self.admitted(patch, count)
        raw = to_raw(merge_patch(self.prototype, patch))
        model = self.cluster.parser.pods.parse(raw, self.owner.record.namespace)
        # Such claims are named after the pod, so each pod has its own shape.
        if model.shape.ephemeral_claims:
            for _ in range(count):
                self.make(patch)
            return
        self._insert(model, raw, count)

    def make_parsed(self, patch: Json, model: Pod) -> None:
        """Create one pod without parsing it. `model` is what parsing would give."""
        if self.admitted(patch):
            self._insert(model, to_raw(merge_patch(self.prototype, patch)), 1)

    def _insert(self, model: Pod, raw: msgspec.Raw, count: int) -> None:
        cluster, namespace, rank = self.cluster, self.owner.record.namespace, self.owner.rank
        prefix, owners, now = f"{self.owner.record.name}-", model.shape.owners, cluster.now
        for _ in range(count):
            name, uid = cluster.new_name(Pod, namespace, prefix), cluster.identities.new_uid()
            pod = replace(model, name=name, uid=uid, created=now)
            cluster.insert(StoredObject(pod, raw, model, owners, rank))
            self._track(uid)

    def is_outdated(self, pod: StoredObject) -> bool:
        if pod.record.uid in self._current:
            return False
        made_from = read_metadata(pod.json).annotations.get(TEMPLATE_HASH)
        outdated = made_from != self.template_hash if made_from else predates(pod, self.owner)
        if not outdated:
            self._current.add(pod.record.uid)
        return outdated

    def is_due_for_update(self, pod: StoredObject, is_partitioned: bool = False) -> bool:
        """Whether the pod is outdated, and neither `OnDelete` nor a partition holds it back."""
        outdated = self.is_outdated(pod)
        if outdated and (is_partitioned or self.workload.spec.update_strategy.type == "OnDelete"):
            text = "keeps pods of an older template, as its updateStrategy asks."
            self.cluster.note(Note("warning", f"{self.owner.record} {text}"))
            return False
        return outdated

    def _track(self, uid: str) -> None:
        self._current.add(uid)
        if self.active_uids is not None:
            self.active_uids.add(uid)


def predates(pod: StoredObject, workload: StoredObject) -> bool:
    """Guess whether a pod with no template hash was made from an older template of the workload."""
    if workload.template_changed:
        return True
    # Webhooks rewrite pods, so a pod is held against its template only where that is a
    # manifest which has yet to be applied to the pod's cluster.
    if workload.parsed.uid or workload.parsed.version or not pod.parsed.version:
        return False
    assert workload.workload
    return not could_have_made(decode(workload.workload.spec.template, Json), pod.document())


def is_active(stored: StoredObject) -> bool:
    pod = stored.pod
    return not (pod.finished or pod.terminating)
