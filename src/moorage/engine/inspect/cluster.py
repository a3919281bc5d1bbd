"""Answers about one cluster's nodes, pods and reservations."""

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moorage.api.actions import Patch
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.selecting import PodDisruptionBudget
from moorage.api.gangs.groups import GangRules, PodGroup
from moorage.api.gangs.membership import GangKey
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.quantity import Resources
from moorage.api.reasons import FilterReason, GangReason, LaunchReason
from moorage.ledger.arrays import Rows
from moorage.ledger.holds import Hold, PodInfo
from moorage.placement.framework import Rejection
from moorage.placement.select import SHORTLIST, NodeSelection
from moorage.reservations import status
from moorage.reservations.controller import ReservationController
from moorage.reservations.owners import objection
from moorage.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    from moorage.engine.capacity import CapacityTrial, Filling, PodsAhead
    from moorage.engine.inspect.devices import DeviceInspector
    from moorage.engine.inspect.pools import PoolInspector
    from moorage.pools.controller import PoolController


class GangState(NamedTuple):
    key: GangKey
    group: PodGroup | None
    rules: GangRules
    topology_key: str  # Its group's, or the one that its members ask for.
    members: list[Pod]
    shortfall: int  # So many more members would have to be bound for its minimum.


class GangDiagnosis(NamedTuple):
    """Why a gang does not reach its minimum."""

    reason: GangReason
    left: list[Pod]  # These find no room once the others have theirs. If room is no matter, none.
    domain: str | None = None  # This is where the others would go, if they keep to a domain.


class PendingDiagnosis(NamedTuple):
    """Why no node takes a pod or a reservation, and why no pool launches one."""

    nodes: int  # How many the cluster has.
    rejections: list[Rejection]
    launch_reasons: list[LaunchReason]
    is_unplaceable: bool  # The fault is its own, such as a missing claim, and no node would help.
    preemption_may_help: bool
    gang: GangDiagnosis | None = None  # If it has members `left`, the above is about the first.


class ReservationRoom(NamedTuple):
    """How a reservation's room is divided."""

    reservation: Reservation
    used: Resources  # This is what its members request.
    idle: Resources  # This is what it takes from its node beyond that.
    left: Resources  # This is what another owner may still take.
    node: str = ""  # It is empty unless the reservation holds room on a node.
    objection: FilterReason | None = None  # Why it refuses the owner that was asked about.
    owners: int = 0
    is_unprotected: bool = False  # Its placeholder cannot be made.
    is_overrun: bool = False


class PluginPoints(NamedTuple):
    """The weighted points that one score gave the chosen node and the runner-up."""

    name: str
    weight: int
    chosen: float
    runner_up: float


class NodeRanking(NamedTuple):
    """How the node that was chosen compares with the others."""

    candidates: int  # How many nodes would have taken the work, the chosen one included.
    refusals: Sequence[tuple[FilterReason, int]] = ()  # These are given if it is the only one.
    runner_up: str = ""
    scores: Sequence[PluginPoints] = ()
    ties: int = 0
    is_beaten: bool = False  # The runner-up scores higher.
    is_sampled: bool = False  # There were so many nodes that only some were scored.


