"""Hold one summary against another.

Two plans name their pods and new nodes differently, so workloads and groups of nodes are compared.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from moorage.api.koordinator.reservation import AVAILABLE
from moorage.api.meta.quantity import Resources
from moorage.questions.diff.result import (
    LoanChange,
    NodeGroupChange,
    Pair,
    PendingChange,
    PlanChanges,
    PreemptionChange,
    PriceChange,
    ReplicaChange,
    ReservationChange,
    Unit,
    WorkloadChange,
    both,
)
from moorage.questions.plan.result import HOURS_A_MONTH, Summary, add_up

T = TypeVar("T")
K = TypeVar("K", tuple[str, str], tuple[str, str, str])

Plans = Pair[Summary]
_Key = tuple[str, str]  # A cluster, and a name in it.

_NOTHING: Resources = {}
_NO_PRICES: tuple[float | None, ...] = ()


def compare(plans: Plans) -> PlanChanges:
    """All but rollouts and drift, which a summary does not hold."""
    return PlanChanges(
        newly_pending=list(_newly_pending(plans)),
        newly_placed=list(_newly_placed(plans)),
        preempted=[
            PreemptionChange(cluster, subject, count.after - count.before, by)
            for (cluster, subject, by), count in _differing(plans, _preempted, 0)
            if count.after > count.before
        ],
        nodes=[
            NodeGroupChange(*key, both(prices, len), _price_change(prices))
            for key, prices in _differing(plans, _prices, _NO_PRICES)
        ],
        workloads=[
            WorkloadChange(*key, *_paired(each))
            for key, each in _differing(plans, _workloads, (0, 0, _NOTHING))
        ],
        reservations=[
            ReservationChange(*key, *_paired(each))
            for key, each in _differing(plans, _reservations, ("", _NOTHING, _NOTHING))
        ],
        loans=[
            LoanChange(*key, *_paired(each))
            for key, each in _differing(plans, _loans, ("", _NOTHING, _NOTHING, _NOTHING))
        ],
        replicas=[
            ReplicaChange(cluster, subject, count)
            for (subject, cluster), count in _differing(plans, _replicas, None)
        ],
    )


def monthly_price(plans: Plans) -> PriceChange | None:
    prices = both(plans, lambda plan: [p for each in _prices(plan).values() for p in each])
    if all(each is None for each in (*prices.before, *prices.after)):
        return None
    before, after = _monthly(prices.before), _monthly(prices.after)
    return PriceChange(
        before, after, round(after - before, 2), both(prices, lambda p: p.count(None))
    )


def count_nodes(plan: Summary) -> int:
    return sum(len(place.nodes) for place in plan.clusters.values())


def count_pending(plan: Summary) -> int:
    return sum(each.count for each in _queues(plan).values())


def total_requests(plan: Summary) -> Resources:
    return add_up(each.requests for place in plan.clusters.values() for each in place.workloads)


def _differing(
    plans: Plans, gather: Callable[[Summary], Mapping[K, T]], absent: T
) -> Iterator[tuple[K, Pair[T]]]:
    before, after = gather(plans.before), gather(plans.after)
    for key in sorted(before.keys() | after.keys()):
        if (pair := Pair(before.get(key, absent), after.get(key, absent))).differs:
            yield key, pair


def _paired(rows: Pair[tuple[Any, ...]]) -> Iterator[Pair[Any]]:
    return map(Pair, rows.before, rows.after)


def _newly_pending(plans: Plans) -> Iterator[PendingChange]:
    before = _queues(plans.before)
    for key, queue in sorted(_queues(plans.after).items()):
        if (more := queue.count - (before[key].count if key in before else 0)) > 0:
            yield replace(queue, count=more)


def _newly_placed(plans: Plans) -> Iterator[PendingChange]:
    """What stops waiting only because it is no longer wanted is not placed."""
    after, placed = _queues(plans.after), both(plans, _placed)
    for key, queue in sorted(_queues(plans.before).items()):
        fewer = queue.count - (after[key].count if key in after else 0)
        if (count := min(fewer, placed.after[key] - placed.before[key])) > 0:
            yield replace(queue, count=count)


def _queues(plan: Summary) -> dict[_Key, PendingChange]:
    """All that waits of each subject, with its commonest reason."""
    queues: dict[_Key, PendingChange] = {}
    for cluster, place in plan.clusters.items():
        for each in sorted(place.waiting, key=lambda each: -each.count):
            key = cluster, str(each.subject)
            unit: Unit = "reservation" if each.subject.kind == "Reservation" else "pod"
            first = queues.get(key) or PendingChange(*key, 0, unit, each.message)
            queues[key] = replace(first, count=first.count + each.count)
    for workload in plan.fleet.workloads if plan.fleet else ():
        if workload.pending or workload.why:
            key, unit = ("", str(workload.subject)), "replica" if workload.pending else "binding"
            queues[key] = PendingChange(*key, workload.pending or 1, unit, workload.why)
    return queues


def _placed(plan: Summary) -> Counter[_Key]:
    placed = Counter({key: each[0] for key, each in _workloads(plan).items()})
    placed.update(key for key, each in _reservations(plan).items() if each[0] == AVAILABLE)
    for (subject, _), replicas in _replicas(plan).items():
        placed["", subject] += replicas or 1
    return placed


def _preempted(plan: Summary) -> dict[tuple[str, str, str], int]:
    return {
        (cluster, str(each.subject), str(each.by)): each.count
        for cluster, place in plan.clusters.items()
        for each in place.preempted
    }


def _prices(plan: Summary) -> dict[_Key, tuple[float | None, ...]]:
    """Per hour, of each node in each group."""
    groups: defaultdict[_Key, list[float | None]] = defaultdict(list)
    for cluster, place in plan.clusters.items():
        priced = {each.name: each for each in place.bill.nodes} if place.bill else {}
        for node in place.nodes:
            bought = priced.get(node.name)
            terms = f" ({bought.capacity_type})" if bought and bought.capacity_type else ""
            groups[cluster, node.group + terms].append(bought.price if bought else None)
    return {key: tuple(sorted(prices, key=str)) for key, prices in groups.items()}


def _price_change(prices: Pair[tuple[float | None, ...]]) -> float | None:
    if None in (*prices.before, *prices.after):
        return None
    return round(_monthly(prices.after) - _monthly(prices.before), 2)


def _monthly(prices: Iterable[float | None]) -> float:
    return round(math.fsum(filter(None, prices)) * HOURS_A_MONTH, 2)


def _workloads(plan: Summary) -> dict[_Key, tuple[int, int, Resources]]:
    return {
        (cluster, str(each.subject)): (each.placed, each.pending, each.requests)
        for cluster, place in plan.clusters.items()
        for each in place.workloads
    }


def _reservations(plan: Summary) -> dict[_Key, tuple[str, Resources, Resources]]:
    return {
        (cluster, f"Reservation/{each.name}"): (each.phase, each.held, each.idle)
        for cluster, place in plan.clusters.items()
        for each in place.reservations
    }


def _loans(plan: Summary) -> dict[_Key, tuple[str, Resources, Resources, Resources]]:
    return {
        (cluster, f"NodePool/{each.name}"): (each.cohort, each.quota, each.borrowed, each.lent)
        for cluster, place in plan.clusters.items()
        for each in place.pools
    }


def _replicas(plan: Summary) -> dict[_Key, int | None]:
    return {
        (str(each.subject), cluster): replicas
        for each in (plan.fleet.workloads if plan.fleet else ())
        for cluster, replicas in each.clusters.items()
    }
