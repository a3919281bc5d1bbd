"""Changes that might place something, as objects to lay over the input."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.documents import Json
from moorage.api.reasons import FilterReason, FilterRule, LaunchRule
from moorage.api.wording import lower_first
from moorage.engine.inspect import Inspector, PendingDiagnosis
from moorage.simulation import Cluster, StoredObject
from moorage.simulation.json_values import dig, merge_patch


class Change(NamedTuple):
    cluster: str
    document: Json


class Remedy(NamedTuple):
    step: str
    changes: list[Change]

    @property
    def instruction(self) -> str:
        member = self.changes[0].cluster
        return f"In Cluster/{member}, {lower_first(self.step)}" if member else self.step


Ladder = list[Remedy]  # Ever larger changes of one kind.


class Template(NamedTuple):
    """The objects that say what the waiting pods ask for."""

    cluster: str
    holders: Sequence[StoredObject]  # One workload or reservation, or the pods themselves.

    @property
    def spec(self) -> Json:
        """Of the first. Empty if there is none to change."""
        first = self.holders[0] if self.holders else None
        return (dig(first.document(), *_path(first)) if first else None) or {}

    def changed(self, step: str, patch: Json) -> Remedy:
        changes = []
        for holder in self.holders:
            body = patch
            for field in reversed(_path(holder)):
                body = {field: body}
            changes.append(Change(self.cluster, part_of(holder, body)))
        return Remedy(step, changes)


class Case(NamedTuple):
    """What fixes are proposed for: pods that wait in one cluster, or a reservation."""

    member: str
    cluster: Cluster
    inspector: Inspector
    work: Pod | Reservation  # Of several pods, this is the first.
    diagnosis: PendingDiagnosis
    waiting: int
    running: Sequence[Pod]  # These are the pods of the same workload that have a node.
    template: Template

    @property
    def reasons(self) -> list[FilterReason]:
        """Why nodes refuse it, both those that are there and those that pools could launch."""
        of_pools = (reason.mismatch for reason in self.diagnosis.launch_reasons)
        return [*(found.reason for found in self.diagnosis.rejections), *filter(None, of_pools)]

    def is_refused_by(self, *rules: FilterRule | LaunchRule) -> bool:
        found = [reason.rule for reason in self.reasons]
        found_by_pools = [reason.rule for reason in self.diagnosis.launch_reasons]
        return any(rule in found or rule in found_by_pools for rule in rules)


def part_of(stored: StoredObject, body: Json) -> Json:
    """Just enough to name the object, and what changes."""
    document, record = stored.document(), stored.record
    metadata = {"name": record.name} | ({"namespace": record.namespace} if record.namespace else {})
    return {
        "apiVersion": document["apiVersion"],
        "kind": document["kind"],
        "metadata": metadata,
    } | body


def whole_of(stored: StoredObject, spec: Json) -> Json:
    """For kinds where any later spec takes the earlier one's place."""
    document = stored.document()
    marks = {field: dig(document, "metadata", field) for field in ("labels", "annotations")}
    whole: Json = merge_patch(
        part_of(stored, {"spec": document["spec"]}), {"metadata": marks, "spec": spec}
    )
    return whole


def rungs(remedies: Iterable[Remedy | None]) -> Ladder:
    """Each once."""
    return list({each.step: each for each in remedies if each and each.changes}.values())


def _path(holder: StoredObject) -> tuple[str, ...]:
    return ("spec",) if isinstance(holder.record, Pod) else ("spec", "template", "spec")