class Inspector:
    """Answers questions about a cluster as the engine now sees it. Ask between decisions."""

    def __init__(
        self,
        scheduler: Scheduler,
        reservations: ReservationController,
        pools: "PoolController | None",
    ) -> None:
        self._ledger, self._scheduler = scheduler.ledger, scheduler
        self._reservations, self._pools = reservations, pools

    @property
    def pools(self) -> "PoolInspector | None":
        """This is None until the engine has seen a pool, a catalog or the like."""
        if self._pools is None:
            return None
        from moorage.engine.inspect.pools import PoolInspector  # Most plans have no pools.

        return PoolInspector(self._pools)

    @property
    def devices(self) -> "DeviceInspector | None":
        """This is None until the engine has seen a device claim, a slice or the like."""
        if self._ledger.devices is None:
            return None
        from moorage.engine.inspect.devices import DeviceInspector  # Most plans have no devices.

        types = self._pools.state.catalog.types.values() if self._pools else ()
        return DeviceInspector(self._ledger, {one.name: one.slices for one in types if one.slices})

    def nodes(self) -> list[Node]:
        return self._nodes(self._ledger.nodes.rows)

    def allowed_nodes(self, work: Pod | Reservation, *, every_rule: bool = False) -> list[Node]:
        """Return the nodes whose labels and taints suit the work, however full they are.

        With `every_rule`, its rules about ports, volumes and other pods must be met too.
        """
        with self._as_seen_by(work) as selection:
            rows = selection.fit.allowed.rows
            return self._nodes(selection.fit.feasible_given_room(rows) if every_rule else rows)

    def domains(self, key: str, member: Pod | None = None) -> list[str]:
        """Return the values of a label that are open to a member, on present nodes or new ones."""
        gang = self._ledger.gangs.of(member.shape) if member else None
        if gang and (fixed := gang.domain(self._ledger.nodes)) is not None:
            return [fixed]
        nodes = (self._ledger.nodes[row] for row in self._ledger.nodes.rows.tolist())
        present = {node.labels[key] for node in nodes if key in node.labels}
        return sorted(present.union(self.pools.values_offered(key) if self.pools else ()))

    def free(self, resource: str, nodes: Iterable[Node]) -> list[int]:
        """Return what each node has left. It is negative where a node is overcommitted."""
        free, row_of = self._ledger.resources[resource].free_at, self._ledger.nodes.row_of
        return [free[row_of[node.name]] for node in nodes]

    def pods_on(self, node: str) -> list[Pod]:
        """Return the pods that take room on a node, whether or not they are bound yet."""
        row = self._ledger.nodes.row_of.get(node)
        return [] if row is None else [info.pod for info in self._ledger.pods_on[row].values()]

    def pending_pods(self) -> Collection[Pod]:
        """Return the pods that this scheduler serves, and that have not been seen on a node."""
        return self._scheduler.queue.pods.values()

    def intended_node(self, work: Pod | Reservation) -> Node | None:
        """Return the node that unbound work is meant for, if any. It may be in flight."""
        ledger, arriving = self._ledger, self._reservations.cache.arriving
        if placed := ledger.pods.get(work.uid) or arriving.get(work.uid):
            return ledger.nodes.nodes[placed.row]
        for nominations in ledger.nominations.by_cause.values():
            if nomination := nominations.get(work.uid):
                return ledger.nodes.get(nomination.node)
        return None

    def lowest_priority(self) -> int:
        return min(self._ledger.priorities, default=0)

    def budgets_of(self, pod: Pod) -> list[PodDisruptionBudget]:
        return self._ledger.selectors.budgets(pod.shape)

    def evictable(self, pods: Iterable[Pod]) -> set[str]:
        """Return the uids of the pods that their disruption budgets let go now, taken in order."""
        from moorage.pools.disruption.candidates import PdbLimits  # Most plans drain nothing.

        limits = PdbLimits(self._ledger)
        return {pod.uid for pod in pods if limits.take([pod])}

    def diagnose(self, work: Pod | Reservation) -> PendingDiagnosis:
        """Find out what keeps a pod or a reservation off every node."""
        with self._as_in_its_gang(work) as gang:
            work = gang.left[0] if gang and gang.left else work
            if isinstance(work, Pod) and work.shape.device_claims:
                # The queue's copy names the pod's own claims where they differ from the templates.
                work = self._scheduler.queue.pods.get(work.uid, work)
            with self._as_seen_by(work) as selection:
                diagnosis = selection.diagnose()
                rejections = selection.fit.describe(diagnosis)
        is_unplaceable = bool(selection.fit.blocker)
        pools = None if is_unplaceable and isinstance(work, Pod) else self.pools
        return PendingDiagnosis(
            nodes=self._ledger.nodes.count,
            rejections=rejections,
            launch_reasons=pools.why_no_node(work.shape) if pools else [],
            is_unplaceable=is_unplaceable,
            preemption_may_help=bool(len(diagnosis.preemptible)),
            gang=gang,
        )

    def gangs(self) -> dict[GangKey, GangState]:
        return {
            gang.key: GangState(
                gang.key,
                gang.group,
                gang.rules,
                gang.topology_key,
                list(gang.members.values()),
                gang.shortfall_of(gang.bound()),
            )
            for gang in self._ledger.gangs
        }

    @contextmanager
    def _as_in_its_gang(self, work: Pod | Reservation) -> Iterator[GangDiagnosis | None]:
        """If the pod's gang is short of room, open a trial in which those that fit have it."""
        scheduler = self._scheduler
        gang = scheduler.unplaced_gang_of(work) if isinstance(work, Pod) else None
        if not (gang and (reason := scheduler.gangs.why_unplaced(gang))):
            yield None
        elif gang.obstacle():
            yield GangDiagnosis(reason, [])
        else:
            with scheduler.gangs.as_far_as_it_fits(gang) as left:
                yield GangDiagnosis(reason, left, gang.domain(self._ledger.nodes))

    def reservation_rooms(self) -> list[ReservationRoom]:
        """Return every reservation that holds room."""
        holds = self._reservations.cache.holds.values()
        return [_room(hold, hold.reservation.node) for hold in holds]

    def reservations_for(self, pod: Pod) -> list[ReservationRoom]:
        """Return the reservations that the pod is an owner of, by name."""
        cache, rooms = self._reservations.cache, []
        for reservation in cache.owners.reservations_for(cache.owners.rules_for(pod)):
            hold = cache.holds.get(reservation.uid)
            if hold and (node := self._ledger.nodes.nodes[hold.row]):
                refusal = objection(hold.reservation, node, pod.shape)
                rooms.append(_room(hold, node.name)._replace(objection=refusal))
            else:
                rooms.append(room_in(reservation, ()))
        return sorted(rooms, key=lambda room: room.reservation.name)

    def reservations_closed_to(self, pod: Pod) -> list[ReservationRoom]:
        """Return the reservations that are not for the pod, on nodes that would allow it."""
        fit = self._scheduler.selection_for(pod).fit
        own = set(fit.incoming.matched_holds)
        return [
            _room(hold, self._ledger.nodes.names[hold.row])
            for hold in self._reservations.cache.holds.values()
            if hold not in own and hold.row in fit.allowed
        ]

    def adopted_by(self, reservation: Reservation) -> list[Pod]:
        hold = self._reservations.cache.holds.get(reservation.uid)
        members = hold.members.values() if hold else ()
        return [info.pod for info in members if info.allocation and info.allocation.adopted]

    def rank_nodes(self, work: Pod | Reservation, earlier: Container[str]) -> NodeRanking:
        """Score the nodes again as they were when placed work got its own.

        `earlier` has the uids of the nodes, pods and reservations that were in place by then.
        """
        ledger = self._ledger
        with self._without_devices_since(earlier), self._as_seen_by(work) as selection:
            for pod_info in [info for uid, info in ledger.pods.items() if uid not in earlier]:
                ledger.remove(pod_info)
            for hold in [hold for holds in ledger.holds_on.values() for hold in holds.values()]:
                if hold.reservation.uid not in earlier:
                    ledger.remove_hold(hold)
            rows, chosen = ledger.nodes.rows, ledger.nodes.row_of[work.node]
            rows = rows[[ledger.nodes[row].uid in earlier for row in rows.tolist()]]
            return _rank(selection, chosen, rows[rows != chosen])

    @contextmanager
    def _without_devices_since(self, earlier: Container[str]) -> Iterator[None]:
        """Open a trial in which the devices of all pods but the `earlier` ones are free."""
        ledger = self._ledger
        with ledger.trial():
            if ledger.devices:
                from moorage.pools.devices import free_own_devices  # Most plans have no devices.

                later = [info for uid, info in ledger.pods.items() if uid not in earlier]
                free_own_devices(ledger, later)
            yield

    def spare_replicas(
        self,
        pod: Pod,
        wanted: int,
        ahead: Sequence["PodsAhead"] = (),
        surplus: Sequence[Pod] = (),
        *,
        launch: bool = True,
    ) -> int:
        """Count how many more such pods would be bound, with no preemption or reclaim.

        The pods `ahead` take their room first. Running pods in `surplus` count as pods that fit,
        unless their room was promised to those ahead. With `launch`, new nodes count too; a pool
        that has no limit adds room for `wanted` pods.
        """
        return self._trial(pod, ahead, launch=launch).count(pod, wanted, ahead, surplus)

    def ample_replicas(self, pod: Pod, wanted: int, ahead: Sequence["PodsAhead"]) -> int | None:
        """Estimate `spare_replicas` quickly if the pools have room for far more than `wanted`."""
        return self._trial(pod, ahead, launch=True).count_if_ample(pod, wanted, ahead)

    def _trial(self, pod: Pod, ahead: Sequence["PodsAhead"], *, launch: bool) -> "CapacityTrial":
        from moorage.engine.capacity import CapacityTrial  # Most plans never ask.

        launches = None
        if self._pools and launch:
            from moorage.pools.provisioning.estimate import LaunchEstimate

            state = self._pools.state
            offerings = state.offerings([pod.shape, *(group.pod.shape for group in ahead)])
            launches = LaunchEstimate(state, offerings) if offerings.items else None
        return CapacityTrial(self._ledger, self._scheduler.selection_for, launches)

    def fill(self, pod: Pod) -> "Filling":
        """Return how many such pods surely fit on present nodes, and what would take that room."""
        is_owner = bool(self._reservations.cache.owners.rules_for(pod))
        return self._trial(pod, (), launch=False).fill(pod, is_owner)

    @contextmanager
    def _as_seen_by(self, work: Pod | Reservation) -> Iterator[NodeSelection]:
        """Open a trial without the pod's own room, or that of the nominees that it outranks."""
        ledger = self._ledger
        if isinstance(work, Reservation):
            with ledger.trial():
                yield self._reservations.scheduler.selection_for(work)
            return
        with self._scheduler.preemptors.as_seen_by(work):
            if own := ledger.pods.get(work.uid):
                ledger.remove(own)
            yield self._scheduler.selection_for(work)

    def _nodes(self, rows: Rows) -> list[Node]:
        """Return the nodes in these rows, less those that are still in flight."""
        return [node for row in rows.tolist() if not (node := self._ledger.nodes[row]).in_flight]


