"""What waits, and why."""

import re

from moorage.questions.summary import Summary, Waiting
from moorage.questions.wording import counted, listed
from moorage.report.page import INDENT, Page
from moorage.report.screen import Span

_MOST_REASONS = 10
_MOST_PER_REASON = 4
# kube-scheduler's messages go on to say that preemption did not help, at more length than the cause.
_TAIL = re.compile(r" (?:no new claims to deallocate, )?preemption: .*", re.DOTALL)


def draw(page: Page, summary: Summary) -> None:
    if not (summary.waiting and summary.nodes):
        return
    by_reason: dict[str, list[Waiting]] = {}
    for waiting in sorted(summary.waiting, key=lambda each: -each.count):
        by_reason.setdefault(_TAIL.sub("", waiting.message), []).append(waiting)
    reasons = sorted(by_reason, key=lambda reason: -sum(each.count for each in by_reason[reason]))
    page.heading("Pending")
    for reason in reasons[:_MOST_REASONS]:
        alike = by_reason[reason]
        for waiting in alike[:_MOST_PER_REASON]:
            page.text(_asks(waiting), "faint", lead=Span(str(waiting.subject), "bad"))
        if others := alike[_MOST_PER_REASON:]:
            page.text(f"and {_tally(others)} more", "faint")
        page.text(reason, indent=2 * INDENT)
    if others := [each for reason in reasons[_MOST_REASONS:] for each in by_reason[reason]]:
        more = counted(len(reasons) - _MOST_REASONS, "other reason")
        page.text(f"Not shown: {_tally(others)} with {more}. -o yaml has them all.", "faint")


def _asks(waiting: Waiting) -> str:
    requests = listed(waiting.requests) or "no requests"
    if waiting.subject.kind in ("Pod", "Reservation"):
        return f"({requests})"
    return f"({counted(waiting.count, 'pod')}{', each' * (waiting.count > 1)} with {requests})"


def _tally(waiting: list[Waiting]) -> str:
    reservations = sum(each.subject.kind == "Reservation" for each in waiting)
    counts = {
        "pod": sum(each.count for each in waiting) - reservations,
        "reservation": reservations,
    }
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)
