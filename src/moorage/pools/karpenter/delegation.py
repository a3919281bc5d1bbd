"""Beside Karpenter: which launches within nominal quota are left to it, and which cannot be.

Karpenter acts on any pod that is marked Unschedulable and fits a pool's limits, so Moorage must buy
nothing for such a pod, or it would get two nodes.
"""

from collections.abc import Callable, Iterator, Sequence

from moorage.api.core.pod import Pod, Shape
from moorage.api.karpenter.labels import POOL
from moorage.placement.select import NodeSelections
from moorage.pools.cohort.admission import QuotaSnapshot, Tier
from moorage.pools.offerings.offerings import Offerings
from moorage.pools.provisioning.solver import PlannedClaim, Results
from moorage.pools.store import Store, intent_to_buy


class Delegation:
    """For one round of buying. It looks at the quotas before any is set aside."""

    def __init__(
        self, store: Store, selections: NodeSelections, offerings: Offerings, pods: Sequence[Pod]
    ) -> None:
        self._store, self._selections, self._offerings = store, selections, offerings
        shapes = dict.fromkeys(pod.shape for pod in pods)
        self._within_quota = self._served_by_nominal_quota(list(shapes))
        self.left: dict[Shape, str] = {}  # The pool that Karpenter is expected to launch in.

    def overlooked(self, pods: Sequence[Pod], is_reservation: Callable[[Pod], bool]) -> list[Pod]:
        """Reservations, and pods for which Karpenter sees room because it is only reserved."""
        ledger, kept_out = self._store.ledger, set()
        holds = [hold for each in ledger.holds_on.values() for hold in each.values()]
        with ledger.trial():
            for hold in holds:
                ledger.remove_hold(hold)
            for shape in self._within_quota if holds else ():
                fit = self._selections.ordinary(shape).fit
                if len(fit.feasible(fit.allowed.rows)):
                    kept_out.add(shape)
        return [pod for pod in pods if pod.shape in kept_out or is_reservation(pod)]

    def prepaid_first(self, pods: Sequence[Pod], is_marked: Callable[[Pod], bool]) -> list[Pod]:
        """Those for which Karpenter might pay, and which it has not been shown yet."""
        loans, offerings = self._store.loans, self._offerings
        eager = offerings.having(POOL, *filter(loans.is_prepaid_first, loans.cohort_of))
        shapes = {each for each in self._within_quota if (offerings.compatible(each) & eager).any()}
        return [pod for pod in pods if pod.shape in shapes and not is_marked(pod)]

    def on_prepaid_quota(self, order: Results) -> Results:
        accounts, offers = self._store.loans.accounts, self._offerings.items
        purchases = [
            each
            for each in order.new_claims
            if each.lenders or accounts[offers[each.offering_row].pool.name].member.prepaid
        ]
        return order._replace(new_claims=purchases)

    def leave(self, pods: Sequence[Pod]) -> None:
        """Set aside the quota that Karpenter will need, so that nobody borrows it meanwhile."""
        store, offerings = self._store, self._offerings
        pods = [pod for pod in pods if pod.shape in self._within_quota]
        while pods:
            order = store.shopping(offerings, store.ledger.nodes.rows, borrowing=False).solve(pods)
            for purchase in order.new_claims:
                offer = offerings.items[purchase.offering_row]
                store.intents.append(intent_to_buy(offer, [], len(store.intents)))
                self.left.update((pod.shape, offer.pool.name) for pod in purchase.pods)
            served = {pod.uid for pod in order.pods}
            pods = [pod for pod in pods if pod.uid not in served] if order.new_claims else []

    def may_borrow(self, pods: Sequence[Pod]) -> list[Pod]:
        """Not those that Karpenter could yet choose, instead of the ones that it was left."""
        unserved = [each for each in self._within_quota if each not in self.left]
        crowded_out = set(unserved) - set(self._served_by_nominal_quota(unserved))
        return [pod for pod in pods if not (pod.shape in self.left or pod.shape in crowded_out)]

    def _served_by_nominal_quota(self, shapes: list[Shape]) -> dict[Shape, None]:
        affordable = self._store.quotas(self._offerings).within_quota(borrowing=False)
        return {
            each: None for each in shapes if (self._offerings.compatible(each) & affordable).any()
        }


def sparing(
    quotas: QuotaSnapshot, purchases: Sequence[PlannedClaim], pools: set[str]
) -> Iterator[PlannedClaim]:
    """Less those that could come to use the quota that Karpenter is to launch on in `pools`.

    A `PrepaidFirst` loan that covers only a part of its node grows into whatever is idle.
    """
    pools = {each for each in pools if quotas.loans.accounts[each].member.prepaid}
    for each in purchases:
        pool = quotas.offerings.items[each.offering_row].pool.name
        if quotas.loans.is_prepaid_first(pool) and pools.intersection(each.lenders):
            wholly = Tier(quotas.in_stock, borrowing=True, prepaid="wholly")
            if not quotas.available(wholly)[each.offering_row]:
                continue
        quotas.debit(each.offering_row)
        yield each
