"""Claims in flight. Each stands in the ledger as a node until its real one is ready."""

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
from moorage.api.selectors import HOSTNAME
from moorage.api.taints import NOT_READY, UNREACHABLE
from moorage.ledger.writes import Writes
from moorage.pools.cart import Purchase
from moorage.pools.catalog import StockKey, stock_key
from moorage.pools.claims import claim_document, claim_name, packed_for
from moorage.pools.inventory import Machine
from moorage.pools.shopping import Order
from moorage.pools.showroom import Showroom, daemon_shapes, room_beside_daemons
from moorage.pools.store import Store

# Karpenter's own periods.
_LAUNCH_PATIENCE_SECONDS = 5 * 60
_REGISTRATION_PATIENCE_SECONDS = 15 * 60
_AVOIDANCE_SECONDS = 3 * 60
_PAUSE_SECONDS = 10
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

    def save_seats(self, seats: Iterable[tuple[str, str]], *, afresh: bool = False) -> None:
        """Send pods with these seat keys to these nodes, when they turn up."""

    def move_in(self, moves: dict[int, int | None]) -> None:
        """Each expected node has become the real one in another row, or never will."""


class Launches:
    def __init__(self, store: Store, writes: Writes, usher: Usher) -> None:
        self._store, self._ledger, self._inventory = store, store.ledger, store.inventory
        self._writes, self._usher = writes, usher
        self.expected: dict[str, StockKey] = {}  # By the name of the claim.
        self.paused_until = -math.inf
        self._refused: set[str] = set()
        self.next_wake = math.inf
        self._reviewed = -1

    def place(self, order: Order, showroom: Showroom, now: float) -> bool:
        """Buy the order's nodes and seat its pods. False if no pod would take its seat."""
        ledger, rows = self._ledger, dict(order.seats)
        named = self.name(order, showroom)
        self._expect_purchases(named, showroom)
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

    def name(self, order: Order, showroom: Showroom) -> dict[str, Purchase]:
        named = {}
        taken = {*self._inventory.claims, *self._ledger.nodes.row_of}
        for purchase in order.purchases:
            name = claim_name(showroom.offers[purchase.offer].pool, purchase.pods, taken)
            taken.add(name)
            named[name] = purchase
        return named

    def buy(self, named: dict[str, Purchase], showroom: Showroom, now: float) -> None:
        """For pods that have yet to be evicted."""
        self._expect_purchases(named, showroom)
        for name, purchase in named.items():
            self._create(name, purchase, showroom, now)

    def undo(self, claim: NodeClaim) -> None:
        """The API server refused it, which is no fault of the offering."""
        self._refused.add(claim.name)
        self._inventory.see(claim, exists=False)

    def see(self, claim: NodeClaim) -> None:
        self._writes.forget(_write_id(claim.name))

    def review(self, now: float, *, gives_up: bool) -> None:
        """Follow claims as they appear, get their nodes, or fail."""
        inventory, ledger = self._inventory, self._ledger
        if self._reviewed == inventory.revision and now < self.next_wake:
            return
        avoided = self._store.avoided
        for key in [key for key, until in avoided.items() if until <= now]:
            del avoided[key]
            inventory.revision += 1
        self._reviewed = inventory.revision
        self.next_wake = math.inf
        live = {m.name: m for m in inventory.machines if m.claim and not m.terminating}
        moves: dict[str, str] = {}
        for name, key in list(self.expected.items()):
            machine = live.get(name)
            if name in self._refused:
                self.paused_until = now + _PAUSE_SECONDS
            elif machine is None:
                avoided[key] = now + _AVOIDANCE_SECONDS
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
        self._refused.clear()
        resumes = self.paused_until if self.paused_until > now else math.inf
        self.next_wake = min(self.next_wake, resumes, *avoided.values())

    def _await(self, machine: Machine, now: float, gives_up: bool) -> None:
        claim = machine.claim
        assert claim
        if machine.name not in self.expected and machine.allocatable and claim.initialized is None:
            name, taints = expected_name(machine.name), claim.spec.taints
            labels = {**machine.labels, HOSTNAME: name}
            node = Node(name, labels=labels, allocatable=machine.allocatable, taints=taints)
            daemons = daemon_shapes(self._inventory.daemon_sets.values())
            self._expect(machine.name, node, room_beside_daemons(self._ledger, node, daemons))
            seats = (key for key, n in packed_for(claim).items() for _ in range(min(n, 1000)))
            self._usher.save_seats((key, name) for key in seats)
        patience = _REGISTRATION_PATIENCE_SECONDS if claim.provider_id else _LAUNCH_PATIENCE_SECONDS
        if now < claim.created + patience:
            self.next_wake = min(self.next_wake, claim.created + patience)
        elif claim.uid == _write_id(claim.name):  # It came and went while the watch was down.
            self._writes.forget(claim.uid)
            self._inventory.see(claim, exists=False)
            self.next_wake = now
        elif gives_up and not machine.node and self._writes.is_clear(claim.uid):
            self._writes.send(Delete(claim))

    def _expect_purchases(self, named: dict[str, Purchase], showroom: Showroom) -> None:
        for name, purchase in named.items():
            node = showroom.offers[purchase.offer].as_node(expected_name(name))
            self._expect(name, node, showroom.room_on(purchase.offer))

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
    has_devices = all(
        node.allocatable.get(name) for name, n in claim.requests.items() if n and "/" in name
    )
    return not has_devices or any(taint.key in passing for taint in node.taints)
