"""Draw how many more replicas fit, where they go, and what stops the next."""

from moorage.api.wording import counted, money
from moorage.questions.answers import ClusterShare, FitLimit, FitResult
from moorage.questions.plan.result import Cost
from moorage.report.answers.refusals import amounts, draw_clusters, draw_refusal
from moorage.report.prices import priced, rate
from moorage.report.screen import Screen, Span, TerminalPage
from moorage.report.sections.verdict import headline
from moorage.report.table import Cell, cell, draw_table

_MOST_CLUSTERS = 20


def draw_fit(room: FitResult, screen: Screen) -> str:
    page = TerminalPage(screen)
    headline(page, _verdict(room), good=room.replicas != 0)
    shares = sorted(
        (share for share in room.shares if share.replicas), key=lambda share: -share.replicas
    )
    if any(share.cluster and not room.subject.startswith(f"{share.cluster}:") for share in shares):
        _draw_fleet(page, shares, is_sample=room.unlimited)
    elif shares:
        _draw_cluster(page, shares[0], is_sample=room.unlimited)
    if room.stop:
        _draw_limit(page, room.stop)
    return str(page)


def _verdict(room: FitResult) -> str:
    if room.replicas is None:
        return f"There is no limit to {room.subject}: a pool buys nodes without end."
    if not room.replicas:
        return f"No more of {room.subject} fit."
    verb = "fits" if room.replicas == 1 else "fit"
    return f"{'At least ' * room.at_least}{room.replicas:,} more of {room.subject} {verb}."


def _draw_cluster(page: TerminalPage, share: ClusterShare, *, is_sample: bool) -> None:
    cost = share.price.cost
    parts = [
        (share.on_present_nodes, "on present nodes"),
        (share.in_reservations, "in reservations"),
    ]
    if share.on_new_nodes and not is_sample:
        parts.append((share.on_new_nodes, f"on {counted(cost.nodes, 'new node')}, at {rate(cost)}"))
    digits = max(len(f"{count:,}") for count, _ in parts)
    for count, where in parts:
        if count:
            page.text(where, indent=2 + digits - len(f"{count:,}"), lead=Span(f"{count:,}"))
    if is_sample and share.on_new_nodes:
        page.text(f"Any number on new nodes{_price_per_replica(cost, share.on_new_nodes)}.")


def _price_per_replica(cost: Cost, replicas: int) -> str:
    if cost.unpriced:
        return ""
    return f", at about {money(cost.monthly / replicas)} a month for each"


def _draw_fleet(page: TerminalPage, shares: list[ClusterShare], *, is_sample: bool) -> None:
    columns = ["CLUSTER", ">MORE", ">ON PRESENT NODES", ">IN RESERVATIONS", ">ON NEW NODES"]
    columns += [">PER HOUR", ""]
    if is_sample:
        page.text("The first of them would go to:")
    page.gap()
    draw_table(page, columns, list(map(_row, shares[:_MOST_CLUSTERS])))
    if others := shares[_MOST_CLUSTERS:]:
        page.text(f"Not shown: {counted(len(others), 'more cluster')}.", "faint")


def _row(share: ClusterShare) -> list[Cell]:
    counts = (share.replicas, share.on_present_nodes, share.in_reservations, share.on_new_nodes)
    return [
        cell(share.cluster),
        *(cell(f"{count:,}") if count else cell("-", style="faint") for count in counts),
        cell(priced(share.price.cost)) if share.price.nodes else cell("-", style="faint"),
        cell("estimated" * share.is_estimated, style="faint"),
    ]


def _draw_limit(page: TerminalPage, stop: FitLimit) -> None:
    if stop.message or stop.clusters:
        page.heading("What stops the next")
        page.text(stop.message)
        draw_clusters(page, stop.clusters)
    for refusal in stop.refusals:
        where = f" in Cluster/{refusal.cluster}" if refusal.cluster else ""
        page.heading(f"What stops the next{where} ({amounts(refusal.requests) or 'no requests'})")
        draw_refusal(page, refusal)
