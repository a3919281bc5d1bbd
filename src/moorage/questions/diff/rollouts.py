"""Whether the workloads whose templates change can get from the old pods to the new."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.selecting import StatefulSet
from moorage.api.core.workloads import HASH_LABELS, DaemonSet, RolloutLimits, parse_rollout_limits
from moorage.api.errors import FieldError
from moorage.api.meta.documents import Document
from moorage.api.meta.objects import Object
from moorage.files import Reading
from moorage.questions.diff.inputs import Edits, find_object, has_new_template
from moorage.questions.diff.result import Outcome, Pair, RolloutResult, both
from moorage.questions.plan.plan import Answer
from moorage.questions.plan.pods import why_pod_waits
from moorage.questions.plan.result import Subject
from moorage.questions.request import PlanRequest
from moorage.questions.world import load_input, settle_input
from moorage.simulation import Reference, Simulation, StoredObject
from moorage.simulation.controllers.deployments import template_source
from moorage.simulation.json_values import to_raw
from moorage.simulation.rolling_update import RollingUpdate, roll

_ROLLED: tuple[type[Object], ...] = (*HASH_LABELS, StatefulSet, DaemonSet)


class _Update(NamedTuple):
    place: str
    workload: Reference
    replicas: int
    pace: RolloutLimits | None


def try_rollouts(shared: PlanRequest, plans: Pair[Answer], edits: Edits) -> list[RolloutResult]:
    """On the cluster as BEFORE's plan leaves it, once the rest of the change has been made."""
    places = both(plans, lambda plan: {"": plan, **plan.members})
    updates = [
        update
        for name, after in places.after.items()
        if name in places.before
        for update in _updates(name, Pair(places.before[name], after))
    ]
    rollouts = [
        RolloutResult(each.place, str(each.workload), "no surge", each.replicas)
        for each in updates
        if not each.pace
    ]
    if paced := [each for each in updates if each.pace]:
        rollouts += _try(shared, plans.before, edits, paced)
    return sorted(rollouts, key=lambda each: (each.cluster, each.subject))


def _updates(place: str, plans: Pair[Answer]) -> Iterator[_Update]:
    before, after = plans.before.simulation.cluster, plans.after.simulation.cluster
    pods = both(plans, lambda p: {w.subject: w.placed + w.pending for w in p.summary.workloads})
    for of in _ROLLED:
        for key, new in after.table(of).items():
            old, reference = before.table(of).get(key), Reference.to(new.record)
            if not (old and reference[1:] in pods.before and reference[1:] in pods.after):
                continue
            was, now = template_source(before, old), template_source(after, new)
            count = _count_updated(new, pods.after[Subject(*reference[1:])])
            if was and now and count > 0 and has_new_template(was, now):
                try:
                    yield _Update(
                        place, reference, count, parse_rollout_limits(of, new.json, count)
                    )
                except FieldError as error:
                    raise new.refuse(error) from None


def _count_updated(stored: StoredObject, pods: int) -> int:
    assert stored.workload
    spec = stored.workload.spec
    if spec.paused or spec.update_strategy.type == "OnDelete":
        return 0
    if isinstance(stored.record, DaemonSet):
        return pods
    return spec.replicas - spec.update_strategy.rolling_update.partition


def _try(
    shared: PlanRequest, before: Answer, edits: Edits, updates: list[_Update]
) -> Iterator[RolloutResult]:
    documents = [
        Document(each["apiVersion"], each["kind"], to_raw(each), "<the plan of BEFORE>")
        for each in chain(before.objects(), edits.documents())
    ]
    request = PlanRequest(
        [Reading(documents, [])], now=shared.now, strategy=shared.strategy, keep_nodes=True
    )
    loaded = load_input(request)
    edits.remove_from(loaded)
    rollers: dict[str, dict[_Update, RollingUpdate]] = {}
    for each in updates:
        if each.pace and (stored := find_object(loaded, (each.place, each.workload))):
            roller = RollingUpdate(loaded.clusters[each.place], stored, each.replicas, each.pace)
            rollers.setdefault(each.place, {})[each] = roller
    world = settle_input(loaded, request, drifted=frozenset())
    for place, own in rollers.items():
        yield from _roll_out(world.clusters[place], own)


def _roll_out(
    simulation: Simulation, rollers: dict[_Update, RollingUpdate]
) -> Iterator[RolloutResult]:
    cluster = simulation.cluster
    present, since = {node.name for node in cluster.objects(Node)}, len(cluster.removed)
    roll(simulation, list(rollers.values()))
    victims = Counter(cluster.workload_of(each.by) for each in cluster.removed[since:] if each.by)
    for update, roller in rollers.items():
        assert update.pace
        waiting = next((pod for pod in roller.new if not pod.node), None)
        refused: Pod | None = waiting or roller.first_refused
        outcome: Outcome = "waits" if refused else "fits"
        yield RolloutResult(
            update.place,
            str(update.workload),
            "stalls" if waiting and not roller.is_moving else outcome,
            update.replicas,
            max_surge=update.pace.surge,
            max_unavailable=update.pace.unavailable,
            updated=sum(bool(pod.node) for pod in roller.new),
            new_nodes=len({pod.node for pod in roller.new if pod.node} - present),
            preempted=victims[update.workload],
            why=why_pod_waits(refused) if refused else "",
        )
