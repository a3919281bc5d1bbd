"""Draw the work that is pending, with its reasons, and the pods that were preempted."""

import re

from moorage.api.wording import counted, listed, some
from moorage.questions.plan.result import Summary, Waiting
from moorage.report.screen import INDENT, Span, TerminalPage

_MOST_REASONS = 10
_MOST_PER_REASON = 4
# This matches the long part of a scheduler message that says why preemption did not help.
_TAIL = re.compile(r" (?:no new claims to deallocate, )?preemption: .*?(?= launch: |$)", re.DOTALL)
_BEFORE_CAUSE = re.compile(
    r"(?:(?<=available:)|(?<=,)) (?=\d+ )| (?=launch: )|(?<=;) (?=NodePool/)"
)


def draw(page: TerminalPage, summary: Summary) -> None:
    if not (summary.waiting and summary.has_nodes_or_pools):
        return
    grouped = by_reason(summary.waiting)
    reasons = list(grouped)
    page.heading("Pending")
    for reason in reasons[:_MOST_REASONS]:
        alike = grouped[reason]
        for waiting in alike[:_MOST_PER_REASON]:
            page.text(describe_requests(waiting), "faint", lead=Span(str(waiting.subject), "bad"))
        if others := alike[_MOST_PER_REASON:]:
            page.text(f"and {_tally(others)} more", "faint")
        _draw_reason(page, reason)
    if others := [work for reason in reasons[_MOST_REASONS:] for work in grouped[reason]]:
        more = counted(len(reasons) - _MOST_REASONS, "other reason")
        page.text(f"Not shown: {_tally(others)} with {more}. -o yaml has them all.", "faint")


def by_reason(waiting: list[Waiting]) -> dict[str, list[Waiting]]:
    """Group pending work by its message, with the commonest message first."""
    grouped: dict[str, list[Waiting]] = {}
    for work in sorted(waiting, key=lambda work: -work.count):
        grouped.setdefault(without_preemption(work.message), []).append(work)
    return dict(sorted(grouped.items(), key=lambda group: -sum(work.count for work in group[1])))


def without_preemption(message: str) -> str:
    return _TAIL.sub("", message)


def causes(reason: str) -> list[str]:
    """Split a scheduler message into its opening words and each of its causes."""
    return _BEFORE_CAUSE.split(reason)


def _draw_reason(page: TerminalPage, reason: str) -> None:
    """Draw a reason on one line if it is short, and otherwise with a line for each cause."""
    is_short = len(reason) + 2 * INDENT <= page.screen.width and " launch: " not in reason
    first, *others = [reason] if is_short else causes(reason)
    page.text(first, indent=2 * INDENT)
    for cause in others:
        page.text(cause, indent=3 * INDENT)


def describe_requests(waiting: Waiting) -> str:
    requests = listed(waiting.requests) or "no requests"
    if waiting.subject.kind in ("Pod", "Reservation"):
        return f"({requests})"
    return f"({counted(waiting.count, 'pod')}{', each' * (waiting.count > 1)} with {requests})"


def _tally(waiting: list[Waiting]) -> str:
    reservations = sum(work.subject.kind == "Reservation" for work in waiting)
    counts = {
        "pod": sum(work.count for work in waiting) - reservations,
        "reservation": reservations,
    }
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)


_MOST_PREEMPTED = 10


def draw_preempted(page: TerminalPage, summary: Summary) -> None:
    if not summary.preempted:
        return
    page.heading("Preempted")
    ranked = sorted(summary.preempted, key=lambda victims: -victims.count)
    for victims in ranked[:_MOST_PREEMPTED]:
        lost = (
            "gives way"
            if victims.subject.kind == "Pod"
            else f"loses {counted(victims.count, 'pod')}"
        )
        text = f"{lost} to {victims.by} on {some(victims.nodes)}"
        page.text(text, lead=Span(str(victims.subject), "doubt"))
    if others := ranked[_MOST_PREEMPTED:]:
        pods = counted(sum(victims.count for victims in others), "more pod")
        page.text(f"Not shown: {pods}.", "faint")
