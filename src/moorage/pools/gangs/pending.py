"""A gang as the pools see it: the members that lack a place, and how many of them need one."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from moorage.api.core.pod import Pod, Shape
from moorage.ledger.gangs import Gang
from moorage.ledger.ledger import Ledger


class PendingGang(NamedTuple):
    gang: Gang
    placed: list[Pod]  # These are bound, or wait on the room that they have.
    pods: list[Pod]
    launchable: Container[str]  # By uid. The other pods can only use room that is there anyway.
    domain: str | None  # The value of its topology key, if the placed members fix one.

    @classmethod
    def of(cls, ledger: Ledger, gang: Gang, launchable: Container[str]) -> "PendingGang":
        pods = [pod for pod in gang.pending() if pod.uid not in ledger.pods]
        placed = [member.pod for member in gang.staying()]
        return cls(gang, placed, pods, launchable, gang.domain(ledger.nodes))

    @property
    def shapes(self) -> list[Shape]:
        return list(dict.fromkeys(pod.shape for pod in self.pods))

    def shortfall(self, also_placed: Sequence[Pod] = ()) -> int:
        return self.gang.shortfall_of([*self.placed, *also_placed])

    def needed_of(self, pods: Sequence[Pod]) -> list[Pod]:
        """Return the first of these pods that make up the minimum, and that of each role."""
        chosen, others = self.gang.split_by_need(pods, self.placed)
        return chosen + others[: max(self.shortfall(chosen), not chosen)]
