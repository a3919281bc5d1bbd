"""Write the result of `moorage diff`, with the same sections for a terminal and in Markdown.

Text from the input may appear only in an item's `subject` and `why`, and in columns that are not
figures, because Markdown quotes only those. The headline, figures and basis hold none.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

from moorage.api.meta.objects import Note
from moorage.api.meta.quantity import CPU, MEMORY, Resources
from moorage.api.wording import counted, listed, located, money, rounded, some
from moorage.questions.diff.result import (
    Difference,
    Pair,
    PendingChange,
    PlanChanges,
    PriceChange,
    RolloutResult,
    WorkloadChange,
)
from moorage.report.screen import INDENT, Screen, Span, TerminalPage
from moorage.report.sections.work import without_preemption
from moorage.report.table import cell, draw_table

T = TypeVar("T")

ARROW = "→"
_MOST_ROWS = 20
_MOST_MARKDOWN_ROWS = 15
_LONGEST_TEXT = 400
# With every section full, a comment stays under GitHub's 65,536 characters.
_SECTION_CHARACTERS = 4500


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
    columns: Sequence[str]  # A title that starts with > heads a column of figures.
    rows: Sequence[Sequence[str]]


def sections(difference: Difference) -> list[ItemList | Table]:
    changes = difference.changes
    removed = [ListItem(name, "") for name in difference.objects.removed]
    rollouts = list(map(_rollout, changes.rollouts))
    rollouts.sort(key=lambda item: (not item.is_bad, not item.why))
    all_sections = (
        ItemList("Newly pending", _work_items(changes.newly_pending, is_bad=True)),
        ItemList("Newly placed", _work_items(changes.newly_placed, is_bad=False)),
        _preempted(changes),
        ItemList("Rollouts", rollouts),
        _nodes(difference),
        _drifted("Nodes replaced for drift", changes, is_replaced=True),
        _drifted("Drifted nodes that cannot go", changes, is_replaced=False),
        _workloads(difference),
        _reservations(changes),
        _loans(changes),
        _replicas(changes),
        ItemList("Removed from the input", removed),
    )
    return [section for section in all_sections if section.rows]


def transition(pair: Pair[T], show: Callable[[T], str]) -> str:
    """Write a pair as `before → after`, or as one value if the two are equal."""
    before, after = show(pair.before), show(pair.after)
    return f"{before or 'none'} {ARROW} {after or 'none'}" if pair.differs else after or "-"


def amounts(pair: Pair[Resources], resource: str) -> str:
    of_one = Pair(pair.before.get(resource, 0), pair.after.get(resource, 0))
    return transition(of_one, lambda amount: rounded(resource, amount))


def number(count: int) -> str:
    return f"{count:,}"


def signed(amount: float) -> str:
    return f"{'+' * (amount > 0)}{money(amount)}"


def _work_items(changes: list[PendingChange], *, is_bad: bool) -> list[ListItem]:
    """List the changes with the largest first. Only the bad ones give their reason."""
    items = []
    for change in sorted(changes, key=lambda change: -change.count):
        is_single = change.unit in ("reservation", "binding") or change.subject.startswith("Pod/")
        text = "" if is_single else f"({counted(change.count, change.unit)})"
        why = without_preemption(change.why) if is_bad else ""
        items.append(ListItem(located(change.subject, change.cluster), text, why, is_bad))
    return items


def _rollout(rollout: RolloutResult) -> ListItem:
    surge = f"its surge of {counted(rollout.max_surge, 'pod')}"
    if rollout.outcome == "no surge":
        text = f"replaces {counted(rollout.replicas, 'pod')}, with no surge"
    elif rollout.outcome == "stalls":
        text = f"stalls with {rollout.updated:,} of {counted(rollout.replicas, 'pod')} updated"
    elif rollout.outcome == "waits":
        text = f"finishes, but {surge} does not fit: new pods wait for old ones to go"
    else:
        text = f"has room for {surge}" if rollout.max_surge else "finishes, with no surge"
        if rollout.new_nodes:
            text += f", on {counted(rollout.new_nodes, 'node')} launched for it"
    if rollout.preempted:
        text += f", and preempts {counted(rollout.preempted, 'pod')}"
    if rollout.outcome in ("fits", "waits") and rollout.updated < rollout.replicas:
        text += f" (tried for the first {counted(rollout.updated, 'pod')})"
    subject, why = located(rollout.subject, rollout.cluster), without_preemption(rollout.why)
    return ListItem(subject, f"{text}.", why, is_bad=rollout.outcome == "stalls")


def _preempted(changes: PlanChanges) -> Table:
    rows = [
        (located(victims.subject, victims.cluster), number(victims.count), victims.by)
        for victims in sorted(changes.preempted, key=lambda victims: -victims.count)
    ]
    return Table("Newly preempted", ("Workload", ">Pods", "By"), rows)


def _nodes(difference: Difference) -> Table:
    columns = ("Group", ">Nodes", ">A month")[: 3 if difference.monthly_price else 2]
    rows = []
    for change in sorted(difference.changes.nodes, key=lambda row: -abs(row.monthly_change or 0)):
        price = "unknown" if change.monthly_change is None else signed(change.monthly_change)
        row = located(change.group, change.cluster), transition(change.nodes, number), price
        rows.append(row[: len(columns)])
    return Table("Nodes", columns, rows)


def _drifted(title: str, changes: PlanChanges, *, is_replaced: bool) -> Table:
    groups: dict[str, list[str]] = {}
    for node in (node for node in changes.drifted if node.is_replaced == is_replaced):
        name = node.subject.removeprefix("Node/")
        groups.setdefault(located(node.group, node.cluster), []).append(name)
    rows = [(group, number(len(names)), some(names)) for group, names in sorted(groups.items())]
    return Table(title, ("Group", ">Nodes", "Names"), rows)


def _workloads(difference: Difference) -> Table:
    def cpu_change(change: WorkloadChange) -> int:
        return abs(change.requests.after.get(CPU, 0) - change.requests.before.get(CPU, 0))

    rows = []
    for change in sorted(difference.changes.workloads, key=cpu_change, reverse=True):
        placed, pending = change.placed, change.pending
        pods = Pair(placed.before + pending.before, placed.after + pending.after)
        row = [located(change.subject, change.cluster), transition(pods, number)]
        row += [transition(placed, number)] if difference.has_room else []
        rows.append(row + [amounts(change.requests, resource) for resource in (CPU, MEMORY)])
    counted_columns = (">Pods", ">Placed") if difference.has_room else (">Pods",)
    return Table("Workloads", ("Workload", *counted_columns, ">CPU", ">Memory"), rows)


def _reservations(changes: PlanChanges) -> Table:
    rows = [
        (
            located(change.subject.removeprefix("Reservation/"), change.cluster),
            transition(change.phase, str),
            *(transition(pair, listed) for pair in (change.held, change.idle)),
        )
        for change in changes.reservations
    ]
    return Table("Reservations", ("Reservation", "Phase", "Held", "Idle"), rows)


def _loans(changes: PlanChanges) -> Table:
    rows = [
        (
            located(change.subject.removeprefix("NodePool/"), change.cluster),
            transition(change.cohort, str),
            *(transition(pair, listed) for pair in (change.quota, change.borrowed, change.lent)),
        )
        for change in changes.loans
    ]
    return Table("Quota and loans", ("Pool", "Cohort", "Quota", "Borrowed", "Lent"), rows)


def _replicas(changes: PlanChanges) -> Table:
    def share(replicas: int | None) -> str:
        return "" if replicas is None else number(replicas) if replicas else "copy"

    rows = [(row.subject, row.cluster, transition(row.replicas, share)) for row in changes.replicas]
    return Table("Replicas by cluster", ("Workload", "Cluster", ">Replicas"), rows)


def _summary_line(difference: Difference) -> str:
    if difference.is_empty:
        return "Nothing changes."
    if not difference.has_room:
        return "There are no nodes in the input, so only requests are compared. --base adds some."
    pending: Counter[str] = Counter()
    for change in difference.changes.newly_pending:
        pending[change.unit] += change.count
    harms = []
    if pending:
        what = some([counted(count, unit) for unit, count in pending.items()], most=len(pending))
        harms.append(f"{what} {'is' if pending.total() == 1 else 'are'} newly pending")
    if stalled := sum(rollout.outcome == "stalls" for rollout in difference.changes.rollouts):
        harms.append(f"{counted(stalled, 'rollout')} {'stalls' if stalled == 1 else 'stall'}")
    if harms:
        return f"{', and '.join(harms)}."
    return "Nothing is newly pending." if difference.pending.after else "The change fits."


def figures(difference: Difference) -> list[tuple[str, str]]:
    """Return the label and text of each total that is shown under the headline."""
    if difference.is_empty:
        return []
    lines = []
    if price := difference.monthly_price:
        lines.append(("Price", _price(price)))
    if difference.nodes.before or difference.nodes.after:
        replaced = sum(node.is_replaced for node in difference.changes.drifted)
        drift = f", with {replaced:,} replaced for drift" if replaced else ""
        lines.append(("Nodes", transition(difference.nodes, number) + drift))
    if difference.has_room and (difference.pending.before or difference.pending.after):
        lines.append(("Pending", transition(difference.pending, number)))
    if difference.requests.differs:
        requests = (f"{name} {amounts(difference.requests, name)}" for name in (CPU, MEMORY))
        lines.append(("Requests", ", ".join(requests)))
    return lines


def basis(difference: Difference) -> str:
    """Say how AFTER was interpreted, and how many objects differ."""
    objects = difference.objects
    tally = {"added": objects.added, "changed": objects.changed, "removed": objects.removed}
    done = ", ".join(f"{len(names):,} {verb}" for verb, names in tally.items() if names)
    if not done:
        if difference.is_empty:
            return "No object differs."
        return "Only what controllers make differs."
    if difference.after_is == "change":
        return f"AFTER was laid over BEFORE as a change. Objects: {done}."
    hint = " If AFTER is only a change, pass --after-is change." * bool(objects.removed)
    return f"AFTER was taken as a whole, in place of BEFORE. Objects: {done}.{hint}"


def _price(price: PriceChange) -> str:
    text = f"{money(price.after)} a month, as before"
    if price.change:
        totals = f"{money(price.before)} {ARROW} {money(price.after)}"
        text = f"{signed(price.change)} a month ({totals})"
    unpriced = price.unpriced_nodes
    if unpriced.before or unpriced.after:
        text += f", not counting nodes of unknown price ({transition(unpriced, number)})"
    return text


def draw_difference(difference: Difference, screen: Screen) -> str:
    page, arrow = TerminalPage(screen), ARROW if screen.can_show(ARROW) else "->"
    page.headline(_summary_line(difference), good=difference.fits)
    for label, text in figures(difference):
        page.text(text.replace(ARROW, arrow), lead=Span(f"{label}:", "faint"))
    for section in sections(difference):
        page.heading(section.title)
        if isinstance(section, Table):
            rows = [[cell(text.replace(ARROW, arrow)) for text in row] for row in section.rows]
            draw_table(page, [title.upper() for title in section.columns], rows[:_MOST_ROWS])
        else:
            _draw_items(page, section)
        if (others := len(section.rows) - _MOST_ROWS) > 0:
            page.text(f"Not shown: {others:,} more. -o json has them all.", "faint")
    page.gap()
    page.text(basis(difference), "faint", indent=0)
    return str(page)


def _draw_items(page: TerminalPage, items: ItemList) -> None:
    for item in items.rows[:_MOST_ROWS]:
        page.text(item.text, lead=Span(item.subject, "bad" if item.is_bad else ""))
        if item.why:
            page.text(item.why, indent=2 * INDENT)


def write_markdown(difference: Difference, notes: Sequence[Note]) -> str:
    """Write a comment for a pull request, with the text from the input in code spans.

    Backslashes would stop markup too, but only in a code span does GitHub leave @mentions,
    #references, links and :emoji: alone.
    """
    blocks = [f"### {'✅' if difference.fits else '❌'} {_summary_line(difference)}"]
    totals = (f"- **{label}:** {_plain(text)}" for label, text in figures(difference))
    blocks.append("\n".join(totals))
    warnings = [ListItem(note.text, "") for note in notes if note.level == "warning"]
    for section in (*sections(difference), ItemList("New warnings", warnings)):
        blocks += _section(section) if section.rows else ()
    blocks.append(f"<sub>{basis(difference)}</sub>")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _section(section: ItemList | Table) -> Iterator[str]:
    if isinstance(section, Table):
        are_figures = [title.startswith(">") for title in section.columns]
        head = [_row(title.lstrip(">") for title in section.columns)]
        head.append(_row("--:" if is_figure else "---" for is_figure in are_figures))
        rows = [_row(map(_cell, row, are_figures)) for row in section.rows[:_MOST_MARKDOWN_ROWS]]
    else:
        head, rows = [], list(map(_item, section.rows[:_MOST_MARKDOWN_ROWS]))
    shown = sum(length <= _SECTION_CHARACTERS for length in accumulate(map(len, rows)))
    yield f"#### {section.title}"
    yield "\n".join(head + rows[:shown])
    if others := len(section.rows) - shown:
        yield f"Not shown: {others:,} more."


def _item(item: ListItem) -> str:
    line = f"- {_quoted(item.subject)} {item.text}".rstrip()
    return f"{line}\n  - {_quoted(item.why)}" if item.why else line


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(text: str, is_figure: bool) -> str:
    # Markdown splits a row at each | before it looks for code spans, so those are escaped too.
    return _plain(text) if is_figure or text == "-" else _quoted(text).replace("|", r"\|")


def _plain(text: str) -> str:
    """Escape dollar signs, since GitHub reads the text between two of them as a formula."""
    return text.replace("$", r"\$")


def _quoted(text: str) -> str:
    text = Screen().safe(text)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT // 2]}...{text[-_LONGEST_TEXT // 2 :]}"
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * ("`" in text or not text)
    return f"{fence}{padding}{text}{padding}{fence}"
