"""Compare a plan that has more replicas with the plan before, to see where they went."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import PENDING, Reservation
from moorage.api.wording import some
from moorage.questions.answers import AddedCost, ClusterShare, FitLimit, Refusal
from moorage.questions.plan.pods import workload_name
from moorage.questions.purchases import cost_of
from moorage.questions.refusals import refuse_pods, refuse_reservation
from moorage.questions.targets import Target
from moorage.questions.world import World
from moorage.simulation import Simulation


class TrialResult(NamedTuple):
    shares: list[ClusterShare]
    stop: FitLimit | None  # It is None if all the replicas fit.


class _Before(NamedTuple):
    uids: set[str]  # These are of the subject's running pods, and of all reservations.
    nodes: set[str]
    removals: int


class Baseline:
    """Remembers the settled world, to compare later states of it with."""

    def __init__(self, world: World, target: Target, *, keeps_nodes: bool) -> None:
        self._world, self._target, self.keeps_nodes = world, target, keeps_nodes
        # With consolidation, an eviction need not be for the subject's sake.
        self._harmful_causes = ("preempted", "evicted") if keeps_nodes else ("preempted",)
        names = [name for name in world.clusters if name] if target.binding else [target.cluster]
        self._before = {name: self._snapshot(world.clusters[name]) for name in names}
        self._assigned = target.binding_in(world).clusters if target.binding else {}

    def compare(self, estimates: Mapping[str, int]) -> TrialResult:
        """Find where the new replicas went, and what kept any out.

        `estimates` has the room of each member that is known only by its summary.
        """
        shares, refusals, messages = [], [], []
        for name, before in self._before.items():
            share, refused = self._share(name, before)
            shares.append(share)
            refusals += refused
            if victims := self._victims(name, before):
                messages.append(f"It would have to push out pods of {some(victims)}.")
        if self._target.binding:
            from moorage.questions.plan.fleet import why_unscheduled  # Most plans have no fleet.

            binding = self._target.binding_in(self._world)
            if not binding.is_scheduled:
                messages.append(why_unscheduled(binding))
            for name, room in estimates.items():
                gain = max(0, binding.clusters.get(name, 0) - self._assigned.get(name, 0))
                shares.append(ClusterShare(cluster=name, on_present_nodes=gain, is_estimated=True))
                if gain > room:
                    messages.append(f"Its policy would give Cluster/{name} more than its room.")
        stop = FitLimit(message=" ".join(messages), refusals=refusals)
        return TrialResult(shares, stop if messages or refusals else None)

    def _snapshot(self, simulation: Simulation) -> _Before:
        cluster = simulation.cluster
        placed = [pod for pod_set in self._target.pod_sets(cluster) for pod in pod_set.running]
        return _Before(
            {work.uid for work in (*placed, *cluster.objects(Reservation))},
            {node.name for node in cluster.objects(Node)},
            len(cluster.removed),
        )

    def _share(self, name: str, before: _Before) -> tuple[ClusterShare, list[Refusal]]:
        simulation, target = self._world.clusters[name], self._target
        cluster, inspector = simulation.cluster, simulation.engine.inspect
        new_nodes = {node.name for node in cluster.objects(Node)} - before.nodes
        if original := target.reservation(cluster):
            copies = [copy for copy in cluster.objects(Reservation) if copy.uid not in before.uids]
            placements = [
                (copy.status.node_name, False) for copy in copies if copy.status.node_name
            ]
            waiting = [copy for copy in (original, *copies) if copy.phase == PENDING]
            refusals = [refuse_reservation(inspector, copy, name) for copy in waiting[:1]]
        else:
            pod_sets = target.pod_sets(cluster)
            pods = (
                pod for pod_set in pod_sets for pod in pod_set.running if pod.uid not in before.uids
            )
            placements = [(pod.node, pod.allocation is not None) for pod in pods]
            refusals = refuse_pods(
                inspector, [pod for pod_set in pod_sets for pod in pod_set.pending], name
            )
        counts = Counter("held" if is_held else node in new_nodes for node, is_held in placements)
        share = ClusterShare(
            cluster=name,
            on_present_nodes=counts[False],
            in_reservations=counts["held"],
            on_new_nodes=counts[True],
            price=AddedCost.of(cost_of(self._world, {name: new_nodes})),
        )
        return share, refusals

    def _victims(self, name: str, before: _Before) -> list[str]:
        """Return the workloads whose pods were pushed out since the baseline."""
        removals = self._world.clusters[name].cluster.removed[before.removals :]
        victims = {
            str(workload_name(removal.stored.record, removal.workload))
            for removal in removals
            if removal.cause in self._harmful_causes and isinstance(removal.stored.record, Pod)
        }
        return sorted(victims)
