"""Get nodes for what waits: on nominal quota first, then by reclaiming, and last on loan."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import compress

import numpy as np

from moorage.api.core.pod import Pod, Shape
from moorage.api.pool_policy import PoolPolicy
from moorage.placement.select import NodeSelections
from moorage.pools.cohort.admission import QuotaSnapshot
from moorage.pools.cohort.limits import Limits
from moorage.pools.cohort.reclaim import Reclaim, owed_to
from moorage.pools.disruption.drain import Drains
from moorage.pools.karpenter.delegation import Delegation, sparing
from moorage.pools.nodeclaim.lifecycle import NodeClaimLifecycle
from moorage.pools.offerings.offerings import Offerings
from moorage.pools.provisioning.solver import PlannedClaim, Results
from moorage.pools.state import RECLAIMED, Machine
from moorage.pools.store import Store, intent_to_buy
from moorage.pools.usher import Usher


class Provisioner:
    """A claim is made only once its loan has been debited, and everything counted again since."""

    def __init__(
        self,
        store: Store,
        selections: NodeSelections,
        limits: Limits,
        launches: NodeClaimLifecycle,
        drains: Drains,
        usher: Usher,
        policy: PoolPolicy,
    ) -> None:
        self._store, self._selections, self._limits = store, selections, limits
        self._launches, self._drains, self._usher, self._policy = launches, drains, usher, policy
        self.awaiting: set[Shape] = set()  # Their claims wait for a debit.
        self.left: dict[Shape, str] = {}  # To Karpenter, and the pool that it could launch in.
        self.lacks_victims = False  # A lender would reclaim, and no node can be drained.
        # Pods that refused the nodes packed for them, and the ledger's stamp since. Trying them
        # again would move the limits back and forth for ever.
        self._unseated: set[str] = set()
        self._unseated_at = -1

    def forget_intents(self) -> None:
        self._store.intents.clear()
        self.awaiting, self.left, self.lacks_victims = set(), {}, False

    def buy(self, pods: Sequence[Pod], now: float, later: Sequence[Pod] = ()) -> bool:
        """Serve some of the pods, which come in order. False if there is no more to do yet.

        Nominal quota that would serve the `later` ones is not lent.
        """
        self.forget_intents()
        store = self._store
        if self._unseated_at != store.ledger.generation:
            self._unseated.clear()
        pods = [pod for pod in pods if pod.uid not in self._unseated]
        if not (pods and store.inventory.pools):
            return False
        offerings = store.offerings(dict.fromkeys(pod.shape for pod in (*pods, *later)))
        if not offerings.items:
            return False
        if self._launches.in_charge:
            if self._place(self._shop(pods, offerings), offerings, now):
                return True
        elif (rest := self._beside_karpenter(pods, offerings, now)) is None:
            return True
        else:
            pods = rest
        if self.awaiting or not (pods and store.loans.cohort_of):
            return False
        withheld = self._reclaim(pods, offerings, now)
        if withheld is None:
            return True
        usable = store.ledger.nodes.rows
        withheld |= _pools_serving(later, store.quotas(offerings)) if later else set()
        shopping = store.shopping(offerings, usable, borrowing=True, withheld=withheld)
        return self._place(shopping.solve(pods), offerings, now)

    def _shop(self, pods: Sequence[Pod], offerings: Offerings) -> Results:
        usable = self._store.ledger.nodes.rows
        return self._store.shopping(offerings, usable, borrowing=False).solve(pods)

    def _beside_karpenter(
        self, pods: Sequence[Pod], offerings: Offerings, now: float
    ) -> list[Pod] | None:
        """The pods that may go on to borrow, or None if something was bought."""
        delegation = Delegation(self._store, self._selections, offerings, pods)
        self.left = delegation.left
        overlooked = delegation.overlooked(pods, self._usher.is_reservation)
        if overlooked and self._place(self._shop(overlooked, offerings), offerings, now):
            return None
        others = _without(pods, overlooked)
        early = delegation.prepaid_first(others, self._usher.is_marked)
        delegation.leave(_without(others, early))
        if early:
            order = delegation.on_prepaid_quota(self._shop(early, offerings))
            if self._place(order, offerings, now):
                return None
            delegation.leave([pod for pod in early if pod.shape not in self.awaiting])
        return _without(pods, _without(others, delegation.may_borrow(others)))

    def _place(self, order: Results, offerings: Offerings, now: float) -> bool:
        """As much of the order as the limits have made room for. For the rest they are asked to."""
        store, purchases = self._store, order.new_claims
        if purchases and self.left:
            purchases = list(sparing(store.quotas(offerings), purchases, set(self.left.values())))
        if not purchases:
            return False
        intents = [
            intent_to_buy(
                offerings.items[each.offering_row], each.lenders, len(store.intents) + number
            )
            for number, each in enumerate(purchases)
        ]
        if ready := self._count_ready(intents, now):
            order = _part(order, purchases[:ready])
            if not self._launches.place(order, offerings, now):
                self._unseated.update(pod.uid for pod in order.pods)
                self._unseated_at = store.ledger.generation
            return True
        store.intents += intents
        self.awaiting.update(pod.shape for each in purchases for pod in each.pods)
        return False

    def _count_ready(self, intents: list[Machine], now: float) -> int:
        def must_wait(count: int) -> bool:
            first = intents[:count]
            return not self._limits.make_room_for({each.pool for each in first}, first)

        if self._launches.awaits_karpenter(now):
            return 0
        if not must_wait(len(intents)):
            return len(intents)
        # Pods that keep arriving must not keep the first ones waiting for an ever larger debit.
        return bisect_left(range(1, len(intents)), True, key=must_wait)

    def _reclaim(self, pods: Sequence[Pod], offerings: Offerings, now: float) -> set[str] | None:
        """The pools that must not lend because their own pods wait, or None if a drain began."""
        quotas = self._store.quotas(offerings)
        withheld = set()
        firsts: dict[Shape, Pod] = {}
        for pod in pods:
            firsts.setdefault(pod.shape, pod)
        for pod in firsts.values():
            for pool, offers in owed_to(pod.shape, quotas):
                policy = quotas.loans.cohort_of[pool].reclaim if self._policy.reclaims else "Never"
                reclaim = Reclaim(self._store, offerings, pod, pool, offers)
                is_under_way = reclaim.is_under_way
                if is_under_way or policy != "Any":
                    withheld.add(pool)
                if is_under_way or policy == "Never":
                    continue
                victims = reclaim.choose_victims(now)
                if victims and all(map(self._drains.may_start, victims)):
                    self._drains.start(victims, RECLAIMED, now)
                    return None
                self.lacks_victims = True
        return withheld


def _pools_serving(pods: Sequence[Pod], quotas: QuotaSnapshot) -> set[str]:
    offerings, affordable = quotas.offerings, quotas.within_quota(borrowing=False)
    compatible = np.any(
        [offerings.compatible(each) for each in {pod.shape for pod in pods}], axis=0
    )
    return {each.pool.name for each in compress(offerings.items, compatible & affordable)}


def _without(pods: Sequence[Pod], some: Sequence[Pod]) -> list[Pod]:
    uids = {pod.uid for pod in some}
    return [pod for pod in pods if pod.uid not in uids]


def _part(order: Results, purchases: list[PlannedClaim]) -> Results:
    uids = {pod.uid for each in purchases for pod in each.pods} | order.on_existing_nodes.keys()
    return order._replace(new_claims=purchases, pods=[p for p in order.pods if p.uid in uids])