def room_in(reservation: Reservation, members: Iterable[Pod]) -> ReservationRoom:
    """Work out how a reservation's room is divided when these pods are in it."""
    hold = Hold(reservation, 0)
    for pod in members:
        hold.count(PodInfo(pod, pod.shape, 0, pod.allocation), +1)
    return _room(hold, "")


def failure_patch(reservation: Reservation, now: float) -> Patch:
    """Return the write that ends a reservation, as when its node is gone."""
    return status.patch(reservation, status.failed(reservation, now))


def _room(hold: Hold, node: str) -> ReservationRoom:
    left = {name: hold.left(name) for name in hold.usable}
    amounts, owners = (dict(hold.allocated), hold.idle(), left), len(hold.members)
    troubles = bool(hold.exposure), bool(hold.overrun)
    return ReservationRoom(hold.reservation, *amounts, node, None, owners, *troubles)


def _rank(selection: NodeSelection, chosen: int, others: Rows) -> NodeRanking:
    fit, allowed = selection.fit, selection.fit.allowed.rows
    rivals = fit.feasible(allowed[np.isin(allowed, others)])
    if not len(rivals):
        return NodeRanking(candidates=1, refusals=fit.diagnose(others).reasons.most_common())
    rows = np.concatenate(([chosen], rivals))
    weighted = [score.weight * score.points(rows) for score in selection.scores]
    totals = np.sum(weighted, axis=0)
    best_rival = 1 + int(totals[1:].argmax())
    return NodeRanking(
        candidates=len(rows),
        runner_up=selection.ledger.nodes.names[rows[best_rival]],
        scores=[
            PluginPoints(score.name, score.weight, float(points[0]), float(points[best_rival]))
            for score, points in zip(selection.scores, weighted, strict=True)
        ],
        ties=int((totals[1:] == totals[0]).sum()),
        is_beaten=bool(totals[best_rival] > totals[0]),
        is_sampled=len(allowed) > SHORTLIST,
    )
