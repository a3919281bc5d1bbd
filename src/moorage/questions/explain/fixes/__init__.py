"""Describe the changes that might place something, as manifests to lay over the input."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Json
from moorage.api.reasons import FilterReason, FilterRule, LaunchRule
from moorage.api.wording import lower_first
from moorage.engine.inspect import GangState, Inspector, PendingDiagnosis
from moorage.simulation import Cluster, StoredObject
from moorage.simulation.apiserver.three_way_merge import strategic_merge
from moorage.simulation.json_values import dig, merge_patch

if TYPE_CHECKING:
    from moorage.engine.inspect.devices import DeviceInspector


class FixStep(NamedTuple):
    """One instruction to the user, with the manifests that carry it out."""

    step: str
    member: str  # The manifests are for this member cluster, or "" for the local one.
    manifests: list[Json]

    @property
    def instruction(self) -> str:
        return f"In Cluster/{self.member}, {lower_first(self.step)}" if self.member else self.step


# These are ever larger changes of one kind. They are tried in order, until one is enough.
FixCandidates = list[FixStep]


class TemplateEditor(NamedTuple):
    """The objects that say what the waiting pods ask for."""

    cluster: str
    objects: Sequence[StoredObject]  # This is one workload or reservation, or else the pods.
    # For an operator's object, these are the paths of the templates of the pods that wait.
    templates: Sequence[tuple[str | int, ...]] = ()

    @property
    def spec(self) -> Json:
        """The first object's pod spec. It is empty if there is no object to change."""
        if self.templates:
            return dict(_at(self.objects[0].document(), self.templates[0])["spec"])
        first = self.objects[0] if self.objects else None
        return (dig(first.document(), *_path(first)) if first else None) or {}

    def changed(self, step: str, patch: Json) -> FixStep:
        """Return the step that patches the pod spec of every one of the objects."""
        if self.templates:
            document = self.objects[0].document()
            templates = [_at(document, path) for path in self.templates]
            # A patch that names containers is for the first template alone.
            for template in templates[:1] if "containers" in patch else templates:
                template["spec"] = strategic_merge(template["spec"], patch)
            whole = partial_manifest(self.objects[0], {"spec": document["spec"]})
            marks = {key: document["metadata"].get(key) for key in ("labels", "annotations")}
            return FixStep(step, self.cluster, [merge_patch(whole, {"metadata": marks})])
        manifests = []
        for stored in self.objects:
            body = patch
            for field in reversed(_path(stored)):
                body = {field: body}
            manifests.append(partial_manifest(stored, body))
        return FixStep(step, self.cluster, manifests)


class FixContext(NamedTuple):
    """What fixes are proposed for: pods that wait in one cluster, or a reservation."""

    member: str
    cluster: Cluster
    inspector: Inspector
    work: Pod | Reservation  # Of several pods, this is the first.
    diagnosis: PendingDiagnosis
    waiting: int
    running: Sequence[Pod]  # These are the pods of the same workload that have a node.
    template: TemplateEditor
    devices: "DeviceInspector | None" = None  # It is set for pods that may need devices.

    @property
    def gang(self) -> GangState | None:
        """The work's gang, with its group only if the input has that."""
        membership = self.work.shape.gang
        gang = self.inspector.gangs().get(membership.key) if membership else None
        # A group that the plan has made for a workload is not the user's to change.
        is_made = gang and gang.group and self.cluster.stored(gang.group).source is None
        return gang._replace(group=None) if gang and is_made else gang

    @property
    def reasons(self) -> list[FilterReason]:
        """Why nodes refuse it, both those that are there and those that pools could launch."""
        of_pools = (reason.mismatch for reason in self.diagnosis.launch_reasons)
        return [*(found.reason for found in self.diagnosis.rejections), *filter(None, of_pools)]

    def is_refused_by(self, *rules: FilterRule | LaunchRule) -> bool:
        by_pools = (reason.rule for reason in self.diagnosis.launch_reasons)
        found = [*(reason.rule for reason in self.reasons), *by_pools]
        return any(rule in found for rule in rules)


def partial_manifest(stored: StoredObject, body: Json) -> Json:
    """Return a manifest that only names the object, and has the fields of `body`."""
    document, record = stored.document(), stored.record
    metadata = {"name": record.name} | ({"namespace": record.namespace} if record.namespace else {})
    type_meta = {field: document[field] for field in ("apiVersion", "kind")}
    return type_meta | {"metadata": metadata} | body


def whole_manifest(stored: StoredObject, spec: Json) -> Json:
    """Return the whole object with its spec patched, for kinds whose specs are not merged."""
    document = stored.document()
    metadata = {field: dig(document, "metadata", field) for field in ("labels", "annotations")}
    base = partial_manifest(stored, {"spec": document["spec"]})
    whole: Json = merge_patch(base, {"metadata": metadata, "spec": spec})
    return whole


def containers_patch(field: str, changes: Sequence[tuple[Json, Json]]) -> Json:
    """Return the patch of a list of containers, given each container with its own patch."""
    # Containers are merged by name, so a list with a nameless one is given whole.
    if not all(container.get("name") for container, _ in changes):
        return {field: [merge_patch(container, change) for container, change in changes]}
    named = [{"name": container["name"], **change} for container, change in changes if change]
    return {field: named} if named else {}


def unique_fixes(steps: Iterable[FixStep | None]) -> FixCandidates:
    """Drop the steps that are missing, change nothing or repeat an instruction."""
    return list({fix.step: fix for fix in steps if fix and fix.manifests}.values())


def _at(value: Any, path: tuple[str | int, ...]) -> Any:
    for step in path:
        value = value[step]
    return value


def _path(stored: StoredObject) -> tuple[str, ...]:
    return ("spec",) if isinstance(stored.record, Pod) else ("spec", "template", "spec")
