"""Propose to ease the rules that keep pods from the room that there is."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from moorage.api.core.admission import PriorityClass
from moorage.api.core.node import CORDON, OUT_OF_SERVICE, Taint
from moorage.api.core.pod import Pod
from moorage.api.core.pod_spec import PREFERRED, REQUIRED
from moorage.api.core.workloads import HASH_LABELS
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import CPU, MEMORY
from moorage.api.reasons import FilterRule, LaunchRule
from moorage.api.wording import format_taint, some
from moorage.questions.explain.fixes import (
    FixCandidates,
    FixContext,
    FixStep,
    ObjectChange,
    partial_manifest,
    unique_fixes,
)
from moorage.simulation.json_values import dig

_MOST_CHOICES = 2
# A label whose key contains one of these differs from one pod or revision to the next.
_PER_POD_LABELS = (
    *HASH_LABELS.values(),
    "controller-",
    "pod-index",
    "pod-name",
    "completion-index",
)


def open_gates(context: FixContext) -> FixCandidates:
    gates = some([gate.name for gate in context.work.shape.needs.spec.scheduling_gates])
    step = f"Remove the scheduling gates ({gates})."
    return unique_fixes([context.template.changed(step, {"schedulingGates": None})])


def uncordon(context: FixContext) -> Iterator[FixCandidates]:
    if not context.is_refused_by(FilterRule.CORDON):
        return
    cordoned = [node for node in context.inspector.nodes() if node.cordoned]
    free = dict(
        zip((node.name for node in cordoned), context.inspector.free(CPU, cordoned), strict=True)
    )
    cordoned.sort(key=lambda node: -free[node.name])
    cordoned = [
        node for node in cordoned if all(taint.key != OUT_OF_SERVICE for taint in node.taints)
    ]

    def fix_step(count: int) -> FixStep:
        changes = []
        for node in cordoned[:count]:
            kept = [taint for taint in node.taints if taint != CORDON]
            spec: Json = {"unschedulable": False}
            if len(kept) < len(node.taints):
                spec["taints"] = msgspec.to_builtins(kept)
            changes.append(
                ObjectChange(
                    context.member, partial_manifest(context.cluster.stored(node), {"spec": spec})
                )
            )
        return FixStep(f"Uncordon {some([str(node) for node in cordoned[:count]])}.", changes)

    yield unique_fixes(map(fix_step, (1, 2, len(cordoned))))


def tolerate(context: FixContext) -> Iterator[FixCandidates]:
    if not context.is_refused_by(FilterRule.TAINT):
        return
    tolerations = context.work.shape.needs.tolerations
    taint_lists = [node.taints for node in context.inspector.nodes()]
    taint_lists += (pool.spec.template.spec.taints for pool in context.cluster.objects(NodePool))
    choices = Counter(
        tuple(taint for taint in taints if taint.is_hard and not taint.is_tolerated(tolerations))
        for taints in taint_lists
    )
    harmless = [
        taints
        for taints, _ in choices.most_common()
        if taints and not any(map(is_failure_taint, taints))
    ]
    own = context.template.spec.get("tolerations") or []
    for taints in harmless[:_MOST_CHOICES]:
        step = f"Tolerate {some(list(map(format_taint, taints)))}."
        added = list(map(toleration_of, taints))
        yield unique_fixes([context.template.changed(step, {"tolerations": own + added})])


def is_failure_taint(taint: Taint) -> bool:
    """Say whether a taint marks a failure. A pod that tolerated it would be placed, but not run."""
    return taint.key.startswith(("node.kubernetes.io/", "cluster.karmada.io/", OUT_OF_SERVICE))


def toleration_of(taint: Taint) -> Json:
    match = {"value": taint.value} if taint.value else {"operator": "Exists"}
    return {"key": taint.key, **match, "effect": taint.effect}


def ease_node_affinity(context: FixContext) -> Iterator[FixCandidates]:
    if not context.is_refused_by(FilterRule.NODE_AFFINITY):
        return
    spec, change = context.template.spec, context.template.changed
    selector = spec.get("nodeSelector") or {}
    candidates = [
        change(f"Drop {key}={value} from the nodeSelector.", {"nodeSelector": {key: None}})
        for key, value in selector.items()
    ]
    if len(selector) > 1:
        candidates.append(change("Drop the nodeSelector.", {"nodeSelector": None}))
    if dig(spec, "affinity", "nodeAffinity", REQUIRED):
        patch = {"affinity": {"nodeAffinity": {REQUIRED: None}}}
        candidates.append(change("Drop the required node affinity.", patch))
    yield unique_fixes(candidates)


def ease_spread(context: FixContext) -> Iterator[FixCandidates]:
    if not context.is_refused_by(FilterRule.SPREAD, FilterRule.SPREAD_LABEL, LaunchRule.TOPOLOGY):
        return
    constraints = context.template.spec.get("topologySpreadConstraints") or []
    hard = [
        constraint
        for constraint in constraints
        if constraint.get("whenUnsatisfiable") != "ScheduleAnyway"
    ]
    keys = some([constraint["topologyKey"] for constraint in hard])

    def eased(field: str, value: object, **more: object) -> FixStep | None:
        if all(constraint.get(field) == value for constraint in hard):
            return None
        changed = [
            constraint | {field: value} | more if constraint in hard else constraint
            for constraint in constraints
        ]
        step = f"Set {field}: {value} on the spread over {keys}."
        return context.template.changed(step, {"topologySpreadConstraints": changed})

    skew = 1 + max((constraint.get("maxSkew") or 1 for constraint in hard), default=0)
    yield unique_fixes(
        (
            eased("nodeTaintsPolicy", "Honor") if context.is_refused_by(FilterRule.TAINT) else None,
            eased("maxSkew", skew),
            eased("whenUnsatisfiable", "ScheduleAnyway", minDomains=None),
        )
    )


def ease_pod_affinity(context: FixContext) -> Iterator[FixCandidates]:
    """Make required pod affinity, or anti-affinity, a preference."""
    for field, name, rule in (
        ("podAntiAffinity", "pod anti-affinity", FilterRule.POD_ANTI_AFFINITY),
        ("podAffinity", "pod affinity", FilterRule.POD_AFFINITY),
    ):
        given = dig(context.template.spec, "affinity", field)
        if context.is_refused_by(rule, LaunchRule.TOPOLOGY) and (required := dig(given, REQUIRED)):
            preferred = [{"weight": 100, "podAffinityTerm": term} for term in required]
            patch = {field: {REQUIRED: None, PREFERRED: (given.get(PREFERRED) or []) + preferred}}
            step = f"Make the required {name} a preferred one."
            yield unique_fixes([context.template.changed(step, {"affinity": patch})])


def join_reservations(context: FixContext) -> Iterator[FixCandidates]:
    """Make the pods owners of the reservations that have most room left."""
    if not isinstance(pod := context.work, Pod):
        return  # A reservation cannot be an owner.
    rooms = context.inspector.reservations_closed_to(pod)
    rooms = [room for room in rooms if any(map(room.left.get, pod.shape.needs.requests))]
    rooms.sort(key=lambda room: (-room.left.get(CPU, 0), -room.left.get(MEMORY, 0)))
    labels = {
        key: value
        for key, value in pod.shape.labels.items()
        if not any(part in key for part in _PER_POD_LABELS)
    }
    entry: Json = {"labelSelector": {"matchLabels": labels}}
    if not labels:
        entry = {"object": {"namespace": pod.namespace, "name": pod.name}}

    def fix_step(count: int) -> FixStep:
        chosen = [context.cluster.stored(room.reservation) for room in rooms[:count]]
        owners = ([*stored.document()["spec"]["owners"], entry] for stored in chosen)
        parts = (
            partial_manifest(stored, {"spec": {"owners": entries}})
            for stored, entries in zip(chosen, owners, strict=True)
        )
        step = f"Add it to the owners of {some([str(stored.record) for stored in chosen])}."
        return FixStep(step, [ObjectChange(context.member, part) for part in parts])

    yield unique_fixes(map(fix_step, (1, 2, context.waiting)))


def raise_priority(context: FixContext) -> Iterator[FixCandidates]:
    if not (isinstance(context.work, Pod) and context.diagnosis.preemption_may_help):
        return
    lowest = max(context.work.priority, context.inspector.lowest_priority())
    classes = [
        priority_class
        for priority_class in context.cluster.objects(PriorityClass)
        if priority_class.value > lowest and not priority_class.name.startswith("system-")
    ]
    yield unique_fixes(
        context.template.changed(
            f"Give it {priority_class}, so that it preempts.",
            {"priorityClassName": priority_class.name},
        )
        for priority_class in sorted(classes, key=lambda priority_class: priority_class.value)[
            :_MOST_CHOICES
        ]
    )
