"""Warn of nodes that make a plan misleading."""

from collections import Counter
from collections.abc import Iterator

from moorage.api.core.node import NOT_READY, UNREACHABLE, Node
from moorage.api.core.workloads import DaemonSet
from moorage.api.meta.quantity import PODS
from moorage.api.wording import counted, some
from moorage.questions.plan.result import Summary
from moorage.questions.warnings.findings import Finding
from moorage.simulation import Cluster


def check_nodes(cluster: Cluster, summary: Summary) -> Iterator[Finding]:
    if not summary.nodes:
        text = "with no nodes it has no pods, so the totals leave it out."
        yield from (Finding(str(daemon), text, "skipped") for daemon in cluster.objects(DaemonSet))
    for node in cluster.objects(Node):
        if node.not_ready and not any(
            taint.key in (NOT_READY, UNREACHABLE) and taint.is_hard for taint in node.taints
        ):
            yield Finding(
                str(node),
                f"not Ready, but only a taint or a cordon keeps pods off. Add the taint "
                f"{NOT_READY}:NoSchedule, as a cluster would.",
            )
        if PODS not in node.allocatable:
            yield Finding(
                str(node), 'status.allocatable lists no pods, so none fits. Add pods: "110".'
            )
    yield from _overcommitted(summary)
    yield from _on_absent_nodes(summary)


def _overcommitted(summary: Summary) -> Iterator[Finding]:
    for node in summary.nodes:
        usage = node.usage
        allocatable = usage.allocatable
        short = [name for name, used in usage.requested.items() if used > allocatable.get(name, 0)]
        if short:
            yield Finding(
                f"Node/{node.name}",
                f"overcommitted. The pods that came bound to it need more {some(short)} than "
                "is allocatable.",
            )


def _on_absent_nodes(summary: Summary) -> Iterator[Finding]:
    present = {node.name for node in summary.nodes}
    absent: Counter[str] = Counter()
    for workload in summary.workloads:
        for name in workload.nodes.keys() - present:
            absent[name] += workload.nodes[name]
    if absent and present:
        pods = counted(absent.total(), "pod")
        yield Finding(
            some([f"Node/{name}" for name in sorted(absent)], most=2),
            f"not in the input, yet named by the spec.nodeName of {pods}. Such pods stay as they "
            "are, count as placed and take no room.",
        )
