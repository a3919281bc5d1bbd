"""Everything that pools decide, in its order."""

from collections.abc import Sequence

from moorage.api.actions import Action, Create
from moorage.api.nodes import Node
from moorage.api.objects import Object
from moorage.api.pods import Pod, Shape
from moorage.api.pool_policy import PoolPolicy
from moorage.api.pools import NodeClaim
from moorage.ledger.writes import Writes
from moorage.placement.searches import Searches
from moorage.pools.bookkeeping import corrections
from moorage.pools.disruption import Disruption
from moorage.pools.drains import Drains
from moorage.pools.inventory import RECLAIMED, Inventory
from moorage.pools.launches import Launches, Usher
from moorage.pools.reclaim import Reclaim, owed_to
from moorage.pools.remarks import why_no_node
from moorage.pools.showroom import Showroom
from moorage.pools.store import Store


class Provisioner:
    """Unless it is `in_charge`, Karpenter gives nodes up and reports the pools' usage."""

    def __init__(
        self,
        searches: Searches,
        writes: Writes,
        usher: Usher,
        policy: PoolPolicy,
        *,
        in_charge: bool,
    ) -> None:
        self._ledger, self._writes = searches.ledger, writes
        self._policy, self._in_charge = policy, in_charge
        self.inventory = Inventory()
        self.store = store = Store(self._ledger, self.inventory)
        self.launches = Launches(store, writes, usher)
        self._drains = Drains(self._ledger, writes, self.inventory)
        self._disruption = Disruption(
            store, searches, writes, self.launches, self._drains, usher, policy
        )
        self._reported = -1

    @property
    def next_wake(self) -> float:
        return min(self.launches.next_wake, self._drains.next_wake, self._disruption.next_wake)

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
        self.launches.review(now, gives_up=self._in_charge)

    def drain(self, now: float) -> None:
        self._drains.advance(now, self.launches.expected)

    def buy(self, pods: Sequence[Pod], now: float) -> bool:
        """Serve some of the pods, which come in order. False if none can be."""
        store, shapes = self.store, dict.fromkeys(pod.shape for pod in pods)
        if not (pods and self.inventory.pools):
            return False
        showroom, usable = store.showroom(shapes), self._ledger.nodes.rows
        if not showroom.offers:
            return False
        order = store.shopping(showroom, usable, borrowing=False).for_all(pods)
        if order.purchases and self.launches.place(order, showroom, now):
            return True
        if not store.loans.cohort_of:
            return False
        withheld = self._reclaim(pods, showroom, now)
        if withheld is None:
            return True
        shopping = store.shopping(showroom, usable, borrowing=True, withheld=withheld)
        order = shopping.for_all(pods)
        return bool(order.purchases) and self.launches.place(order, showroom, now)

    def could_buy_for(self, shape: Shape) -> bool:
        purse = self.store.purse(self.store.showroom([shape]))
        within_reach = purse.showroom.suiting(shape) & purse.within_means(borrowing=True)
        return bool(within_reach.any()) or any(owed_to(shape, purse))

    def explain(self, shapes: Sequence[Shape]) -> dict[Shape, str]:
        if not (shapes and self.inventory.pools):
            return {}
        purse = self.store.purse(self.store.showroom(shapes))
        return {shape: why_no_node(shape, self.inventory, purse) for shape in shapes}

    def give_up_nodes(self, now: float) -> bool:
        """Whether there is more to do."""
        return self._in_charge and self._disruption.run(now)

    def report(self) -> None:
        if self._reported != self.inventory.revision:
            self._reported = self.inventory.revision
            for patch in corrections(self.inventory, self.store.loans, of_pools=self._in_charge):
                if self._writes.is_clear(patch.target.uid):
                    self._writes.send(patch)

    def _reclaim(self, pods: Sequence[Pod], showroom: Showroom, now: float) -> set[str] | None:
        """The pools that must not lend because their own pods wait, or None if a drain began."""
        purse = self.store.purse(showroom)
        withheld = set()
        firsts: dict[Shape, Pod] = {}
        for pod in pods:
            firsts.setdefault(pod.shape, pod)
        for pod in firsts.values():
            for pool, offers in owed_to(pod.shape, purse):
                policy = purse.loans.cohort_of[pool].reclaim if self._policy.reclaims else "Never"
                reclaim = Reclaim(self.store, showroom, pod, pool, offers)
                is_under_way = reclaim.is_under_way
                if is_under_way or policy != "Any":
                    withheld.add(pool)
                victims = [] if is_under_way or policy == "Never" else reclaim.choose_victims(now)
                if victims and all(map(self._drains.may_start, victims)):
                    self._drains.start(victims, RECLAIMED, now)
                    return None
        return withheld
