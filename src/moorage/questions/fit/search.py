"""Find a number of further replicas that a plan places, while one more fails."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import PENDING, Reservation
from moorage.api.wording import some
from moorage.engine.gang_room import as_lone_pod
from moorage.engine.inspect import ENDLESS
from moorage.questions import answers
from moorage.questions.answers import ClusterShare, FitLimit, FitResult, Refusal
from moorage.questions.plan.usage import workload_name
from moorage.questions.targets import Target
from moorage.questions.trial import on_a_copy
from moorage.questions.world import World, cost_of, node_names
from moorage.simulation import Cluster, Simulation

# At most this many pods are planned one by one. Room that is sure to be there comes on top.
MOST_PLANNED = 30_000
# Where there is no limit, this many replicas are planned to show what new nodes cost.
SAMPLE = 100
# The search follows this many hints from failed trials, and then bisects.
_HINTS = 4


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
        work = (*self._target.running_pods(cluster), *cluster.objects(Reservation))
        return _Before({item.uid for item in work}, node_names(cluster), len(cluster.removed))

    def _share(self, name: str, before: _Before) -> tuple[ClusterShare, list[Refusal]]:
        simulation, target = self._world.clusters[name], self._target
        cluster, inspector = simulation.cluster, simulation.engine.inspect
        new_nodes = node_names(cluster) - before.nodes
        if original := target.reservation(cluster):
            copies = [copy for copy in cluster.objects(Reservation) if copy.uid not in before.uids]
            nodes = [copy.status.node_name for copy in copies]
            placements = [(node, False) for node in nodes if node]
            waiting = [copy for copy in (original, *copies) if copy.phase == PENDING]
            refusals = [answers.refuse_reservation(inspector, copy, name) for copy in waiting[:1]]
        else:
            pods = [pod for pod in target.running_pods(cluster) if pod.uid not in before.uids]
            placements = [(pod.node, pod.allocation is not None) for pod in pods]
            refusals = target.refusals(simulation, name)
        counts = Counter("held" if is_held else node in new_nodes for node, is_held in placements)
        share = ClusterShare(
            cluster=name,
            on_present_nodes=counts[False],
            in_reservations=counts["held"],
            on_new_nodes=counts[True],
            price=cost_of(self._world, {name: new_nodes}),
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


def search(
    target: Target,
    attempt: Callable[[int], TrialResult],
    guess: int,
    most: int,
    is_unlimited: Callable[[TrialResult], bool],
) -> FitResult:
    """Search from `guess` for a count that fits while one more does not.

    Nodes are packed anew for each count, so each is tried on its own copy of the same world.
    """
    tried = cache(lambda count: on_a_copy(partial(attempt, count)))
    subject, low, high = str(target), 0, min(guess + 1, most)
    step = 1 + high // 16
    while (trial := tried(high)).stop is None:
        if is_unlimited(trial):
            return FitResult(subject=subject, replicas=None, unlimited=True, shares=trial.shares)
        if high == most:
            return FitResult(subject=subject, replicas=most, at_least=True, shares=trial.shares)
        low, high, step = high, min(high + step, most), 4 * step
    hints = _HINTS
    while high - low > 1:
        # What a failed trial did place is most often the answer.
        placed = sum(share.replicas for share in tried(high).shares)
        hint = max(low + 1, placed if 0 < placed < high else high - 1)
        count, hints = hint if hints else (low + high) // 2, max(0, hints - 1)
        low, high = (low, count) if tried(count).stop else (count, high)
    shares = tried(low).shares if low else []
    return FitResult(subject=subject, replicas=low, shares=shares, stop=tried(high).stop)


def in_groups(share: ClusterShare, size: int) -> ClusterShare:
    """Turn a count of pods into one of groups. A group that needs a new node counts as on one."""
    present, held = share.on_present_nodes // size, share.in_reservations // size
    new = share.replicas // size - present - held if share.on_new_nodes else 0
    present = share.replicas // size - held - new
    return replace(share, on_present_nodes=present, in_reservations=held, on_new_nodes=new)


def guess_room(world: World, target: Target, model: Pod) -> tuple[int, bool]:
    """Return how many more the engine expects to fit, and whether there is no limit."""
    simulation = world.clusters[target.cluster]
    if model.shape.claims:  # The engine has yet to hear of them.
        simulation.settle()
    inspector = simulation.engine.inspect
    spare = partial(inspector.spare_replicas, as_lone_pod(model))
    may_be_endless = inspector.pools and not is_under_quota(simulation.cluster, model)
    if may_be_endless and spare(ENDLESS) - spare(0) >= ENDLESS:
        return spare(0, launch=False) + SAMPLE - 1, True
    return spare(MOST_PLANNED), False


def is_under_quota(cluster: Cluster, model: Pod) -> bool:
    return cluster.quotas is not None and cluster.quotas.limits(model)
