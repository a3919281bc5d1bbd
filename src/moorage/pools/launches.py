"""Claims in flight. Each stands in the ledger as a node from its decision until its node is ready."""

import math
from collections.abc import Iterable
from typing import Protocol

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from moorage.api.actions import Create, Delete
from moorage.api.nodes import Node
from moorage.api.pods import Pod
from moorage.api.pools import NodeClaim, parse_node_claim
from moorage.api.quantity import Resources
from moorage.api.selectors import HOSTNAME, Labels
from moorage.api.taints import NOT_READY, UNREACHABLE, Taint
from moorage.ledger.ledger import Ledger
from moorage.ledger.writes import Writes
from moorage.pools.cart import Purchase
from moorage.pools.catalog import StockKey, stock_key
from moorage.pools.claims import claim_document, claim_name, packed_for
from moorage.pools.inventory import Inventory, Machine
from moorage.pools.shopping import Order
from moorage.pools.showroom import Showroom, daemon_shapes, room_beside_daemons

# Karpenter's own periods.
_LAUNCH_PATIENCE_SECONDS = 5 * 60
_REGISTRATION_PATIENCE_SECONDS = 15 * 60
_AVOIDANCE_SECONDS = 3 * 60
_PASSING_TAINTS = {
    NOT_READY,
    UNREACHABLE,
    "karpenter.sh/unregistered",
    "node.cloudprovider.kubernetes.io/uninitialized",
}


class Usher(Protocol):
    """Whoever looks after the pods that wait."""

    def seat(self, pod: Pod, row: int) -> bool:
        """Give a pod this node, if it fits."""

    def save_seats(self, seats: Iterable[tuple[str, str]]) -> None:
        """Send pods with these seat keys to these nodes, when they turn up."""

    def move_in(self, moves: dict[int, int | None]) -> None:
        """Each expected node has become the real one in another row, or never will."""


