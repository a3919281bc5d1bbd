"""Plan two inputs, BEFORE and AFTER, and compare the plans, for `moorage diff`.

Two plans name their pods and new nodes differently, so workloads and groups of nodes are compared.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from moorage.api.koordinator.reservation import AVAILABLE
from moorage.api.meta.quantity import Resources
from moorage.api.uncounted import verdict_of
from moorage.questions.diff import result
from moorage.questions.diff.inputs import Edits, guess_extent, input_objects, prune, read_sides
from moorage.questions.diff.limits import filled_limits
from moorage.questions.diff.peaks import changed_peaks
from moorage.questions.diff.replacements import DriftCheck, try_rollouts
from moorage.questions.diff.result import Extent, Pair, PendingChange, Unit, both
from moorage.questions.plan.bill import HOURS_A_MONTH
from moorage.questions.plan.plan import answer_for
from moorage.questions.plan.result import Summary, add_up, total_devices
from moorage.questions.request import PlanRequest, Progress, Source, no_progress
from moorage.questions.uncounted import PLACEHOLDER
from moorage.questions.world import LoadedInput, load_input, settle_input
from moorage.simulation.apiserver.parse_cache import ParseCache

T = TypeVar("T")
K = TypeVar("K", tuple[str, str], tuple[str, str, str], tuple[str, str, bool])
Plans = Pair[Summary]
_Key = tuple[str, str]  # The name of a cluster, and of something in it.
_NOTHING: Resources = {}
_NO_RESERVATION = "", _NOTHING, _NOTHING
_NOT_PREPAID: float | None = 0.0
_NO_PRICES: tuple[float | None, ...] = ()


def make_diff(
    shared: PlanRequest,
    sides: Pair[Sequence[Source]],
    extent: Extent | None = None,
    progress: Progress = no_progress,
) -> result.Difference:
    """Plan both sides on top of `shared`, and compare them. `--delete` applies to AFTER only."""
    progress("Reading")
    shared, read = read_sides(shared, sides)
    base = list(shared.sources)
    is_guessed = not (extent or base)
    extent = extent or ("whole" if base else guess_extent(read))

    progress("Checking")
    cache = ParseCache()
    loaded = load_input(replace(shared, sources=[*base, read.before], delete=()), cache=cache)
    old = input_objects(loaded)
    progress("Planning BEFORE")
    before = settle_input(loaded, shared, drifted=frozenset())
    was = answer_for(before)

    kept = [read.before] if extent == "change" else []
    loaded = load_input(replace(shared, sources=[*base, *kept, read.after]), cache=cache)
    if extent == "whole":
        prune(loaded, old, read)
    edits = Edits(old, input_objects(loaded))
    edits.mark_templates(loaded)
    drifting = DriftCheck(before, loaded)
    progress("Planning AFTER")
    after = settle_input(loaded, shared, drifted=drifting.claims)
    answer = answer_for(after)

    progress("Trying rollouts")
    plans = Pair(was.summary, answer.summary)
    changes = replace(
        _compare(plans),
        not_counted=list(_uncounted_changes(plans, edits, loaded)),
        at_peak=[] if shared.peak else list(changed_peaks(Pair(before, after))),
        drifted=drifting.outcome(after, plans.before),
        rollouts=try_rollouts(shared, Pair(was, answer), edits, cache)
        if _has_room(plans.before)
        else [],
    )
    stalls = any(rollout.outcome == "stalls" for rollout in changes.rollouts)
    has_room = _has_room(plans.before) or _has_room(plans.after)
    uncounted, objects = plans.after.all_uncounted, edits.objects()
    verdict = verdict_of(not (changes.newly_pending or stalls), uncounted)
    # Any object may bear on load that is not counted, as a ConfigMap of a release's values does.
    # A folder that could not be rendered may have changed unseen.
    is_opaque = any(load.kind == PLACEHOLDER.full_name for load in uncounted)
    may_differ = is_opaque or (uncounted and any(asdict(objects).values()))
    return result.Difference(
        verdict=verdict,
        fits=verdict == "fits",
        not_counted=uncounted,
        is_empty=not (may_differ or any(asdict(changes).values())),
        after_is=extent,
        is_after_guessed=is_guessed,
        objects=objects,
        has_room=has_room,
        nodes=both(plans, lambda plan: sum(len(own.nodes) for own in plan.clusters.values())),
        monthly_price=_monthly_price(plans),
        pods_moved=both(plans, _pods_moved),
        pending=both(plans, lambda plan: sum(work.count for work in _pending_work(plan).values())),
        requests=both(plans, _total_requests),
        claimed_devices=both(plans, _total_claimed_devices),
        changes=changes if has_room else replace(changes, newly_pending=[]),
        notes=edits.relevant(answer.notes),
    )


def _uncounted_changes(
    plans: Plans, edits: Edits, after: LoadedInput
) -> Iterator[result.UncountedChange]:
    names = both(plans, lambda plan: {(load.cluster, load.what) for load in plan.all_uncounted})
    for verb, addresses in edits.by_verb.items():
        for cluster, reference in addresses:
            key, kind = (cluster, str(reference)), f"{reference.kind}.{reference.group}".rstrip(".")
            if key in names.before or key in names.after or after.clusters[""].ignores(kind):
                yield result.UncountedChange(*key, verb)


def _pods_moved(plan: Summary) -> int:
    return sum(summary.bill.pods_moved for summary in plan.clusters.values() if summary.bill)


def _has_room(plan: Summary) -> bool:
    return plan.has_nodes_or_pools or plan.fleet is not None


def _compare(plans: Plans) -> result.PlanChanges:
    """List all changes except rollouts and drift, which cannot be read from a summary."""
    return result.PlanChanges(
        newly_pending=list(_newly_pending(plans)),
        newly_placed=list(_newly_placed(plans)),
        filled=list(filled_limits(plans)),
        preempted=[
            result.PreemptionChange(cluster, subject, count.after - count.before, by)
            for (cluster, subject, by), count in _differing(plans, _preempted, 0)
            if count.after > count.before
        ],
        nodes=[
            result.NodeGroupChange(*key, both(prices, len), _price_change(prices))
            for key, prices in _differing(plans, _prices, _NO_PRICES)
        ],
        commitments=[
            result.CommitmentChange(*key, both(prices, lambda price: price and _monthly([price])))
            for key, prices in _differing(plans, _commitments, _NOT_PREPAID)
        ],
        workloads=_entries(result.WorkloadChange, plans, _workloads, (0, 0, _NOTHING, _NOTHING)),
        devices=_entries(result.DeviceChange, plans, _devices, (0, 0, 0)),
        reservations=_entries(result.ReservationChange, plans, _reservations, _NO_RESERVATION),
        loans=_entries(result.LoanChange, plans, _loans, ("", _NOTHING, _NOTHING, _NOTHING)),
        replicas=[
            result.ReplicaChange(cluster, subject, count)
            for (subject, cluster), count in _differing(plans, _replicas, None)
        ],
    )


def _monthly_price(plans: Plans) -> result.PriceChange | None:
    prices = both(plans, lambda plan: list(chain.from_iterable(_prices(plan).values())))
    committed = both(plans, lambda plan: list(filter(None, _commitments(plan).values())))
    before, after = prices.before + committed.before, prices.after + committed.after
    if all(price is None for price in (*before, *after)):
        return None
    monthly = both(Pair(before, after), _monthly)
    change = round(monthly.after - monthly.before, 2)
    unpriced = both(prices, lambda hourly: hourly.count(None))
    unknown = both(plans, lambda plan: list(_commitments(plan).values()).count(None))
    return result.PriceChange(monthly.before, monthly.after, change, unpriced, unknown)


def _total_requests(plan: Summary) -> Resources:
    return add_up(use.requests for cluster in plan.clusters.values() for use in cluster.workloads)


def _total_claimed_devices(plan: Summary) -> Mapping[str, int]:
    return add_up(cluster.claimed_devices for cluster in plan.clusters.values())


def _differing(
    plans: Plans, gather: Callable[[Summary], Mapping[K, T]], absent: T
) -> Iterator[tuple[K, Pair[T]]]:
    """Yield each key whose value differs between the plans. A missing key counts as `absent`."""
    before, after = gather(plans.before), gather(plans.after)
    for key in sorted(before.keys() | after.keys()):
        if (pair := Pair(before.get(key, absent), after.get(key, absent))).differs:
            yield key, pair


def _entries(
    new: Callable[..., T], plans: Plans, gather: Callable[[Summary], Mapping[K, Any]], absent: Any
) -> list[T]:
    """Make an entry of each key whose tuple differs, with one pair for each position."""
    differing = _differing(plans, gather, absent)
    return [new(*key, *map(Pair, rows.before, rows.after)) for key, rows in differing]


def _newly_pending(plans: Plans) -> Iterator[PendingChange]:
    before = _pending_work(plans.before)
    for key, work in sorted(_pending_work(plans.after).items()):
        if (more := work.count - (before[key].count if key in before else 0)) > 0:
            yield replace(work, count=more)


def _newly_placed(plans: Plans) -> Iterator[PendingChange]:
    """Yield the work that waited in BEFORE and runs in AFTER. Work that is deleted is left out."""
    after, placed = _pending_work(plans.after), both(plans, _placed)
    for key, work in sorted(_pending_work(plans.before).items()):
        fewer = work.count - (after[key].count if key in after else 0)
        if (count := min(fewer, placed.after[key] - placed.before[key])) > 0:
            yield replace(work, count=count)


def _pending_work(plan: Summary) -> dict[_Key, PendingChange]:
    """Total the pending work of each subject, and give it its commonest reason."""
    totals: dict[_Key, PendingChange] = {}
    for cluster, summary in plan.clusters.items():
        for waiting in sorted(summary.waiting, key=lambda waiting: -waiting.count):
            key = cluster, str(waiting.subject)
            unit: Unit = "reservation" if waiting.subject.kind == "Reservation" else "pod"
            first = totals.get(key) or PendingChange(*key, 0, unit, waiting.message)
            totals[key] = replace(first, count=first.count + waiting.count)
    for workload in plan.fleet.workloads if plan.fleet else ():
        if workload.pending or workload.why:
            key, unit = ("", str(workload.subject)), "replica" if workload.pending else "binding"
            totals[key] = PendingChange(*key, workload.pending or 1, unit, workload.why)
    return totals


def _placed(plan: Summary) -> Counter[_Key]:
    placed = Counter({key: counts[0] for key, counts in _workloads(plan).items()})
    placed.update(key for key, state in _reservations(plan).items() if state[0] == AVAILABLE)
    for (subject, _), replicas in _replicas(plan).items():
        placed["", subject] += replicas or 1
    return placed


def _preempted(plan: Summary) -> dict[tuple[str, str, str], int]:
    return {
        (cluster, str(victims.subject), str(victims.by)): victims.count
        for cluster, summary in plan.clusters.items()
        for victims in summary.preempted
    }


def _prices(plan: Summary) -> dict[_Key, tuple[float | None, ...]]:
    """Return the hourly price of every node, by cluster and group of nodes."""
    groups: defaultdict[_Key, list[float | None]] = defaultdict(list)
    for cluster, summary in plan.clusters.items():
        priced = {node.name: node for node in summary.bill.nodes} if summary.bill else {}
        for node in summary.nodes:
            bought = priced.get(node.name)
            terms = f" ({bought.capacity_type})" if bought and bought.capacity_type else ""
            groups[cluster, node.group + terms].append(bought.price if bought else None)
    return {key: tuple(sorted(prices, key=str)) for key, prices in groups.items()}


def _commitments(plan: Summary) -> dict[_Key, float | None]:
    return {
        (cluster, f"NodePool/{commitment.pool}"): commitment.price
        for cluster, summary in plan.clusters.items()
        for commitment in (summary.bill.commitments if summary.bill else ())
    }


def _price_change(prices: Pair[tuple[float | None, ...]]) -> float | None:
    if None in (*prices.before, *prices.after):
        return None
    return round(_monthly(prices.after) - _monthly(prices.before), 2)


def _monthly(prices: Iterable[float | None]) -> float:
    return round(math.fsum(filter(None, prices)) * HOURS_A_MONTH, 2)


def _workloads(plan: Summary) -> dict[_Key, tuple[int, int, Resources, Mapping[str, int]]]:
    return {
        (cluster, str(use.subject)): (use.placed, use.pending, use.requests, use.claimed_devices)
        for cluster, summary in plan.clusters.items()
        for use in summary.workloads
    }


def _devices(plan: Summary) -> dict[tuple[str, str, bool], tuple[int, int, int]]:
    return {
        (cluster, use.name, use.is_class): (use.allocated, use.free, use.total)
        for cluster, summary in plan.clusters.items()
        for use in total_devices(summary.devices)
    }


def _reservations(plan: Summary) -> dict[_Key, tuple[str, Resources, Resources]]:
    return {
        (cluster, f"Reservation/{use.name}"): (use.phase, use.held, use.idle)
        for cluster, summary in plan.clusters.items()
        for use in summary.reservations
    }


def _loans(plan: Summary) -> dict[_Key, tuple[str, Resources, Resources, Resources]]:
    return {
        (cluster, f"NodePool/{pool.name}"): (pool.cohort, pool.quota, pool.borrowed, pool.lent)
        for cluster, summary in plan.clusters.items()
        for pool in summary.pools
    }


def _replicas(plan: Summary) -> dict[_Key, int | None]:
    return {
        (str(workload.subject), cluster): replicas
        for workload in (plan.fleet.workloads if plan.fleet else ())
        for cluster, replicas in workload.clusters.items()
    }
