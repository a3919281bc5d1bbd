"""Admission of pods: priority, runtime class and limit ranges.

A pod's JSON is rewritten only if admission changes something in it.
"""

from collections.abc import Iterable
from functools import cached_property

import msgspec

from moorage.api.core.admission import LimitRange, PriorityClass, RuntimeClass
from moorage.api.core.limit_ranges import apply_limit_range
from moorage.api.core.pod import Pod, Shape
from moorage.api.core.pod_spec import PodSpec
from moorage.api.errors import FieldError
from moorage.api.gangs.groups import KubernetesPodGroup
from moorage.api.meta.objects import Json, Note
from moorage.api.meta.quantity import parse_resources
from moorage.api.meta.wire import shown
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.apiserver.stored import StoredObject

SYSTEM_CLASSES = (
    PriorityClass("system-cluster-critical", value=2_000_000_000),
    PriorityClass("system-node-critical", value=2_000_001_000),
)
_NO_CLASS = PriorityClass("", value=0)


class Admission:
    """Admits pods, by the PriorityClasses and LimitRanges that exist when it is constructed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        given = cluster.objects(PriorityClass)
        defaults = (priority for priority in given if priority.is_default)
        self._priorities = {priority.name: priority for priority in (*given, *SYSTEM_CLASSES)}
        self._priorities[""] = min(defaults, key=lambda default: default.value, default=_NO_CLASS)
        self._ranges: dict[str, list[LimitRange]] = {}
        for limits in cluster.objects(LimitRange):
            self._ranges.setdefault(limits.namespace, []).append(limits)

    def admit_input(self, objects: Iterable[StoredObject]) -> None:
        """Admit the input's pods. A new one may be refused; one from a dump is only completed."""
        unaffected: set[tuple[Shape, bool]] = set()
        for stored in objects:
            pod = stored.parsed
            if isinstance(pod, KubernetesPodGroup):
                self._admit_group(stored, pod)
            if type(pod) is not Pod:
                continue
            is_new = not (pod.uid or pod.node)
            if (pod.shape, is_new) in unaffected:
                continue
            try:
                if not self._admit(stored, is_new):
                    unaffected.add((pod.shape, is_new))
            except FieldError as error:
                raise stored.refuse(error) from None

    def admit_template(self, spec: Json, typed: PodSpec, workload: StoredObject) -> None:
        """Change a template's `spec` in place into that of an admitted pod. Nothing is refused."""
        spec |= self._priority(typed, strict=False)
        spec |= self._runtime(typed, spec, is_new=True, strict=False)
        self._apply_ranges(spec, workload)

    def _admit(self, stored: StoredObject, is_new: bool) -> bool:
        """Admit one pod, and return whether that changed it."""
        shape = stored.pod.shape
        typed, strict = shape.needs.spec, is_new and not shape.owners
        changes = self._priority(typed, strict=strict)
        has_ranges = is_new and shape.namespace in self._ranges
        if not (changes or has_ranges or typed.runtime_class_name):
            return False
        document = stored.document()
        spec = document["spec"]
        changes |= self._runtime(typed, spec, is_new=is_new, strict=strict)
        spec |= changes
        changed = (has_ranges and self._apply_ranges(spec, stored)) or bool(changes)
        if changed:
            self._cluster.update(stored, document)
        return changed

    def _admit_group(self, stored: StoredObject, group: KubernetesPodGroup) -> None:
        """Give a PodGroup the priority of its class, as its pods get theirs."""
        rules, document = group.rules[""], stored.document()
        is_due = rules.priority is not None or rules.priority_class
        if is_due and document["spec"].get("priority") is None:
            found = self._priority(PodSpec(priority_class_name=rules.priority_class), strict=False)
            if "priority" in found:
                self._cluster.patch(stored, {"spec": {"priority": found["priority"]}})

    def _priority(self, spec: PodSpec, *, strict: bool) -> Json:
        """Return the fields that the pod's PriorityClass adds to its spec."""
        name = spec.priority_class_name
        found = self._priorities.get(name)
        if strict:
            _check_priority(spec, found)
        if spec.priority is not None and not (strict and found):
            return {}
        found = found or self._assume_priority(name)
        changes: Json = {}
        if found.value != (spec.priority or 0):
            changes |= {"priority": found.value, "priorityClassName": found.name}
        is_usual = found.preemption_policy in ("", "PreemptLowerPriority")
        if not (is_usual or spec.preemption_policy):
            changes["preemptionPolicy"] = found.preemption_policy
        return changes

    def _assume_priority(self, name: str) -> PriorityClass:
        """Make up a class that the input lacks, from another pod of that class if there is one."""
        example = self._priority_examples.get(name)
        value = example.priority or 0 if example else 0
        basis = ", as other pods of that class have" if example else ""
        text = f"PriorityClass/{name} is not in the input, so its pods get priority {value}{basis}."
        self._cluster.note(Note("assumed", text))
        policy = example.preemption_policy if example else ""
        return PriorityClass(name, value=value, preemption_policy=policy)

    @cached_property
    def _priority_examples(self) -> dict[str, PodSpec]:
        """The spec of one admitted pod for each priority class, which shows the class's value."""
        return {spec.priority_class_name: spec for spec in self._specs if spec.priority is not None}

    @cached_property
    def _overheads(self) -> dict[str, Json]:
        return {spec.runtime_class_name: spec.overhead for spec in self._specs if spec.overhead}

    @cached_property
    def _specs(self) -> list[PodSpec]:
        """The distinct specs of all pods, including any that this plan has removed."""
        gone = (removal.stored.record for removal in self._cluster.removed)
        pods = [record for record in gone if isinstance(record, Pod)] + self._cluster.objects(Pod)
        return [needs.spec for needs in dict.fromkeys(pod.shape.needs for pod in pods)]

    def _runtime(self, typed: PodSpec, spec: Json, *, is_new: bool, strict: bool) -> Json:
        """Return the fields that the pod's RuntimeClass adds to its spec."""
        name = typed.runtime_class_name
        if not name:
            return {}
        found = self._cluster.get(RuntimeClass, ("", name))
        if strict:
            _check_runtime(typed, found)
        if found is None:
            return self._assume_overhead(name) if is_new and not typed.overhead else {}
        changes: Json = {}
        if found.overhead and not typed.overhead and (is_new or not _has_been_admitted(typed)):
            changes["overhead"] = found.overhead
        if is_new and found.node_selector.keys() - typed.node_selector.keys():
            changes["nodeSelector"] = found.node_selector | typed.node_selector
        missing = [wanted for wanted in found.tolerations if wanted not in typed.tolerations]
        if is_new and missing:
            own = spec.get("tolerations") or ()
            changes["tolerations"] = [*own, *msgspec.to_builtins(missing)]
        return changes

    def _assume_overhead(self, name: str) -> Json:
        overhead = self._overheads.get(name)
        amount = "the overhead that other pods of that class have" if overhead else "no overhead"
        text = f"RuntimeClass/{name} is not in the input, so its pods get {amount}, on any node."
        self._cluster.note(Note("assumed", text))
        return {"overhead": overhead} if overhead else {}

    def _apply_ranges(self, spec: Json, subject: StoredObject) -> bool:
        changed = False
        for limits in self._ranges.get(subject.record.namespace, ()):
            filled, breaches = apply_limit_range(limits, spec)
            changed |= filled
            for breach in breaches:
                text = f"{breach}. A cluster would refuse it; it is planned anyway."
                self._cluster.note(Note("warning", f"{subject.record}: {text}"))
        return changed


