"""Draw what each reservation holds, which pods use it, and how much of it is idle."""

from collections import Counter

from moorage.api.koordinator.reservation import ADOPTS, AVAILABLE, FAILED, PENDING
from moorage.api.meta.quantity import CPU, Resources
from moorage.api.wording import counted, listed, some
from moorage.questions.plan.result import ReservationUse, Summary, add_up
from moorage.report.screen import INDENT, Span, Style, TerminalPage

_MOST = 10
_STYLES: dict[str, Style] = {AVAILABLE: "reserved", PENDING: "bad", FAILED: "doubt"}


def draw(page: TerminalPage, summary: Summary) -> None:
    reservations = summary.reservations
    if not reservations:
        return
    page.heading("Reservations")
    if len(reservations) > _MOST:
        reservations = sorted(reservations, key=urgency)
    for use in reservations[:_MOST]:
        _draw_one(page, use)
    if others := reservations[_MOST:]:
        phases = Counter(use.phase for use in others)
        tally = some([f"{count:,} {phase}" for phase, count in phases.items()], most=4)
        adopted = sum(len(use.adopted) for use in others)
        owners = counted(sum(len(use.owners) for use in others), "owner")
        idle = _amounts(add_up(use.idle for use in others))
        text = f"Not shown: {tally}, with {owners} ({adopted:,} adopted) and {idle} idle."
        page.text(f"{text} -o yaml has them all.", "faint")
    if wasteful := [use for use in reservations if use.could_adopt]:
        _draw_advice(page, wasteful)


def urgency(reservation: ReservationUse) -> tuple[bool, bool, int]:
    """Return a sort key: pending first, then those that could adopt, then the most idle CPU."""
    return reservation.phase != PENDING, not reservation.could_adopt, -reservation.idle.get(CPU, 0)


def _draw_one(page: TerminalPage, reservation: ReservationUse) -> None:
    state = reservation.phase + (f" on {reservation.node}" if reservation.node else "")
    style = _STYLES.get(reservation.phase, "faint")
    if reservation.phase != AVAILABLE:
        state += ", holds nothing"
    page.text(state, style, lead=Span(reservation.name, "strong"))

    def detail(label: str, text: str) -> None:
        page.text(text, indent=2 * INDENT, lead=Span(f"{label:7}", "faint"))

    if reservation.phase == AVAILABLE:
        detail("held", _amounts(reservation.held))
        detail("used", _amounts(reservation.used))
        detail("idle", _amounts(reservation.idle))
    for label, pods in (("owners", reservation.owners), ("adopted", reservation.adopted)):
        if pods:
            detail(label, some([f"{pod.namespace}/{pod.name}" for pod in pods]))


def _amounts(resources: Resources) -> str:
    return listed(resources) or "nothing"


def _draw_advice(page: TerminalPage, wasteful: list[ReservationUse]) -> None:
    first = wasteful[0]
    if len(wasteful) == 1:
        text = f"{first.name} has idle room while its owner {first.could_adopt} runs unreserved."
    else:
        text = (
            f"{some([use.name for use in wasteful])} have idle room while owners such as "
            f"{first.could_adopt} run unreserved."
        )
    page.gap()
    page.text(
        f"{text} This annotation lets a reservation adopt its owners:", lead=Span("Tip:", "doubt")
    )
    page.line([Span(" " * 2 * INDENT), Span(f'{ADOPTS}: "true"', "strong")])
