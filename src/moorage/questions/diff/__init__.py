"""`moorage diff` plans two inputs, BEFORE and AFTER, and reports how the plans differ."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from moorage.api.meta.objects import Note
from moorage.questions.diff import comparing
from moorage.questions.diff.drift import DriftCheck
from moorage.questions.diff.inputs import Edits, guess_extent, input_objects, prune, read_side
from moorage.questions.diff.result import (
    ChangedObjects,
    Difference,
    Extent,
    Pair,
    PlanChanges,
    both,
)
from moorage.questions.diff.rollouts import try_rollouts
from moorage.questions.plan.plan import answer_for
from moorage.questions.plan.result import Summary
from moorage.questions.request import PlanRequest, Progress, Source, no_progress
from moorage.questions.world import load_input, settle_input


def make_diff(
    shared: PlanRequest,
    sides: Pair[Sequence[Source]],
    extent: Extent | None = None,
    progress: Progress = no_progress,
) -> tuple[Difference, list[Note]]:
    """Plan both sides on top of `shared`, and compare them. `--delete` applies to AFTER only."""
    progress("Reading")
    shared = shared.pinned()
    base = list(shared.sources)
    read = both(sides, lambda side: read_side(side, may_be_empty=bool(base) or side is sides.after))
    extent = extent or ("whole" if base else guess_extent(read))

    loaded = load_input(replace(shared, sources=[*base, read.before], delete=()))
    old = input_objects(loaded)
    progress("Planning BEFORE")
    before = settle_input(loaded, shared, drifted=frozenset())
    was = answer_for(before)

    kept = [read.before] if extent == "change" else []
    loaded = load_input(replace(shared, sources=[*base, *kept, read.after]))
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
        comparing.compare(plans),
        drifted=drifting.outcome(after, plans.before),
        rollouts=try_rollouts(shared, Pair(was, answer), edits) if _has_room(plans.before) else [],
    )
    return _sum_up(plans, changes, extent, edits.objects()), answer.notes


def _sum_up(
    plans: Pair[Summary], changes: PlanChanges, extent: Extent, objects: ChangedObjects
) -> Difference:
    stalls = any(rollout.outcome == "stalls" for rollout in changes.rollouts)
    has_room = _has_room(plans.before) or _has_room(plans.after)
    return Difference(
        fits=not (changes.newly_pending or stalls),
        is_empty=not any(asdict(changes).values()),
        after_is=extent,
        objects=objects,
        has_room=has_room,
        nodes=both(plans, comparing.count_nodes),
        monthly_price=comparing.monthly_price(plans),
        pending=both(plans, comparing.count_pending),
        requests=both(plans, comparing.total_requests),
        changes=changes if has_room else replace(changes, newly_pending=[]),
    )


def _has_room(plan: Summary) -> bool:
    return plan.has_nodes_or_pools or plan.fleet is not None
