"""Bring what waits to the pools. This is imported only once there is a pool."""

import math
from collections.abc import Iterable

from moorage.api.objects import Object
from moorage.api.pods import Pod, Shape
from moorage.engine.scheduler import Scheduler
from moorage.engine.settings import Settings
from moorage.engine.ushering import Ushering
from moorage.ledger.writes import Writes
from moorage.placement.searches import Searches
from moorage.pools.provisioner import Provisioner
from moorage.reservations.adoption import needs_adoptee
from moorage.reservations.lifecycle import Lifecycle


class Provisioning:
    def __init__(
        self,
        searches: Searches,
        writes: Writes,
        scheduler: Scheduler,
        reservations: Lifecycle,
        settings: Settings,
        known: Iterable[Object],
    ) -> None:
        self._ledger, self._writes = searches.ledger, writes
        self._scheduler, self._reservations = scheduler, reservations
        self._usher = Ushering(self._ledger, scheduler, reservations)
        self._batch_seconds = settings.pools.batch_seconds
        in_charge = settings.provisioner == "full"
        self.pools = Provisioner(searches, writes, self._usher, settings.pools, in_charge=in_charge)
        for item in known:
            self.pools.see(item, exists=True)
        self._tried: object = None
        self._buys_at = math.inf
        self._declined: set[Shape] = set()  # No node could be bought for these.
        self._declined_at = -1
        scheduler.may_launch_for = self._may_launch_for

    @property
    def next_wake(self) -> float:
        return min(self.pools.next_wake, self._buys_at)

    def prepare(self, now: float) -> None:
        """Everything that comes before reservations are placed."""
        self._usher.release_holds()
        self.pools.follow_claims(now)
        self._usher.fill_saved_seats(now)

    def run(self, now: float) -> bool:
        """Once every pod has been tried. True if there is more to do before reasons are given."""
        sent = self._writes.unsent
        self.pools.drain(now)
        # Pods must not be bought for while a node that has just emptied still counts.
        if self._writes.unsent > sent or self._buy(now):
            return True
        if self._buys_at == math.inf and self.pools.give_up_nodes(now):
            return True
        self.pools.report()
        return False

    @property
    def is_gathering(self) -> bool:
        return self._buys_at < math.inf

    def _may_launch_for(self, shape: Shape) -> bool:
        inventory = self.pools.inventory
        is_declined = shape in self._declined and self._declined_at == inventory.revision
        return bool(inventory.pools) and not (is_declined or shape.stays_with_node)

    def _buy(self, now: float) -> bool:
        ledger, queue, inventory = self._ledger, self._scheduler.queue, self.pools.inventory
        reservations = self._reservations.unplaced()
        if not (queue.lines or reservations) or now < self.pools.launches.paused_until:
            self._buys_at = math.inf
            return False
        state = (ledger.stamp, ledger.groups.budget_revision, inventory.revision, queue.parkings)
        if (state, reservations) == self._tried:
            return False
        shapes = [queue.first_of(line).shape for line in queue.lines.values()]
        if any(map(self._may_launch_for, shapes)):
            self._buys_at = min(self._buys_at, now + self._batch_seconds)
            if now < self._buys_at:
                return False
        self._buys_at = math.inf
        if self._serve(now):
            return True
        self._tried = state, reservations
        return self._decline(shapes)

    def _serve(self, now: float) -> bool:
        ledger, owners = self._ledger, self._reservations.book.owners
        pods = [
            pod
            for pod in self._scheduler.queue.parked()
            if not (
                pod.shape.stays_with_node or pod.shape.wish.affinity or pod.uid in ledger.occupants
            )
        ]
        reservations = self._reservations_to_buy_for()
        if reservations or self._usher.holds:
            # An owner will find room in its reservation, and needs none beside it.
            others = [pod for pod in pods if not owners.rules_for(pod)]
            if self.pools.buy(reservations + others, now):
                return True
            if self._usher.holds or len(others) == len(pods):
                return False
        return self.pools.buy(pods, now)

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

    def _decline(self, shapes: list[Shape]) -> bool:
        """Say why these get no node, and let them preempt instead."""
        scheduler, queue = self._scheduler, self._scheduler.queue
        remarks = self.pools.explain([each for each in shapes if not each.stays_with_node])
        self._declined, self._declined_at = set(shapes), self.pools.inventory.revision
        for line, shape in zip(queue.lines.values(), shapes, strict=True):
            if line.remark != remarks.get(shape, ""):
                line.remark, line.explained_stamp = remarks.get(shape, ""), -1
            if line.put_off_preempting:
                line.put_off_preempting = False
                queue.wake(line)
        return bool(scheduler.queue)