def _has_been_admitted(spec: PodSpec) -> bool:
    """Whether the spec has the two fields that an API server gives to every pod."""
    return spec.priority is not None and bool(spec.preemption_policy)


def _check_priority(spec: PodSpec, found: PriorityClass | None) -> None:
    if found is None:
        problem = f"no PriorityClass {shown(spec.priority_class_name)} is in the input; add it"
        raise FieldError("spec.priorityClassName", problem)
    source = str(found) if found.name else "a pod with no priorityClassName"
    for field, given, value in (
        ("priority", spec.priority, found.value),
        ("preemptionPolicy", spec.preemption_policy or None, found.preemption_policy),
    ):
        if given is not None and given != value:
            fix = "drop it, and let a PriorityClass set it"
            raise FieldError(f"spec.{field}", f"is {given}, but {source} has {value}; {fix}")


def _check_runtime(spec: PodSpec, found: RuntimeClass | None) -> None:
    if found is None:
        problem = f"no RuntimeClass {shown(spec.runtime_class_name)} is in the input; add it"
        raise FieldError("spec.runtimeClassName", problem)
    if spec.overhead and parse_resources(spec.overhead, "") != parse_resources(found.overhead, ""):
        raise FieldError("spec.overhead", f"differs from that of {found}; drop it")
    for key, value in found.node_selector.items():
        if spec.node_selector.get(key, value) != value:
            problem = f"conflicts with {found}, which selects {shown(value)}; drop it"
            raise FieldError(f"spec.nodeSelector.{key}", problem)
