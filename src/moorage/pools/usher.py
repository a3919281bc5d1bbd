"""What pools ask of the engine."""

from collections.abc import Iterable
from typing import Protocol

from moorage.api.core.pod import Pod, Shape


class Usher(Protocol):
    """Whoever looks after the pods that wait."""

    def seat(self, pod: Pod, row: int) -> bool:
        """Give a pod this node, if it fits."""

    def save_seats(self, seats: Iterable[tuple[str, str]], *, afresh: bool = False) -> None:
        """Send pods with these seat keys to these nodes, when they turn up."""

    def move_in(self, moves: dict[int, int | None]) -> None:
        """Each expected node has become the real one in another row, or never will."""

    def waiting(self) -> Iterable[Shape]:
        """Of the pods that fit nowhere."""

    def is_reservation(self, pod: Pod) -> bool:
        """Whether the pod only stands in for one."""

    def is_marked(self, pod: Pod) -> bool:
        """Whether Karpenter may have been told that it is unschedulable."""