class Launches:
    def __init__(self, ledger: Ledger, writes: Writes, inventory: Inventory, usher: Usher) -> None:
        self._ledger, self._writes, self._inventory, self._usher = ledger, writes, inventory, usher
        self.expected: dict[str, StockKey] = {}  # By the name of the claim.
        self.avoided: dict[StockKey, float] = {}  # Offerings that failed, and until when.
        self.next_wake = math.inf
        self._reviewed = -1

    def place(self, order: Order, showroom: Showroom, now: float) -> bool:
        """Buy the order's nodes and seat its pods. False if no pod would take its seat."""
        ledger, rows = self._ledger, dict(order.seats)
        named = self._expect_purchases(order.purchases, showroom)
        for name, purchase in named.items():
            row = ledger.row_of(expected_name(name))
            rows.update((pod.uid, row) for pod in purchase.pods)
        seated = {pod.uid for pod in order.pods if self._usher.seat(pod, rows[pod.uid])}
        for name, purchase in named.items():
            if pods := [pod for pod in purchase.pods if pod.uid in seated]:
                self._create(name, purchase._replace(pods=pods), showroom, now)
            else:
                del self.expected[name]
                ledger.set_node(expected_name(name), None)
        return bool(seated)

    def place_for_replacements(self, order: Order, showroom: Showroom, now: float) -> dict[str, Purchase]:
        """Buy nodes for pods that have yet to be evicted. Returns them by the claims' names."""
        named = self._expect_purchases(order.purchases, showroom)
        for name, purchase in named.items():
            self._create(name, purchase, showroom, now)
        return named

    def see(self, claim: NodeClaim) -> None:
        self._writes.forget(_write_id(claim.name))

    def review(self, now: float, *, gives_up: bool) -> None:
        """Follow claims as they appear, get their nodes, or fail."""
        inventory, ledger = self._inventory, self._ledger
        if self._reviewed == inventory.revision and now < self.next_wake:
            return
        self._reviewed = inventory.revision
        self.avoided = {key: until for key, until in self.avoided.items() if until > now}
        self.next_wake = math.inf
        live = {m.name: m for m in inventory.machines if m.claim and not m.terminating}
        moves: dict[str, str] = {}
        for name, key in list(self.expected.items()):
            machine = live.get(name)
            if machine is None:
                self.avoided[key] = now + _AVOIDANCE_SECONDS
            elif _is_coming(machine):
                continue
            moves[expected_name(name)] = machine.node.name if machine and machine.node else ""
            del self.expected[name]
        rows = {ledger.row_of(name): ledger.nodes.row_of.get(to) for name, to in moves.items()}
        for name in moves:
            ledger.set_node(name, None)
        if rows:
            self._usher.move_in(rows)
        for machine in filter(_is_coming, live.values()):
            self._await(machine, now, gives_up)
        self.next_wake = min([self.next_wake, *self.avoided.values()])

    def _await(self, machine: Machine, now: float, gives_up: bool) -> None:
        claim = machine.claim
        assert claim
        if machine.name not in self.expected and machine.allocatable:
            name, taints = expected_name(machine.name), claim.spec.taints
            labels = {**machine.labels, HOSTNAME: name}
            node = Node(name, labels=labels, allocatable=machine.allocatable, taints=taints)
            daemons = daemon_shapes(self._inventory.daemon_sets.values())
            self._expect(machine.name, node, room_beside_daemons(self._ledger, node, daemons))
            seats = (key for key, n in packed_for(claim).items() for _ in range(min(n, 1000)))
            self._usher.save_seats((key, name) for key in seats)
        patience = _REGISTRATION_PATIENCE_SECONDS if claim.provider_id else _LAUNCH_PATIENCE_SECONDS
        if gives_up and not machine.node and claim.uid != _write_id(claim.name):
            if now < claim.created + patience:
                self.next_wake = min(self.next_wake, claim.created + patience)
            elif self._writes.is_clear(claim.uid):
                self._writes.send(Delete(claim))

    def _expect_purchases(self, purchases: list[Purchase], showroom: Showroom) -> dict[str, Purchase]:
        named = {}
        taken = {*self._inventory.claims, *self._ledger.nodes.row_of}
        for purchase in purchases:
            offer = showroom.offers[purchase.offer]
            name = claim_name(offer.pool, purchase.pods, taken)
            taken.add(name)
            named[name] = purchase
            self._expect(name, offer.as_node(expected_name(name)), showroom.room_on(purchase.offer))
        return named

    def _expect(self, claim: str, node: Node, room: Resources) -> None:
        self.expected[claim] = stock_key(node.labels)
        self._ledger.set_node(node.name, replace(node, allocatable=room, expected=True))

    def _create(self, name: str, purchase: Purchase, showroom: Showroom, now: float) -> None:
        row, pods, lenders = purchase
        offer, room = showroom.offers[row], showroom.room_on(row)
        document = claim_document(name, offer, room, pods, lenders, self._inventory.digest)
        claim = parse_node_claim(Raw(msgspec.json.encode(document)), "")
        claim = replace(claim, uid=_write_id(name), created=now)
        self._inventory.see(claim, exists=True)
        self._writes.send(Create(claim, document))


def expected_name(claim: str) -> str:
    return f"{claim}.expected"


def _write_id(claim: str) -> str:
    return f"NodeClaim/{claim}"


def _is_coming(machine: Machine) -> bool:
    """Whether its node is yet to take pods."""
    claim, node = machine.claim, machine.node
    if claim is None or claim.initialized is not None:
        # The two watches are not ordered, so the node may not have been seen yet.
        return claim is not None and node is None
    if node is None:
        return True
    passing = _PASSING_TAINTS | {taint.key for taint in claim.spec.startup_taints}
    has_devices = all(node.allocatable.get(name) for name, n in claim.requests.items() if n)
    return not has_devices or any(taint.key in passing for taint in node.taints)
