"""Claims in flight. Each stands in the ledger as a node until its real one is ready."""

import math

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from moorage.api.actions import Create, Delete
from moorage.api.core.node import Node
from moorage.api.core.taints import NOT_READY, UNREACHABLE
from moorage.api.karpenter.labels import DO_NOT_DISRUPT
from moorage.api.karpenter.nodepool import NodeClaim, parse_node_claim
from moorage.api.meta.objects import Object
from moorage.api.meta.quantity import Resources
from moorage.api.meta.selectors import HOSTNAME
from moorage.ledger.writes import Writes
from moorage.pools.cohort.limits import Limits
from moorage.pools.karpenter.do_not_disrupt import GUARD
from moorage.pools.nodeclaim.template import claim_document, claim_name, is_ours, packed_for
from moorage.pools.offerings.catalog import offering_key
from moorage.pools.offerings.offerings import Offerings, daemon_shapes, free_beside_daemons
from moorage.pools.provisioning.solver import PlannedClaim, Results
from moorage.pools.state import Machine
from moorage.pools.store import Store
from moorage.pools.usher import Usher

# Karpenter's own periods.
_LAUNCH_PATIENCE_SECONDS = 5 * 60
_REGISTRATION_PATIENCE_SECONDS = 15 * 60
_AVOIDANCE_SECONDS = 3 * 60
# Karpenter does nothing else while any claim is not launched.
_STALL_SECONDS = 60
_PAUSE_SECONDS = 10
_REQUEST_SECONDS = 60  # After which an API server gives a request up.
_PASSING_TAINTS = {
    NOT_READY,
    UNREACHABLE,
    "karpenter.sh/unregistered",
    "node.cloudprovider.kubernetes.io/uninitialized",
}


