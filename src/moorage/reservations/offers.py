"""Give each pod the search that suits what reservations offer it."""

from collections import Counter
from collections.abc import Hashable

from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.annotations import ReservationOptions
from moorage.api.koordinator.reservation import OwnerRule
from moorage.placement.framework import IncomingPod
from moorage.placement.select import NodeSelection, NodeSelections
from moorage.reservations.admission import objection
from moorage.reservations.cache import ReservationCache
from moorage.reservations.joining import OwnerSearch
from moorage.reservations.offer import MatchedReservations

_NO_WISH = ReservationOptions()
_MOST_OFFERS = 10_000


class OwnerSelections:
    def __init__(self, cache: ReservationCache, selections: NodeSelections) -> None:
        self._cache, self._selections = cache, selections
        self._offers: dict[Hashable, MatchedReservations] = {}
        self._revision = -1

    def selection_for(self, pod: Pod) -> NodeSelection:
        cache, selections, shape = self._cache, self._selections, pod.shape
        rules = cache.owners.rules_for(pod) if cache.owners else ()
        wish = shape.reservation_options
        if not (rules or wish.affinity or wish.ignores):
            return selections.ordinary(shape)
        offer = self._offer(rules, shape)
        if selection := selections.get((shape, offer)):
            return selection
        if wish.ignores:
            selection = selections.new(IncomingPod(cache.ledger, shape, offer.holds))
        else:
            selection = OwnerSearch(selections, shape, offer)
        return selections.keep((shape, offer), selection)

    def _offer(self, rules: tuple[OwnerRule, ...], shape: Shape) -> MatchedReservations:
        revision = self._cache.revision + self._cache.ledger.nodes.revision
        if revision != self._revision or len(self._offers) > _MOST_OFFERS:
            self._revision = revision
            self._offers.clear()
        key = rules if shape.reservation_options == _NO_WISH else (rules, shape)
        offer = self._offers.get(key)
        if offer is None:
            offer = self._offers[key] = self._new_offer(rules, shape)
        return offer

    def _new_offer(self, rules: tuple[OwnerRule, ...], shape: Shape) -> MatchedReservations:
        cache = self._cache
        if shape.reservation_options.ignores:
            return MatchedReservations([*cache.holds.values(), *cache.arriving.values()], Counter())
        welcoming = []
        objections: Counter[str] = Counter()
        for reservation in cache.owners.under(rules):
            for hold in cache.holds_of(reservation.uid):
                if node := cache.ledger.nodes.nodes[hold.row]:
                    if reason := objection(reservation, node, shape):
                        objections[reason] += 1
                    else:
                        welcoming.append(hold)
        return MatchedReservations(welcoming, objections)
