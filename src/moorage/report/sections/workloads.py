"""Draw the table of workloads, with their requests and the nodes that they are on."""

from moorage.api.meta.quantity import CPU, MEMORY
from moorage.api.wording import counted, rounded
from moorage.questions.plan.result import Summary, WorkloadUse
from moorage.report.screen import TerminalPage
from moorage.report.table import Cell, TableColumn, cell, draw_table, resource_title

_ALL_UP_TO = 60
_ELSE_FIRST = 15
_MOST_NODE_NAMES = 3


def draw(page: TerminalPage, summary: Summary) -> None:
    workloads = summary.workloads
    if not workloads:
        return
    shown, others = _pick(workloads)
    devices = sorted({name for workload in shown for name in workload.requests if "/" in name})
    resources = (CPU, MEMORY, *devices[:2])
    columns = [
        TableColumn("WORKLOAD"),
        TableColumn("PLACED" if summary.nodes else "PODS", right=True),
    ]
    columns += [TableColumn(resource_title(name, resources), right=True) for name in resources]
    rows = []
    for workload in shown:
        row = [cell(str(workload.subject)), _placed(workload) if summary.nodes else _pods(workload)]
        row += [_amount(workload, name) for name in resources]
        rows.append([*row, _where(workload)] if summary.nodes else row)
    page.gap()
    draw_table(page, [*columns, TableColumn("ON")] if summary.nodes else columns, rows)
    if others:
        pods = counted(sum(workload.placed + workload.pending for workload in others), "pod")
        pending = sum(workload.pending for workload in others) if summary.nodes else 0
        of_which = f" ({pending:,} pending)" if pending else ""
        page.text(
            f"Not shown: {counted(len(others), 'more workload')} with {pods}{of_which}. "
            "-o yaml has them all.",
            "faint",
        )


def _pick(workloads: list[WorkloadUse]) -> tuple[list[WorkloadUse], list[WorkloadUse]]:
    """Split workloads into shown and hidden. Pending, newly placed and large ones show first."""
    if len(workloads) <= _ALL_UP_TO:
        return sorted(
            workloads, key=lambda workload: (workload.subject.namespace, workload.subject.name)
        ), []
    ranked = sorted(
        workloads,
        key=lambda workload: (
            -workload.pending,
            not workload.is_changed,
            -workload.requests.get(CPU, 0),
        ),
    )
    return ranked[:_ELSE_FIRST], ranked[_ELSE_FIRST:]


def _pods(workload: WorkloadUse) -> Cell:
    return cell(f"{workload.placed + workload.pending:,}")


def _placed(workload: WorkloadUse) -> Cell:
    text = f"{workload.placed:,}/{workload.placed + workload.pending:,}"
    return cell(text, style="bad" if workload.pending else "")


def _amount(workload: WorkloadUse, resource: str) -> Cell:
    amount = workload.requests.get(resource)
    return cell(rounded(resource, amount)) if amount else cell("-", style="faint")


def _where(workload: WorkloadUse) -> Cell:
    nodes = workload.nodes
    if not nodes:
        return cell("-", style="faint")
    count = counted(len(nodes), "node")
    if len(nodes) > _MOST_NODE_NAMES:
        return cell(count)
    names = ", ".join(
        name if len(nodes) == 1 or nodes[name] == 1 else f"{name} ({nodes[name]})"
        for name in sorted(nodes)
    )
    return cell(
        names, names if len(nodes) < 3 else count, names if len(nodes) < 2 else count, count
    )
