"""Propose to ease the rules that keep pods from the room that there is."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

import msgspec

from moorage.api.core.admission import PriorityClass
from moorage.api.core.node import CORDON, OUT_OF_SERVICE, TAINT_EFFECTS, Taint
from moorage.api.core.pod import Pod
from moorage.api.core.pod_spec import PREFERRED, REQUIRED
from moorage.api.core.workloads import HASH_LABELS
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import CPU, MEMORY
from moorage.api.reasons import FilterRule, LaunchRule
from moorage.api.wording import format_taint, some
from moorage.questions.explain import fixes
from moorage.questions.explain.fixes import FixCandidates, FixContext, FixStep, unique_fixes
from moorage.simulation.json_values import dig

_MOST_CHOICES = 2
_PER_POD_PARTS = ("controller-", "pod-index", "pod-name", "completion-index")


def open_gates(context: FixContext) -> FixCandidates:
    gates = some([gate.name for gate in context.work.shape.needs.spec.scheduling_gates])
    step = f"Remove the scheduling gates ({gates})."
    return unique_fixes([context.template.changed(step, {"schedulingGates": None})])


def uncordon(context: FixContext) -> Iterator[FixCandidates]:
    if not context.is_refused_by(FilterRule.CORDON):
        return
    cordoned = [node for node in context.inspector.nodes() if node.cordoned]
    free = context.inspector.free(CPU, cordoned)
    roomiest = sorted(zip(cordoned, free, strict=True), key=lambda pair: -pair[1])
    nodes = [node for node, _ in roomiest]
    nodes = [node for node in nodes if all(taint.key != OUT_OF_SERVICE for taint in node.taints)]

    def fix_step(count: int) -> FixStep:
        manifests = []
        for node in nodes[:count]:
            kept = [taint for taint in node.taints if taint != CORDON]
            spec: Json = {"unschedulable": False}
            if len(kept) < len(node.taints):
                spec["taints"] = msgspec.to_builtins(kept)
            manifests.append(fixes.partial_manifest(context.cluster.stored(node), {"spec": spec}))
        step = f"Uncordon {some([str(node) for node in nodes[:count]])}."
        return FixStep(step, context.member, manifests)

    yield unique_fixes(map(fix_step, (1, 2, len(nodes))))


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
    commonest = [taints for taints, _ in choices.most_common() if taints]
    harmless = [taints for taints in commonest if not any(map(is_failure_taint, taints))]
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
    # A toleration that named an unknown effect would itself hold the pod.
    effect = {"effect": taint.effect} if taint.effect in TAINT_EFFECTS else {}
    return {"key": taint.key, **match, **effect}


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
    hard = [rule for rule in constraints if rule.get("whenUnsatisfiable") != "ScheduleAnyway"]
    keys = some([constraint["topologyKey"] for constraint in hard])

    def eased(field: str, value: object, **more: object) -> FixStep | None:
        if all(constraint.get(field) == value for constraint in hard):
            return None
        changed = [rule | {field: value} | more if rule in hard else rule for rule in constraints]
        step = f"Set {field}: {value} on the spread over {keys}."
        return context.template.changed(step, {"topologySpreadConstraints": changed})

    skew = 1 + max((constraint.get("maxSkew") or 1 for constraint in hard), default=0)
    honor = eased("nodeTaintsPolicy", "Honor") if context.is_refused_by(FilterRule.TAINT) else None
    anyway = eased("whenUnsatisfiable", "ScheduleAnyway", minDomains=None)
    yield unique_fixes([honor, eased("maxSkew", skew), anyway])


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
    labels = {key: value for key, value in pod.shape.labels.items() if not _varies_by_pod(key)}
    entry: Json = {"labelSelector": {"matchLabels": labels}}
    if not labels:
        entry = {"object": {"namespace": pod.namespace, "name": pod.name}}

    def fix_step(count: int) -> FixStep:
        chosen = [context.cluster.stored(room.reservation) for room in rooms[:count]]
        manifests = []
        for stored in chosen:
            owners = [*stored.document()["spec"]["owners"], entry]
            manifests.append(fixes.partial_manifest(stored, {"spec": {"owners": owners}}))
        step = f"Add it to the owners of {some([str(stored.record) for stored in chosen])}."
        return FixStep(step, context.member, manifests)

    yield unique_fixes(map(fix_step, (1, 2, context.waiting)))


def _varies_by_pod(label: str) -> bool:
    """Say whether a label's value differs from one pod or revision to the next."""
    return any(part in label for part in (*HASH_LABELS.values(), *_PER_POD_PARTS))


def raise_priority(context: FixContext) -> Iterator[FixCandidates]:
    if not (isinstance(context.work, Pod) and context.diagnosis.preemption_may_help):
        return
    lowest = max(context.work.priority, context.inspector.lowest_priority())
    classes = sorted(context.cluster.objects(PriorityClass), key=attrgetter("value"))
    classes = [higher for higher in classes if higher.value > lowest]
    usable = [higher for higher in classes if not higher.name.startswith("system-")]
    group = gang.group if (gang := context.gang) and gang.rules.priority is not None else None

    def fix_step(higher: PriorityClass) -> FixStep:
        patch = {"priorityClassName": higher.name}
        if group is None:
            return context.template.changed(f"Give it {higher}, so that it preempts.", patch)
        step = context.template.changed(f"Give {group} and its pods {higher}, to preempt.", patch)
        of_group = fixes.whole_manifest(
            context.cluster.stored(group), patch | {"priority": higher.value}
        )
        return step._replace(manifests=[*step.manifests, of_group])

    yield unique_fixes(map(fix_step, usable[:_MOST_CHOICES]))
