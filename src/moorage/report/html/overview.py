"""What the page says, gathered from a hub and all its members."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from moorage.api.meta.quantity import CPU
from moorage.questions.summary import (
    Bill,
    Cost,
    Preempted,
    Propagation,
    ReservationUse,
    Summary,
    Usage,
    Waiting,
    Workload,
)
from moorage.questions.totals import total_cost, total_usage
from moorage.report.html.quotas import Quotas, list_quotas
from moorage.report.page import Page
from moorage.report.screen import Screen
from moorage.report.sections import fleet, outage, verdict
from moorage.report.sections.pending import by_reason
from moorage.report.sections.reservations import concern

T = TypeVar("T")

Places = dict[str, Summary]  # By member cluster. The hub, or the only cluster, has no name.


class Overview(NamedTuple):
    places: Places
    is_good: bool
    headline: str
    details: list[str]
    nodes: int  # Those in service, which make up the total.
    total: Usage
    cost: Cost | None  # None if no node has a price.
    bills: list[tuple[str, Bill]]
    quotas: list[Quotas]
    replicas: Counter[str]  # By member cluster.
    propagated: list[Propagation]
    # Each of these comes with the name of its place, and those of most concern come first.
    reasons: list[tuple[str, tuple[str, list[Waiting]]]]
    preempted: list[tuple[str, Preempted]]
    reservations: list[tuple[str, ReservationUse]]
    workloads: list[tuple[str, Workload]]


def look_over(summary: Summary) -> Overview:
    places = summary.places
    propagated = summary.fleet.workloads if summary.fleet else []
    replicas: Counter[str] = Counter()
    for workload in propagated:
        replicas.update(workload.clusters)

    def gathered(part: Callable[[Summary], Iterable[T]]) -> list[tuple[str, T]]:
        return [(name, each) for name, place in places.items() for each in part(place)]

    serving = [node for place in places.values() for node in place.nodes if node.is_in_service]
    bills = [(name, b) for name, p in places.items() if (b := p.bill) and (b.nodes or b.given_up)]
    cost = total_cost([node for _, bill in bills for node in bill.nodes])
    return Overview(
        places,
        *_verdict(summary),
        nodes=len(serving),
        total=total_usage(serving),
        cost=cost if cost.nodes > cost.unpriced else None,
        bills=bills,
        quotas=[each for name, place in places.items() for each in list_quotas(name, place)],
        replicas=replicas,
        propagated=sorted(propagated, key=lambda each: (not each.why, -each.assigned)),
        reasons=gathered(lambda place: by_reason(place.waiting).items()),
        preempted=gathered(lambda place: place.preempted),
        reservations=sorted(gathered(lambda p: p.reservations), key=lambda r: concern(r[1])),
        workloads=sorted(
            gathered(lambda place: place.workloads),
            key=lambda each: (-each[1].pending, -each[1].requests.get(CPU, 0)),
        ),
    )


def _verdict(summary: Summary) -> tuple[bool, str, list[str]]:
    """In the terminal's words, so that the two cannot disagree."""
    page = Page(Screen())
    if summary.outage:
        outage.draw_verdict(page, summary.outage)
    if summary.fleet:
        fleet.draw_verdict(page, summary.fleet)
        if summary.waiting:
            page.text("On the hub, work that no policy selects stays pending.")
    else:
        verdict.draw(page, summary)
    first, *details = (line.lstrip("✓✗ ") for line in str(page).splitlines() if line)
    return summary.fits, first, details
