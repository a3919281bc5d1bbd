"""What a difference says, whatever it is drawn in.

Text from the input stands only in subjects, reasons and quoted columns, for Markdown to fence in.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from moorage.api.meta.quantity import CPU, MEMORY, Resources
from moorage.api.wording import counted, listed, located, money, rounded, some
from moorage.questions.diff.result import (
    Difference,
    DriftedNode,
    Pair,
    PendingChange,
    PlanChanges,
    PriceChange,
    RolloutResult,
)
from moorage.report.sections.pending import without_preemption

T = TypeVar("T")

ARROW = "→"


class ListItem(NamedTuple):
    subject: str
    text: str
    why: str = ""
    is_bad: bool = False


class ItemList(NamedTuple):
    title: str
    rows: Sequence[ListItem]


class Table(NamedTuple):
    title: str
    columns: Sequence[str]  # One that starts with > holds only figures.
    rows: Sequence[Sequence[str]]


def sections(difference: Difference) -> list[ItemList | Table]:
    changes = difference.changes
    removed = [ListItem(each, "") for each in difference.objects.removed]
    all_sections = (
        ItemList("Newly pending", [_pending(each) for each in _largest(changes.newly_pending)]),
        ItemList("Newly placed", [_placed(each) for each in _largest(changes.newly_placed)]),
        _preempted(changes),
        ItemList("Rollouts", sorted(map(_rollout, changes.rollouts), key=_calm_last)),
        _nodes(difference),
        _drifted("Nodes replaced for drift", [e for e in changes.drifted if e.is_replaced]),
        _drifted("Drifted nodes that cannot go", [e for e in changes.drifted if not e.is_replaced]),
        _workloads(difference),
        _reservations(changes),
        _loans(changes),
        _replicas(changes),
        ItemList("Removed from the input", removed),
    )
    return [each for each in all_sections if each.rows]


def transition(pair: Pair[T], show: Callable[[T], str]) -> str:
    before, after = show(pair.before), show(pair.after)
    return f"{before or 'none'} {ARROW} {after or 'none'}" if pair.differs else after or "-"


def amounts(pair: Pair[Resources], resource: str) -> str:
    of_one = Pair(pair.before.get(resource, 0), pair.after.get(resource, 0))
    return transition(of_one, lambda amount: rounded(resource, amount))


def number(count: int) -> str:
    return f"{count:,}"


def signed(amount: float) -> str:
    return f"{'+' * (amount > 0)}{money(amount)}"


def _largest(pending: list[PendingChange]) -> list[PendingChange]:
    return sorted(pending, key=lambda each: -each.count)


def _calm_last(finding: ListItem) -> tuple[bool, bool]:
    return not finding.is_bad, not finding.why


def _pending(each: PendingChange) -> ListItem:
    return _placed(each)._replace(why=without_preemption(each.why), is_bad=True)


def _placed(each: PendingChange) -> ListItem:
    is_single = each.unit in ("reservation", "binding") or each.subject.startswith("Pod/")
    text = "" if is_single else f"({counted(each.count, each.unit)})"
    return ListItem(located(each.subject, each.cluster), text)


def _rollout(each: RolloutResult) -> ListItem:
    surge = f"its surge of {counted(each.max_surge, 'pod')}"
    if each.outcome == "no surge":
        text = f"replaces {counted(each.replicas, 'pod')}, with no surge"
    elif each.outcome == "stalls":
        text = f"stalls with {each.updated:,} of {counted(each.replicas, 'pod')} updated"
    elif each.outcome == "waits":
        text = f"finishes, but {surge} does not fit: new pods wait for old ones to go"
    else:
        text = f"has room for {surge}" if each.max_surge else "finishes, with no surge"
        if each.new_nodes:
            text += f", on {counted(each.new_nodes, 'node')} launched for it"
    if each.preempted:
        text += f", and preempts {counted(each.preempted, 'pod')}"
    if each.outcome in ("fits", "waits") and each.updated < each.replicas:
        text += f" (tried for the first {counted(each.updated, 'pod')})"
    subject = located(each.subject, each.cluster)
    return ListItem(subject, f"{text}.", without_preemption(each.why), each.outcome == "stalls")


def _preempted(changes: PlanChanges) -> Table:
    rows = [
        (located(each.subject, each.cluster), number(each.count), each.by)
        for each in sorted(changes.preempted, key=lambda each: -each.count)
    ]
    return Table("Newly preempted", ("Workload", ">Pods", "By"), rows)


def _nodes(difference: Difference) -> Table:
    columns = ("Group", ">Nodes", ">A month")[: 3 if difference.monthly_price else 2]
    rows = [
        (
            located(each.group, each.cluster),
            transition(each.nodes, number),
            "unknown" if each.monthly_change is None else signed(each.monthly_change),
        )[: len(columns)]
        for each in sorted(difference.changes.nodes, key=lambda e: -abs(e.monthly_change or 0))
    ]
    return Table("Nodes", columns, rows)


def _drifted(title: str, drifted: list[DriftedNode]) -> Table:
    groups: dict[str, list[str]] = {}
    for each in drifted:
        name = each.subject.removeprefix("Node/")
        groups.setdefault(located(each.group, each.cluster), []).append(name)
    rows = [(group, number(len(names)), some(names)) for group, names in sorted(groups.items())]
    return Table(title, ("Group", ">Nodes", "Names"), rows)


def _workloads(difference: Difference) -> Table:
    changed = sorted(
        difference.changes.workloads,
        key=lambda each: -abs(each.requests.after.get(CPU, 0) - each.requests.before.get(CPU, 0)),
    )
    rows = []
    for each in changed:
        placed, pending = each.placed, each.pending
        pods = Pair(placed.before + pending.before, placed.after + pending.after)
        counts = (pods, placed) if difference.has_room else (pods,)
        rows.append(
            (
                located(each.subject, each.cluster),
                *(transition(pair, number) for pair in counts),
                *(amounts(each.requests, resource) for resource in (CPU, MEMORY)),
            )
        )
    counted_columns = (">Pods", ">Placed") if difference.has_room else (">Pods",)
    return Table("Workloads", ("Workload", *counted_columns, ">CPU", ">Memory"), rows)


def _reservations(changes: PlanChanges) -> Table:
    rows = [
        (
            located(each.subject.removeprefix("Reservation/"), each.cluster),
            transition(each.phase, str),
            *(transition(pair, listed) for pair in (each.held, each.idle)),
        )
        for each in changes.reservations
    ]
    return Table("Reservations", ("Reservation", "Phase", "Held", "Idle"), rows)


def _loans(changes: PlanChanges) -> Table:
    rows = [
        (
            located(each.subject.removeprefix("NodePool/"), each.cluster),
            transition(each.cohort, str),
            *(transition(pair, listed) for pair in (each.quota, each.borrowed, each.lent)),
        )
        for each in changes.loans
    ]
    return Table("Quota and loans", ("Pool", "Cohort", "Quota", "Borrowed", "Lent"), rows)


def _replicas(changes: PlanChanges) -> Table:
    def share(replicas: int | None) -> str:
        return "" if replicas is None else number(replicas) if replicas else "copy"

    rows = [
        (each.subject, each.cluster, transition(each.replicas, share)) for each in changes.replicas
    ]
    return Table("Replicas by cluster", ("Workload", "Cluster", ">Replicas"), rows)


def headline(difference: Difference) -> str:
    if difference.is_empty:
        return "Nothing changes."
    if not difference.has_room:
        return "There are no nodes in the input, so only requests are compared. --base adds some."
    pending: Counter[str] = Counter()
    for each in difference.changes.newly_pending:
        pending[each.unit] += each.count
    harms = []
    if pending:
        what = some([counted(count, unit) for unit, count in pending.items()], most=len(pending))
        harms.append(f"{what} {'is' if pending.total() == 1 else 'are'} newly pending")
    if stalled := sum(each.outcome == "stalls" for each in difference.changes.rollouts):
        harms.append(f"{counted(stalled, 'rollout')} {'stalls' if stalled == 1 else 'stall'}")
    if harms:
        return f"{', and '.join(harms)}."
    return "Nothing is newly pending." if difference.pending.after else "The change fits."


def figures(difference: Difference) -> list[tuple[str, str]]:
    """Each with its label."""
    if difference.is_empty:
        return []
    lines = []
    if price := difference.monthly_price:
        lines.append(("Price", _price(price)))
    if difference.nodes.before or difference.nodes.after:
        replaced = sum(each.is_replaced for each in difference.changes.drifted)
        drift = f", with {replaced:,} replaced for drift" if replaced else ""
        lines.append(("Nodes", transition(difference.nodes, number) + drift))
    if difference.has_room and (difference.pending.before or difference.pending.after):
        lines.append(("Pending", transition(difference.pending, number)))
    if difference.requests.differs:
        requests = (f"{name} {amounts(difference.requests, name)}" for name in (CPU, MEMORY))
        lines.append(("Requests", ", ".join(requests)))
    return lines


def basis(difference: Difference) -> str:
    """What was compared."""
    objects = difference.objects
    tally = {"added": objects.added, "changed": objects.changed, "removed": objects.removed}
    done = ", ".join(f"{len(names):,} {verb}" for verb, names in tally.items() if names)
    if not done:
        return (
            "No object differs." if difference.is_empty else "Only what controllers make differs."
        )
    if difference.after_is == "change":
        return f"AFTER was laid over BEFORE as a change. Objects: {done}."
    hint = " If AFTER is only a change, pass --after-is change." * bool(objects.removed)
    return f"AFTER was taken as a whole, in place of BEFORE. Objects: {done}.{hint}"


def _price(price: PriceChange) -> str:
    text = f"{money(price.after)} a month, as before"
    if price.change:
        text = (
            f"{signed(price.change)} a month ({money(price.before)} {ARROW} {money(price.after)})"
        )
    unpriced = price.unpriced_nodes
    if unpriced.before or unpriced.after:
        text += f", not counting nodes of unknown price ({transition(unpriced, number)})"
    return text
