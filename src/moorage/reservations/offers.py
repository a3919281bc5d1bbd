"""Give each pod the search that suits what reservations offer it."""

from collections import Counter
from collections.abc import Hashable

from moorage.api.core.pod import Pod, Shape
from moorage.api.koordinator.annotations import Wish
from moorage.api.koordinator.reservation import OwnerRule
from moorage.placement.framework import Newcomer
from moorage.placement.select import Search, Searches
from moorage.reservations.admission import objection
from moorage.reservations.cache import Book
from moorage.reservations.joining import OwnerSearch
from moorage.reservations.offer import Offer

_NO_WISH = Wish()
_MOST_OFFERS = 10_000


class Offers:
    def __init__(self, book: Book, searches: Searches) -> None:
        self._book, self._searches = book, searches
        self._offers: dict[Hashable, Offer] = {}
        self._revision = -1

    def search_for(self, pod: Pod) -> Search:
        book, searches, shape = self._book, self._searches, pod.shape
        rules = book.owners.rules_for(pod) if book.owners else ()
        wish = shape.wish
        if not (rules or wish.affinity or wish.ignores):
            return searches.ordinary(shape)
        offer = self._offer(rules, shape)
        if search := searches.get((shape, offer)):
            return search
        if wish.ignores:
            search = searches.new(Newcomer(book.ledger, shape, offer.holds))
        else:
            search = OwnerSearch(searches, shape, offer)
        return searches.keep((shape, offer), search)

    def _offer(self, rules: tuple[OwnerRule, ...], shape: Shape) -> Offer:
        revision = self._book.revision + self._book.ledger.nodes.revision
        if revision != self._revision or len(self._offers) > _MOST_OFFERS:
            self._revision = revision
            self._offers.clear()
        key = rules if shape.wish == _NO_WISH else (rules, shape)
        offer = self._offers.get(key)
        if offer is None:
            offer = self._offers[key] = self._new_offer(rules, shape)
        return offer

    def _new_offer(self, rules: tuple[OwnerRule, ...], shape: Shape) -> Offer:
        book = self._book
        if shape.wish.ignores:
            return Offer([*book.holds.values(), *book.arriving.values()], Counter())
        welcoming = []
        objections: Counter[str] = Counter()
        for reservation in book.owners.under(rules):
            for hold in book.holds_of(reservation.uid):
                if node := book.ledger.nodes.nodes[hold.row]:
                    if reason := objection(reservation, node, shape):
                        objections[reason] += 1
                    else:
                        welcoming.append(hold)
        return Offer(welcoming, objections)