class NodeClaimLifecycle:
    def __init__(self, store: Store, writes: Writes, usher: Usher, *, in_charge: bool) -> None:
        self.in_charge = in_charge  # Otherwise Karpenter makes claims too.
        self._store, self._ledger, self._inventory = store, store.ledger, store.inventory
        self._writes, self._usher = writes, usher
        self.expected: dict[str, Node] = {}  # By the name of the claim.
        self._unproven: set[str] = set()  # Our own claims that have not been seen to launch.
        self._unsized_until = -math.inf
        self._held: dict[str, tuple[Create, int]] = {}  # With how many machines each replaces.
        self.paused_until = -math.inf
        self._refused: set[str] = set()
        self._abandoned: dict[str, float] = {}
        self.next_wake = math.inf
        self._reviewed = -1

    def place(self, order: Results, offerings: Offerings, now: float) -> bool:
        """Buy the order's nodes and seat its pods. False if no pod would take its seat."""
        ledger, rows = self._ledger, dict(order.on_existing_nodes)
        named = self.name(order, offerings)
        self._expect_purchases(named, offerings)
        for name, purchase in named.items():
            row = ledger.row_of(expected_name(name))
            rows.update((pod.uid, row) for pod in purchase.pods)
        seated = {pod.uid for pod in order.pods if self._usher.seat(pod, rows[pod.uid])}
        for name, purchase in named.items():
            if pods := [pod for pod in purchase.pods if pod.uid in seated]:
                self._writes.send(self._draft(name, purchase._replace(pods=pods), offerings, now))
            else:
                del self.expected[name]
                ledger.set_node(expected_name(name), None)
        return bool(seated)

    def name(self, order: Results, offerings: Offerings) -> dict[str, PlannedClaim]:
        named = {}
        taken = {*self._inventory.claims, *self._ledger.nodes.row_of}
        for purchase in order.new_claims:
            name = claim_name(offerings.items[purchase.offering_row].pool, purchase.pods, taken)
            taken.add(name)
            named[name] = purchase
        return named

    def buy(self, named: dict[str, PlannedClaim], offerings: Offerings, now: float) -> None:
        """Replacements for the machines being drained. They are made by `release`."""
        self._expect_purchases(named, offerings)
        for name, purchase in named.items():
            replaced = sum(name in each.replacements for each in self._inventory.machines)
            self._held[name] = self._draft(name, purchase, offerings, now), replaced

    def release(self, limits: Limits) -> None:
        """Make each replacement once its drains are on record and its loan is debited."""
        inventory = self._inventory
        for name, (create, replaced) in list(self._held.items()):
            machines = [each for each in inventory.machines if name in each.replacements]
            is_recorded = all(self._writes.can_write(m.node.uid) for m in machines if m.node)
            claim = inventory.claims.get(name)
            if claim is None or len(machines) < replaced:
                del self._held[name]
                self._unproven.discard(name)
                inventory.see(create.target, exists=False)
            elif is_recorded and limits.make_room_for([claim.pool]):
                del self._held[name]
                self._writes.send(create)

    def is_stored(self, item: Object) -> bool:
        """False for a claim that has only been decided on."""
        return item.uid != _write_id(item.name)

    def awaits_karpenter(self, now: float) -> bool:
        """Until its claims are launched, there is no telling what quota and pods they take."""
        return now < self._unsized_until

    def undo(self, claim: NodeClaim) -> None:
        """The API server refused it, which is no fault of the offering."""
        self._refused.add(claim.name)
        self._inventory.see(claim, exists=False)

    def see(self, claim: NodeClaim) -> None:
        self._writes.forget(_write_id(claim.name))
        self._abandoned.pop(claim.name, None)

    def review(self, now: float) -> None:
        """Follow claims as they appear, get their nodes, or fail."""
        inventory = self._inventory
        if self._reviewed == inventory.revision and now < self.next_wake:
            return
        if now >= self.next_wake:
            inventory.revision += 1  # What was put off or avoided is worth another try.
        avoided = self._store.avoided
        for key in [key for key, until in avoided.items() if until <= now]:
            del avoided[key]
        self._reviewed = inventory.revision
        self.next_wake, self._unsized_until = math.inf, -math.inf
        live = {m.name: m for m in inventory.machines if m.claim and not m.terminating}
        self._end_expectations(live, now)
        self._unproven.clear()
        for machine in filter(_is_coming, live.values()):
            self._await(machine)
            self._watch_the_clock(machine, now)
        self._refused.clear()
        times = (self.next_wake, self.paused_until, self._unsized_until, *avoided.values())
        self.next_wake = min(time for time in (*times, math.inf) if time > now)

    def _end_expectations(self, live: dict[str, Machine], now: float) -> None:
        ledger, moves = self._ledger, dict[str, str]()
        for name, node in list(self.expected.items()):
            machine = live.get(name)
            if name in self._refused:
                self.paused_until = now + _PAUSE_SECONDS
            elif machine is None and name in self._unproven:
                self._store.avoided[offering_key(node.labels)] = now + _AVOIDANCE_SECONDS
            elif machine and _is_coming(machine) and _is_as_expected(machine, node):
                continue
            arrived = machine.node if machine and not _is_coming(machine) else None
            moves[node.name] = arrived.name if arrived else ""
            del self.expected[name]
        rows = {ledger.row_of(name): ledger.nodes.row_of.get(to) for name, to in moves.items()}
        for name in moves:
            ledger.set_node(name, None)
        if rows:
            self._usher.move_in(rows)

    def _await(self, machine: Machine) -> None:
        claim = machine.claim
        assert claim
        if machine.name not in self.expected and machine.allocatable:
            name, taints = expected_name(machine.name), claim.spec.taints
            labels = {**machine.labels, HOSTNAME: name}
            node = Node(name, labels=labels, allocatable=machine.allocatable, taints=taints)
            daemons = daemon_shapes(self._inventory.daemon_sets.values())
            self._expect(machine.name, node, free_beside_daemons(self._ledger, node, daemons))
            seats = (key for key, n in packed_for(claim).items() for _ in range(min(n, 1000)))
            self._usher.save_seats((key, name) for key in seats)

    def _watch_the_clock(self, machine: Machine, now: float) -> None:
        claim = machine.claim
        assert claim
        patience = _REGISTRATION_PATIENCE_SECONDS
        is_stalling = not (claim.provider_id or machine.node)
        if is_stalling and is_ours(claim):
            self._unproven.add(claim.name)
            patience = _LAUNCH_PATIENCE_SECONDS if self.in_charge else _STALL_SECONDS
        elif is_stalling:
            patience = _LAUNCH_PATIENCE_SECONDS
            if not self.in_charge:
                self._unsized_until = max(self._unsized_until, claim.created + _STALL_SECONDS)
        may_delete = self.in_charge or claim.name in self._unproven
        if now < claim.created + patience:
            self.next_wake = min(self.next_wake, claim.created + patience)
        elif not self.is_stored(claim):  # It was lost, or came and went while the watch was down.
            self._abandon(claim, now)
        elif may_delete and not machine.node and self._writes.can_write(claim.uid):
            self._writes.send(Delete(claim))

    def _abandon(self, claim: NodeClaim, now: float) -> None:
        """Its quota stays taken for as long as the last attempt to make it could still land."""
        if self._writes.in_flight(claim.uid):
            self._writes.forget(claim.uid)
            self._abandoned[claim.name] = now + _REQUEST_SECONDS
        if now < (until := self._abandoned.get(claim.name, now)):
            self.next_wake = min(self.next_wake, until)
        else:
            self._abandoned.pop(claim.name, None)
            self._inventory.see(claim, exists=False)
            self.next_wake = min(self.next_wake, now + 1)

    def _expect_purchases(self, named: dict[str, PlannedClaim], offerings: Offerings) -> None:
        for name, purchase in named.items():
            node = offerings.items[purchase.offering_row].as_node(expected_name(name))
            self._expect(name, node, offerings.free_on(purchase.offering_row))

    def _expect(self, claim: str, node: Node, room: Resources) -> None:
        self.expected[claim] = node
        self._ledger.set_node(node.name, replace(node, allocatable=room, expected=True))

    def _draft(self, name: str, purchase: PlannedClaim, offerings: Offerings, now: float) -> Create:
        row, pods, lenders = purchase
        offer, room = offerings.items[row], offerings.free_on(row)
        document = claim_document(name, offer, room, pods, lenders, self._inventory.digest)
        annotations = document["metadata"]["annotations"]
        if not (self.in_charge or annotations.get(DO_NOT_DISRUPT) == "true"):
            annotations |= GUARD
        claim = parse_node_claim(Raw(msgspec.json.encode(document)), "")
        claim = replace(claim, uid=_write_id(name), created=now)
        self._inventory.see(claim, exists=True)
        self._unproven.add(name)
        return Create(claim, document)


def expected_name(claim: str) -> str:
    return f"{claim}.expected"


def _write_id(claim: str) -> str:
    return f"NodeClaim/{claim}"


def _is_as_expected(machine: Machine, node: Node) -> bool:
    """A claim that allows many kinds of node is only a guess until it is launched."""
    return not machine.allocatable or offering_key(machine.labels) == offering_key(node.labels)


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
