"""Draw a fleet's plan: each workload's replicas by cluster, and the state of each cluster."""

from collections.abc import Mapping

from moorage.api.karmada.policies import INCREMENTAL
from moorage.api.wording import counted, some
from moorage.questions.plan.result import FleetSummary, MemberUse, Propagation
from moorage.report.screen import INDENT, Span, TerminalPage
from moorage.report.sections.verdict import headline
from moorage.report.table import Cell, TableColumn, cell, draw_table

_MOST_ROWS = 30
_MOST_REASONS = 10
_MOST_CLUSTER_COLUMNS = 6


def draw(page: TerminalPage, fleet: FleetSummary) -> None:
    draw_verdict(page, fleet)
    _draw_pending(page, [workload for workload in fleet.workloads if workload.why])
    if fleet.workloads:
        _draw_workloads(page, fleet)
    if fleet.members:
        _draw_members(page, fleet)


def draw_verdict(page: TerminalPage, fleet: FleetSummary) -> None:
    assigned = sum(workload.assigned for workload in fleet.workloads)
    pending = sum(workload.pending for workload in fleet.workloads)
    clusters = counted(len(fleet.members), "cluster")
    if pending:
        verb = "stays" if pending == 1 else "stay"
        text = (
            f"{pending:,} of {counted(assigned + pending, 'replica')} {verb} pending on {clusters}."
        )
    elif refused := sum(bool(workload.why) for workload in fleet.workloads):
        text = f"{counted(refused, 'workload')} cannot be scheduled on {clusters}."
    elif short := [member.name for member in fleet.members if member.plan and not member.plan.fits]:
        text = f"Every replica has a cluster, but work stays pending in {some(short)}."
    else:
        text = f"The fleet holds everything: {counted(assigned, 'replica')} on {clusters}."
    headline(page, text, good=fleet.fits)


def _draw_pending(page: TerminalPage, waiting: list[Propagation]) -> None:
    if not waiting:
        return
    page.heading("Pending")
    for workload in sorted(waiting, key=lambda workload: -workload.pending)[:_MOST_REASONS]:
        count = f"({counted(workload.pending, 'replica')})" if workload.pending else ""
        page.text(count, "faint", lead=Span(str(workload.subject), "bad"))
        page.text(workload.why, indent=2 * INDENT)
        if workload.would_add:
            page.text(
                f"{workload.would_add:,} of them would fit. To deliver those now and the rest as "
                f"room appears, annotate {workload.policy or 'its policy'} with "
                f'{INCREMENTAL}: "true".',
                indent=2 * INDENT,
            )
    if len(waiting) > _MOST_REASONS:
        _not_shown(page, len(waiting) - _MOST_REASONS, "more workload")


def _draw_workloads(page: TerminalPage, fleet: FleetSummary) -> None:
    shown = sorted(
        fleet.workloads, key=lambda workload: (not workload.why, workload.subject[::-1])
    )[:_MOST_ROWS]
    names = [member.name for member in fleet.members]
    is_grid = len(names) <= _MOST_CLUSTER_COLUMNS
    columns = [TableColumn("WORKLOAD")]
    columns += (TableColumn(title, right=True) for title in ("WANTED", "ASSIGNED", "PENDING"))
    columns += (TableColumn(name, right=True) for name in names) if is_grid else [TableColumn("ON")]
    rows = []
    for workload in shown:
        wanted = (
            "-"
            if workload.wanted is None
            else f"{workload.wanted:,}{' each' * workload.is_duplicated}"
        )
        row = [cell(str(workload.subject)), cell(wanted), _count(workload.assigned)]
        row.append(cell(f"{workload.pending:,}", style="bad") if workload.pending else _count(0))
        row += (
            (_share(workload, name) for name in names) if is_grid else [_where(workload.clusters)]
        )
        rows.append(row)
    page.gap()
    draw_table(page, columns, rows)
    if len(fleet.workloads) > len(shown):
        _not_shown(page, len(fleet.workloads) - len(shown), "more workload")


def _draw_members(page: TerminalPage, fleet: FleetSummary) -> None:
    shown = sorted(fleet.members, key=lambda member: not member.states)[:_MOST_ROWS]
    shares = [workload.clusters for workload in fleet.workloads]
    replicas = {name: sum([share.get(name, 0) for share in shares]) for name, _, _ in shown}
    columns = [
        TableColumn("CLUSTER"),
        TableColumn("REPLICAS", right=True),
        TableColumn("ROOM"),
        TableColumn("STATE"),
    ]
    rows = [
        [cell(member.name), _count(replicas[member.name]), cell(_basis(member)), _state(member)]
        for member in shown
    ]
    page.gap()
    draw_table(page, columns, rows)
    if len(fleet.members) > len(shown):
        _not_shown(page, len(fleet.members) - len(shown), "more cluster")


def _not_shown(page: TerminalPage, count: int, noun: str) -> None:
    page.text(f"Not shown: {counted(count, noun)}. -o yaml has them all.", "faint")


def _count(count: int) -> Cell:
    return cell(f"{count:,}") if count else cell("-", style="faint")


def _share(workload: Propagation, cluster: str) -> Cell:
    if cluster in workload.leaving:
        return cell("leaving", style="bad")
    if workload.wanted is None and cluster in workload.clusters:
        return cell("copy")
    return _count(workload.clusters.get(cluster, 0))


def _where(clusters: Mapping[str, int]) -> Cell:
    count = counted(len(clusters), "cluster")
    if not 0 < len(clusters) <= 3:
        return cell(count)
    return cell(", ".join(f"{name} ({n:,})" if n else name for name, n in clusters.items()), count)


def _basis(member: MemberUse) -> str:
    return "exact" if member.plan else "estimated"


def _state(member: MemberUse) -> Cell:
    if not member.states:
        return cell("ready")
    return cell(", ".join(member.states), some(member.states, most=1), style="bad")
