"""Take a node away: taint it, wait for its replacement, evict its pods, delete its claim.

The node's annotation holds all that there is to know, so a drain survives a restart.
"""

import math
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from moorage.api.actions import Delete, Evict, Patch
from moorage.api.core.node import DRAIN_TAINT, Node
from moorage.api.core.taints import CORDON
from moorage.api.errors import FieldError
from moorage.api.karpenter.labels import DRAIN_TAINTED, DRAINING
from moorage.api.meta.documents import Json
from moorage.api.meta.times import format_time, parse_time
from moorage.ledger.ledger import Ledger
from moorage.ledger.writes import Writes
from moorage.pools.cohort.limits import Limits
from moorage.pools.disruption.candidates import DisruptionCandidate, PdbLimits, protected_until
from moorage.pools.state import EXPIRED, RECLAIMED, Inventory, Machine

EMPTY = "Empty"
DRIFTED = "Drifted"
UNDERUTILIZED = "Underutilized"

# A drain that is only meant to save money or tidy up is called off after this long.
_PATIENCE_SECONDS = 30 * 60


class Drains:
    def __init__(
        self, ledger: Ledger, writes: Writes, inventory: Inventory, limits: Limits
    ) -> None:
        self._ledger, self._writes, self._inventory = ledger, writes, inventory
        self._limits = limits
        self.spared: Collection[str] = ()  # Nodes that another scheduler is about to fill.
        self.next_wake = math.inf

    @property
    def under_way(self) -> list[Machine]:
        return [each for each in self._inventory.machines if each.draining and each.claim]

    def may_start(self, machine: Machine) -> bool:
        node = machine.node
        return (
            node is not None and node.name not in self.spared and self._writes.can_write(node.uid)
        )

    def start(
        self, machines: Iterable[Machine], reason: str, now: float, replacements: Iterable[str] = ()
    ) -> None:
        record = " ".join((reason, format_time(now), *replacements))
        for node in (each.node for each in machines):
            assert node
            assert node.pool_info
            self._writes.send(drain_patch(node, record))
            annotations = {**node.pool_info.annotations, DRAINING: record, DRAIN_TAINTED: "true"}
            pool_info = replace(node.pool_info, annotations=annotations)
            decided = replace(node, taints=(*node.taints, DRAIN_TAINT), pool_info=pool_info)
            self._ledger.set_node(node.name, decided)
            self._inventory.see(decided, exists=True)

    def advance(self, now: float, awaited: Collection[str]) -> None:
        """`awaited` are the claims whose nodes are not ready."""
        self.next_wake = math.inf
        allowance = PdbLimits(self._ledger)
        for machine in self.under_way:
            claim, node = machine.claim, machine.node
            if not (claim and node and node.pool_info):
                continue
            if machine.terminating or not all(map(self._writes.can_write, (claim.uid, node.uid))):
                continue
            reason, replacements = machine.draining, machine.replacements
            since = _began(node.pool_info.annotations[DRAINING])
            candidate = DisruptionCandidate(self._ledger, machine)
            deadline = since + (claim.grace_period if reason == EXPIRED else _PATIENCE_SECONDS)
            lost_its_replacement = not self._inventory.claims.keys() >= replacements
            if candidate.hold_a_reservation or (reason == EMPTY and candidate.movable):
                self._writes.send(drain_patch(node, None))
            elif _are_all_latecomers(candidate, since) or (reason == EXPIRED and now >= deadline):
                if self._is_limit_lowered(machine):
                    self._writes.send(Delete(claim))
            elif now >= deadline or (machine.may_yet_stay and lost_its_replacement):
                self._writes.send(drain_patch(node, None))
            else:
                self.next_wake = min(self.next_wake, deadline)
                if replacements.isdisjoint(awaited) and self._is_limit_lowered(machine):
                    self._evict(candidate, allowance, now)

    def _is_limit_lowered(self, machine: Machine) -> bool:
        """Karpenter would refill a limit that is still raised, as soon as the node is empty."""
        return machine.draining != RECLAIMED or self._limits.make_room_for([machine.pool])

    def _evict(self, candidate: DisruptionCandidate, allowance: PdbLimits, now: float) -> None:
        for pod in (each.pod for each in candidate.movable):
            if (until := protected_until(pod, now)) > now:
                self.next_wake = min(self.next_wake, until)
            elif pod.node and allowance.take([pod]) and self._writes.can_write(pod.uid):
                self._writes.send(Evict(pod))


def drain_patch(node: Node, record: str | None) -> Patch:
    """Return the write that begins a drain or, given no record, calls it off."""
    assert node.pool_info
    taints = [taint for taint in node.pool_info.taints_as_stored if taint["key"] != DRAINING]
    if record:
        taints.append({"key": DRAIN_TAINT.key, "effect": DRAIN_TAINT.effect})
    spec: Json = {"taints": taints or None}
    if not record and drains_by_cordon(node):
        spec["unschedulable"] = None
    annotations = {DRAINING: record, DRAIN_TAINTED: "true" if record else None}
    return Patch(node, {"metadata": {"annotations": annotations}, "spec": spec})


def drains_by_cordon(node: Node) -> bool:
    """Say whether version 0.1.0 began the node's drain. No other cordon is Moorage's to lift."""
    return node.is_draining and not (node.pool_info and DRAIN_TAINTED in node.pool_info.annotations)


def _are_all_latecomers(candidate: DisruptionCandidate, since: float) -> bool:
    """Another scheduler would put such a pod back after each eviction, so it goes with the node."""
    pods = (each.pod for each in candidate.movable)
    node = candidate.machine.node
    taint = CORDON if node and drains_by_cordon(node) else DRAIN_TAINT
    return all(
        pod.created > since and taint.is_tolerated(pod.shape.needs.tolerations) for pod in pods
    )


def _began(record: str) -> float:
    try:
        return parse_time("".join(record.split()[1:2]), "")
    except FieldError:
        return 0
