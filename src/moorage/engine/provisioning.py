"""Bring what waits to the pools. This is imported only once there is a pool."""

import math
from collections.abc import Iterable
from heapq import merge

from moorage.api.core.pod import Pod, Shape
from moorage.api.meta.objects import Object
from moorage.api.reasons import launch_message
from moorage.engine.nominator import Nominator
from moorage.engine.settings import Settings
from moorage.ledger.writes import Writes
from moorage.placement.select import NodeSelections
from moorage.pools.controller import PoolController
from moorage.reservations.adoption import needs_adoptee
from moorage.reservations.controller import ReservationController
from moorage.scheduler.other_schedulers import OtherSchedulersPods, turn
from moorage.scheduler.scheduler import Scheduler

# How long a pod does without preempting, or being marked, for a claim that is yet to be made.
_PATIENCE_SECONDS = 90


class Provisioning:
    def __init__(
        self,
        selections: NodeSelections,
        writes: Writes,
        scheduler: Scheduler,
        reservations: ReservationController,
        other_pods: OtherSchedulersPods,
        settings: Settings,
        known: Iterable[Object],
    ) -> None:
        self._ledger, self._writes = selections.ledger, writes
        self._scheduler, self._reservations = scheduler, reservations
        self._usher = Nominator(self._ledger, writes, scheduler, reservations, other_pods)
        self._other_pods = other_pods
        self._batch_seconds = settings.pools.batch_seconds
        in_charge = settings.provisioner == "full"
        self.pools = PoolController(
            selections, writes, self._usher, settings.pools, in_charge=in_charge
        )
        for item in known:
            self.pools.see(item, exists=True)
        self._now = -math.inf
        self._tried: object = None
        self._awaits_writes = False  # Those in flight may be what keeps a node from being drained.
        self._buys_at = math.inf
        self._declined: set[Shape] = set()  # No node could be bought for these.
        self._declined_at = -1
        self._promised: dict[Shape, float] = {}  # Since when each has had a claim to expect.
        self._patient_until = math.inf
        scheduler.may_launch_for = self._may_launch_for

    @property
    def next_wake(self) -> float:
        # What is overdue was put off for other work, whose end is a wake of its own.
        times = (*self.pools.alarms, self._buys_at, self._patient_until)
        return min((time for time in times if time > self._now), default=math.inf)

    def prepare(self, now: float) -> None:
        """Everything that comes before reservations are placed."""
        self._now = now
        self._usher.release_holds()
        self.pools.follow_claims(now)
        self._usher.fill_saved_seats(now)
        if now >= self._patient_until:
            self._tried, self._patient_until = None, math.inf

    def run(self, now: float) -> bool:
        """Once every pod has been tried. True if there is more to do before reasons are given."""
        before = self._writes.unsent, self.pools.inventory.revision
        self.pools.guard_nodes()
        self.pools.drain(now)
        # Pods must not be bought for while a node that has just emptied still counts.
        if (self._writes.unsent, self.pools.inventory.revision) != before or self._buy(now):
            return True
        if not self.is_gathering:
            self.pools.move_limits()
            if self.pools.give_up_nodes(now):
                return True
        self.pools.report()
        return False

    @property
    def is_gathering(self) -> bool:
        return self._buys_at < math.inf

    def _may_launch_for(self, shape: Shape) -> bool:
        inventory = self.pools.inventory
        is_declined = shape in self._declined and self._declined_at == inventory.revision
        return bool(inventory.pools) and not (is_declined or shape.is_daemon_or_static)

    def _buy(self, now: float) -> bool:
        ledger, queue, pools = self._ledger, self._scheduler.queue, self.pools
        reservations, other_pods = self._reservations.unplaced(), self._other_pods
        if not (queue.lines or reservations or other_pods.pods):
            self._buys_at, self._promised, self._tried = math.inf, {}, None
            pools.drains.spared = ()
            pools.buying.forget_intents()
            return False
        if now < pools.launches.paused_until:
            self._buys_at = math.inf
            return False
        revisions = ledger.selectors.budget_revision, pools.inventory.revision, other_pods.revision
        state = ledger.generation, revisions, queue.parkings, len(queue.line_of), reservations
        if state == self._tried and not (self._awaits_writes and not len(self._writes)):
            self._buys_at = math.inf
            return False
        shapes = [queue.first_of(line).shape for line in queue.lines.values()]
        is_news = bool(other_pods.pods) or any(map(self._may_launch_for, shapes))
        if is_news and not pools.buying.awaiting:
            self._buys_at = min(self._buys_at, now + self._batch_seconds)
            if now < self._buys_at:
                return False
        if self._serve(now):
            self._buys_at = now  # The rest of the batch has waited already.
            return True
        self._buys_at, self._tried = math.inf, state
        self._awaits_writes = pools.buying.lacks_victims and bool(len(self._writes))
        return self._decline(shapes, now)

    def _serve(self, now: float) -> bool:
        ledger, owners, buying = self._ledger, self._reservations.cache.owners, self.pools.buying
        pods = [
            pod
            for pod in self._scheduler.queue.parked()
            if not (
                pod.shape.is_daemon_or_static
                or pod.shape.reservation_options.affinity
                or pod.uid in ledger.pods
            )
        ]
        pods = list(merge(pods, self._other_pods.homeless(), key=turn))
        self.pools.drains.spared = set(self._other_pods.seats.values())
        buying.forget_intents()
        reservations = self._reservations_to_buy_for()
        if reservations or self._usher.holds:
            # An owner will find room in its reservation, and needs none beside it.
            later: list[Pod] = []
            others: list[Pod] = []
            for pod in pods:
                (later if owners.rules_for(pod) else others).append(pod)
            if buying.buy(reservations + others, now, later):
                return True
            if self._usher.holds or buying.awaiting or not later:
                return False
        return buying.buy(pods, now)

    def _reservations_to_buy_for(self) -> list[Pod]:
        """Those of one policy at a time, since two policies cannot share a node."""
        by_policy: dict[bool, list[Pod]] = {}
        usher = self._usher
        for each in self._reservations.unplaced():
            if not (each.uid in usher.holds or each.pinned_node or needs_adoptee(each)):
                pod = usher.stand_in_for(each)
                is_seated = any(usher.seat(pod, row) for row in sorted(self._ledger.expected))
                if not is_seated and self.pools.could_buy_for(pod.shape):
                    by_policy.setdefault(each.spec.allocate_policy is None, []).append(pod)
        return next(iter(by_policy.values()), [])

    def _decline(self, shapes: list[Shape], now: float) -> bool:
        """Say why these get no claim now, and let those that have none to expect preempt."""
        scheduler, queue, buying = self._scheduler, self._scheduler.queue, self.pools.buying
        reasons = self.pools.explain([each for each in shapes if not each.is_daemon_or_static])
        hopeful = (each for each in shapes if each in buying.awaiting or each in buying.left)
        self._promised = {each: self._promised.get(each, now) for each in hopeful}
        deadlines = {each: since + _PATIENCE_SECONDS for each, since in self._promised.items()}
        patient = {each for each, deadline in deadlines.items() if now < deadline}
        self._patient_until = min((deadlines[each] for each in patient), default=math.inf)
        self._declined, self._declined_at = set(shapes) - patient, self.pools.inventory.revision
        for line, shape in zip(queue.lines.values(), shapes, strict=True):
            line.awaits_claim = shape in patient and shape in buying.awaiting
            if line.remark != (remark := launch_message(reasons.get(shape, ()))):
                line.remark, line.explained_generation = remark, -1
            if line.put_off_preempting and shape not in patient:
                line.put_off_preempting = False
                queue.wake(line)
        return bool(scheduler.queue)
