"""Everything that pools decide, in its order."""

from collections.abc import Sequence

from moorage.api.actions import Action, Create
from moorage.api.core.node import Node
from moorage.api.core.pod import Shape
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.meta.objects import Object
from moorage.api.pool_policy import PoolPolicy
from moorage.api.reasons import LaunchReason, LaunchRule
from moorage.ledger.writes import Writes
from moorage.placement.select import NodeSelections
from moorage.pools.cohort.limits import Limits
from moorage.pools.cohort.reclaim import owed_to
from moorage.pools.cohort.recount import OverQuotaRepair
from moorage.pools.disruption.controller import DisruptionController
from moorage.pools.disruption.drain import Drains
from moorage.pools.karpenter.do_not_disrupt import DoNotDisrupt
from moorage.pools.nodeclaim.lifecycle import NodeClaimLifecycle
from moorage.pools.provisioning.provisioner import Provisioner
from moorage.pools.provisioning.reasons import why_no_node
from moorage.pools.state import Inventory
from moorage.pools.status import corrections
from moorage.pools.store import Store
from moorage.pools.usher import Usher


class PoolController:
    """Unless it is `in_charge`, Karpenter gives nodes up and reports the pools' usage."""

    def __init__(
        self,
        selections: NodeSelections,
        writes: Writes,
        usher: Usher,
        policy: PoolPolicy,
        *,
        in_charge: bool,
    ) -> None:
        self._ledger, self._writes, self._in_charge = selections.ledger, writes, in_charge
        self.inventory = Inventory()
        self.store = store = Store(self._ledger, self.inventory)
        self._limits = limits = Limits(store, writes, movable=policy.moves_limits or not in_charge)
        self.launches = launches = NodeClaimLifecycle(store, writes, usher, in_charge=in_charge)
        self.drains = drains = Drains(self._ledger, writes, self.inventory, limits)
        self.buying = Provisioner(store, selections, limits, launches, drains, usher, policy)
        self._disruption = DisruptionController(
            store, selections, writes, launches, drains, usher, policy
        )
        self._recount = OverQuotaRepair(store, writes, limits, drains)
        self._guards = DoNotDisrupt(store, writes, needed=not in_charge)
        self._reported = -1
        self._moved_for: object = None

    @property
    def alarms(self) -> list[float]:
        parts = (self.launches, self.drains, self._disruption, self._recount)
        return [each.next_wake for each in parts]

    def see(self, item: Object, exists: bool) -> None:
        if isinstance(item, NodeClaim):
            self.launches.see(item)
        self.inventory.see(item, exists)

    def undo(self, action: Action) -> None:
        target = action.target
        if isinstance(action, Create) and isinstance(target, NodeClaim):
            self.launches.undo(target)
        elif isinstance(target, Node):
            self._ledger.set_node(target.name, target)
            self.inventory.see(target, exists=True)

    def retry(self) -> None:
        """A write that was refused may be tried again."""
        self.inventory.revision += 1

    def follow_claims(self, now: float) -> None:
        self.launches.review(now)

    def drain(self, now: float) -> None:
        if not self._in_charge:
            self._recount.run(now)
        self.launches.release(self._limits)
        self.drains.advance(now, self.launches.expected)

    def guard_nodes(self) -> None:
        self._guards.review(self.launches.expected)

    def could_buy_for(self, shape: Shape) -> bool:
        quotas = self.store.quotas(self.store.offerings([shape]))
        within_reach = quotas.offerings.compatible(shape) & quotas.within_quota(borrowing=True)
        return bool(within_reach.any()) or any(owed_to(shape, quotas))

    def explain(self, shapes: Sequence[Shape]) -> dict[Shape, list[LaunchReason]]:
        if not (shapes and self.inventory.pools):
            return {}
        quotas = self.store.quotas(self.store.offerings(shapes))
        left = self.buying.left
        return {
            shape: [LaunchReason(LaunchRule.LEFT_TO_KARPENTER, left[shape])]
            if shape in left
            else [LaunchReason(LaunchRule.AWAITING_LIMITS)]
            if shape in self.buying.awaiting
            else why_no_node(shape, self.inventory, quotas)
            for shape in shapes
        }

    def give_up_nodes(self, now: float) -> bool:
        """Whether there is more to do."""
        return self._in_charge and self._disruption.run(now)

    def move_limits(self) -> None:
        state = self.inventory.revision, list(self.store.intents)
        if state != self._moved_for:
            self._moved_for = state
            self._limits.move()

    def report(self) -> None:
        if self._reported != self.inventory.revision:
            self._reported = self.inventory.revision
            for patch in corrections(self.inventory, self.store.loans, of_pools=self._in_charge):
                if self._writes.can_write(patch.target.uid) and self.launches.is_stored(
                    patch.target
                ):
                    self._writes.send(patch)
