"""The simulations that a question is asked of: one cluster, or a hub and its members."""

from typing import TYPE_CHECKING, NamedTuple

from moorage.api.errors import InputError
from moorage.api.meta.documents import Note
from moorage.api.meta.wire import shown
from moorage.simulation import Simulation
from moorage.simulation.subjects import split_member

if TYPE_CHECKING:
    from moorage.simulation.karmada import FleetSimulation


class World(NamedTuple):
    local: Simulation  # The only cluster, or the hub.
    notes: list[Note]  # From reading the input.
    fleet: "FleetSimulation | None" = None

    @property
    def places(self) -> dict[str, Simulation]:
        """The local cluster under no name, and each member that is planned in full."""
        planned = self.fleet.planned if self.fleet else {}
        return {"": self.local} | {name: each.simulation for name, each in planned.items()}

    def settle(self) -> None:
        (self.fleet or self.local).settle()

    def narrowed(self, text: str) -> tuple[dict[str, Simulation], str]:
        """Where to look for what may be written `MEMBER:Kind/name`, and the rest of the text."""
        member, rest = split_member(text)
        if not member:
            return self.places, rest
        if member not in self.places:
            raise InputError(
                f"{shown(text)} matches nothing; no node or pool is in {shown(member)}"
            )
        return {member: self.places[member]}, rest
