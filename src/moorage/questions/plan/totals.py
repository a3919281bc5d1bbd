"""Add up a plan, over all its clusters. Every report takes its totals from here.

Each piece of work is counted once. In a fleet, a pod that waits for a node in a member is one of
the replicas that stay pending, and is not counted again as a pod.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from moorage.api.koordinator.reservation import AVAILABLE, PENDING
from moorage.api.meta.quantity import PODS
from moorage.api.wording import located
from moorage.questions.plan.bill import Cost, total_of_bills
from moorage.questions.plan.result import Propagation, Subject, Summary, Usage, total_usage


class Tally(NamedTuple):
    placed: int = 0
    pending: int = 0

    @property
    def total(self) -> int:
        return self.placed + self.pending


class Totals(Struct, frozen=True, kw_only=True):
    replicas: Tally  # A duplicated workload has its replicas in each of its clusters.
    pods: Tally  # These stand for no replica, not even one that is leaving their cluster.
    reservations: Tally  # Those that have ended are left out.
    assigned: Mapping[str, int]  # The replicas of each member that has any.
    without_node: Mapping[tuple[str, Subject], int]  # Of those, so many wait for a node there.
    running: int  # All pods on nodes in service, whether they stand for replicas or not.
    draining: int  # All pods that are still on drained nodes.
    nodes: int  # This counts the nodes in service, which are those that `usage` sums.
    usage: Usage
    cost: Cost  # The bill after the plan, for all nodes, in service or not.

    @property
    def without_cluster(self) -> int:
        return self.replicas.pending - sum(self.without_node.values())

    @property
    def without_node_by_workload(self) -> Counter[Subject]:
        counts: Counter[Subject] = Counter()
        for (_, subject), count in self.without_node.items():
            counts[subject] += count
        return counts

    @property
    def pending(self) -> int:
        return self.replicas.pending + self.pods.pending + self.reservations.pending


def totals_of(summary: Summary) -> Totals:
    plans = summary.clusters
    propagated = summary.fleet.workloads if summary.fleet else []
    assigned: Counter[str] = Counter()
    for workload in propagated:
        assigned.update(workload.clusters)
    pods, without_node = _count_pods(plans, {use.subject: use for use in propagated})
    unassigned = sum(workload.pending for workload in propagated)
    phases = Counter(use.phase for plan in plans.values() for use in plan.reservations)
    nodes = [node for plan in plans.values() for node in plan.nodes]
    serving = [node for node in nodes if node.is_in_service]
    draining = sum(node.usage.requested.get(PODS, 0) for node in nodes if not node.is_in_service)
    return Totals(
        replicas=Tally(assigned.total() - without_node.total(), unassigned + without_node.total()),
        pods=pods,
        reservations=Tally(phases[AVAILABLE], phases[PENDING]),
        assigned=+assigned,
        without_node=without_node,
        running=sum(use.placed for plan in plans.values() for use in plan.workloads) - draining,
        draining=draining,
        nodes=len(serving),
        usage=total_usage(serving) if summary.fleet else summary.total,
        cost=_cost(plans),
    )


def _count_pods(
    plans: Mapping[str, Summary], propagated: Mapping[Subject, Propagation]
) -> tuple[Tally, Counter[tuple[str, Subject]]]:
    """Return the pods that stand for no replica, and the replicas that lack a node.

    A workload may have more pods in a member than replicas, if an autoscaler or an operator runs
    there. The pods that have a node are then taken to be the replicas.
    """
    placed = pending = 0
    without_node: Counter[tuple[str, Subject]] = Counter()
    for name, plan in plans.items():
        for use in plan.workloads:
            shares = propagated.get(use.subject)
            replicas = shares.clusters.get(name, 0) if shares else 0
            is_leaving = shares and name in shares.leaving
            running = min(use.placed, replicas)
            waiting = min(use.pending, replicas - running)
            if waiting:
                without_node[name, use.subject] = waiting
            placed += 0 if is_leaving else use.placed - running
            pending += use.pending - waiting
    return Tally(placed, pending), without_node


def _cost(plans: Mapping[str, Summary]) -> Cost:
    """Add up the bills. The nodes of a cluster that has no bill have unknown prices."""
    known = total_of_bills([plan.bill for plan in plans.values() if plan.bill])
    unpriced = sum(len(plan.nodes) for plan in plans.values() if not plan.bill)
    return Cost(known.nodes + unpriced, known.hourly, known.unpriced + unpriced)


def pools_with_unpriced_quota(summary: Summary) -> list[str]:
    """Name the prepaid pools, here or in a member, whose cohort gives them no price."""
    return [
        located(commitment.pool, name)
        for name, plan in summary.clusters.items()
        for commitment in (plan.bill.commitments if plan.bill else ())
        if commitment.price is None
    ]
