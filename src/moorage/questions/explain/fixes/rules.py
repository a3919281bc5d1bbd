"""Ease the rules that keep pods from the room that there is."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from moorage.api.core.classes import PriorityClass
from moorage.api.core.pod import Pod
from moorage.api.core.pod_spec import PREFERRED, REQUIRED
from moorage.api.core.taints import CORDON, OUT_OF_SERVICE, Taint
from moorage.api.core.workloads import HASH_LABELS
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.documents import Json
from moorage.api.meta.quantity import CPU, MEMORY
from moorage.api.reasons import FilterRule, LaunchRule
from moorage.api.wording import format_taint, some
from moorage.questions.explain.fixes.changes import Case, Change, Ladder, Remedy, part_of, rungs
from moorage.simulation.json_values import dig

_MOST_CHOICES = 2
# Labels that tell one pod or revision from the next.
_PASSING_LABELS = (
    *HASH_LABELS.values(),
    "controller-",
    "pod-index",
    "pod-name",
    "completion-index",
)


def open_gates(case: Case) -> Ladder:
    gates = some([gate.name for gate in case.work.shape.needs.spec.scheduling_gates])
    step = f"Remove the scheduling gates ({gates})."
    return rungs([case.template.changed(step, {"schedulingGates": None})])


def uncordon(case: Case) -> Iterator[Ladder]:
    if not case.is_refused_by(FilterRule.CORDON):
        return
    cordoned = [node for node in case.inspector.nodes() if node.cordoned]
    free = dict(
        zip((node.name for node in cordoned), case.inspector.free(CPU, cordoned), strict=True)
    )
    cordoned.sort(key=lambda node: -free[node.name])
    cordoned = [node for node in cordoned if all(t.key != OUT_OF_SERVICE for t in node.taints)]

    def remedy(count: int) -> Remedy:
        changes = []
        for node in cordoned[:count]:
            kept = [each for each in node.taints if each != CORDON]
            spec: Json = {"unschedulable": False}
            if len(kept) < len(node.taints):
                spec["taints"] = msgspec.to_builtins(kept)
            changes.append(Change(case.member, part_of(case.cluster.stored(node), {"spec": spec})))
        return Remedy(f"Uncordon {some([str(node) for node in cordoned[:count]])}.", changes)

    yield rungs(map(remedy, (1, 2, len(cordoned))))


def tolerate(case: Case) -> Iterator[Ladder]:
    if not case.is_refused_by(FilterRule.TAINT):
        return
    tolerations = case.work.shape.needs.tolerations
    marked = [node.taints for node in case.inspector.nodes()]
    marked += (pool.spec.template.spec.taints for pool in case.cluster.objects(NodePool))
    choices = Counter(
        tuple(each for each in taints if each.is_hard and not each.is_tolerated(tolerations))
        for taints in marked
    )
    wholesome = [
        each for each, _ in choices.most_common() if each and not any(map(is_ailing, each))
    ]
    own = case.template.spec.get("tolerations") or []
    for taints in wholesome[:_MOST_CHOICES]:
        step = f"Tolerate {some(list(map(format_taint, taints)))}."
        added = list(map(toleration_of, taints))
        yield rungs([case.template.changed(step, {"tolerations": own + added})])


def is_ailing(taint: Taint) -> bool:
    """Tolerating it would place a pod, but not run it."""
    return taint.key.startswith(("node.kubernetes.io/", "cluster.karmada.io/", OUT_OF_SERVICE))


def toleration_of(taint: Taint) -> Json:
    match = {"value": taint.value} if taint.value else {"operator": "Exists"}
    return {"key": taint.key, **match, "effect": taint.effect}


def widen_choice(case: Case) -> Iterator[Ladder]:
    if not case.is_refused_by(FilterRule.NODE_AFFINITY):
        return
    spec, change = case.template.spec, case.template.changed
    selector = spec.get("nodeSelector") or {}
    ladder = [
        change(f"Drop {key}={value} from the nodeSelector.", {"nodeSelector": {key: None}})
        for key, value in selector.items()
    ]
    if len(selector) > 1:
        ladder.append(change("Drop the nodeSelector.", {"nodeSelector": None}))
    if dig(spec, "affinity", "nodeAffinity", REQUIRED):
        patch = {"affinity": {"nodeAffinity": {REQUIRED: None}}}
        ladder.append(change("Drop the required node affinity.", patch))
    yield rungs(ladder)


def ease_spread(case: Case) -> Iterator[Ladder]:
    if not case.is_refused_by(FilterRule.SPREAD, FilterRule.SPREAD_LABEL, LaunchRule.TOPOLOGY):
        return
    constraints = case.template.spec.get("topologySpreadConstraints") or []
    hard = [each for each in constraints if each.get("whenUnsatisfiable") != "ScheduleAnyway"]
    keys = some([each["topologyKey"] for each in hard])

    def eased(field: str, value: object, **more: object) -> Remedy | None:
        if all(each.get(field) == value for each in hard):
            return None
        changed = [each | {field: value} | more if each in hard else each for each in constraints]
        step = f"Set {field}: {value} on the spread over {keys}."
        return case.template.changed(step, {"topologySpreadConstraints": changed})

    skew = 1 + max((each.get("maxSkew") or 1 for each in hard), default=0)
    yield rungs(
        (
            eased("nodeTaintsPolicy", "Honor") if case.is_refused_by(FilterRule.TAINT) else None,
            eased("maxSkew", skew),
            eased("whenUnsatisfiable", "ScheduleAnyway", minDomains=None),
        )
    )


def prefer_neighbours(case: Case) -> Iterator[Ladder]:
    for field, name, rule in (
        ("podAntiAffinity", "pod anti-affinity", FilterRule.POD_ANTI_AFFINITY),
        ("podAffinity", "pod affinity", FilterRule.POD_AFFINITY),
    ):
        given = dig(case.template.spec, "affinity", field)
        if case.is_refused_by(rule, LaunchRule.TOPOLOGY) and (required := dig(given, REQUIRED)):
            wishes = [{"weight": 100, "podAffinityTerm": term} for term in required]
            patch = {field: {REQUIRED: None, PREFERRED: (given.get(PREFERRED) or []) + wishes}}
            step = f"Make the required {name} a preferred one."
            yield rungs([case.template.changed(step, {"affinity": patch})])


def join_reservations(case: Case) -> Iterator[Ladder]:
    if not isinstance(pod := case.work, Pod):
        return  # A reservation cannot be an owner.
    rooms = case.inspector.reservations_closed_to(pod)
    rooms = [room for room in rooms if any(map(room.left.get, pod.shape.needs.requests))]
    rooms.sort(key=lambda room: (-room.left.get(CPU, 0), -room.left.get(MEMORY, 0)))
    labels = {k: v for k, v in pod.shape.labels.items() if not any(p in k for p in _PASSING_LABELS)}
    entry: Json = {"labelSelector": {"matchLabels": labels}}
    if not labels:
        entry = {"object": {"namespace": pod.namespace, "name": pod.name}}

    def remedy(count: int) -> Remedy:
        chosen = [case.cluster.stored(room.reservation) for room in rooms[:count]]
        owners = ([*each.document()["spec"]["owners"], entry] for each in chosen)
        parts = (
            part_of(each, {"spec": {"owners": o}}) for each, o in zip(chosen, owners, strict=True)
        )
        step = f"Add it to the owners of {some([str(each.record) for each in chosen])}."
        return Remedy(step, [Change(case.member, each) for each in parts])

    yield rungs(map(remedy, (1, 2, case.waiting)))


def raise_priority(case: Case) -> Iterator[Ladder]:
    if not (isinstance(case.work, Pod) and case.diagnosis.preemption_may_help):
        return
    lowest = max(case.work.priority, case.inspector.lowest_priority())
    classes = [
        each
        for each in case.cluster.objects(PriorityClass)
        if each.value > lowest and not each.name.startswith("system-")
    ]
    yield rungs(
        case.template.changed(
            f"Give it {each}, so that it preempts.", {"priorityClassName": each.name}
        )
        for each in sorted(classes, key=lambda each: each.value)[:_MOST_CHOICES]
    )
