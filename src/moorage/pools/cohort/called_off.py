"""Follow the replacements of drains that are called off.

A replacement is launched on the quota of the node that it replaces. If that node stays after all,
the quota is spent twice, just as after a race.
"""

from collections.abc import Sequence

from moorage.pools.disruption.candidates import DisruptionCandidate
from moorage.pools.machine import Machine, Phase, in_phase
from moorage.pools.state import PoolState


class CalledOffReplacements:
    def __init__(self, state: PoolState) -> None:
        self._state = state
        self._awaited: dict[str, tuple[str, ...]] = {}  # By the machine that they are to replace.
        self.names: set[str] = set()

    def follow(self) -> None:
        for name, replacements in self._awaited.items():
            old = self._state.by_name.get(name)
            if old and old.phase is Phase.READY and not self._is_kept_for_daemons(old):
                self.names.update(replacements)
        draining = in_phase(self._state.draining, Phase.DRAINING)
        self._awaited = {old.name: old.drain.replacements for old in draining if old.drain}
        self.names &= self._state.by_name.keys()

    def forget(self, machines: Sequence[Machine]) -> None:
        """Note that the quotas allow these machines, so that a later cut takes none of them."""
        # A draining node was left out of that count, and its drain may yet be called off.
        if self.names and not any(one.drain and not one.is_deleted for one in machines):
            self.names -= {machine.name for machine in machines}

    def _is_kept_for_daemons(self, old: Machine) -> bool:
        """Say whether the node's pods have all moved, so that it goes once its daemons may."""
        if not (old.claim and old.node):
            return False
        node = DisruptionCandidate(self._state.ledger, old)
        return node.is_empty and bool(node.evicted_daemons) and not node.holds_a_reservation
