"""A cluster with reservations, whose rules may ask what the engine knew of it."""

from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from moorage.api.moorage.reservation_set import ReservationSet
from tests.faults.harness import Harness


class ReservationHarness(Harness):
    """Keeps what the engine had been shown when it decided each write."""

    def __init__(self, settings, random, trace):
        self._print, self._decisions = trace, {}
        self.shown = {}  # For the write that is being served, by kind and then by uid.
        super().__init__(settings, random, self._note_decision)

    def run_controllers(self):
        """The garbage collector also deletes a member that was made after its set had gone."""
        snapshot, stored = self.snapshot(), self.cluster.table(Reservation)
        sets = {owner.uid for owner in snapshot.sets}
        for member in snapshot.reservations.values():
            if member.set_name and member.metadata["ownerReferences"][0]["uid"] not in sets:
                self._print("the garbage collector deletes", member.name)
                self.cluster.delete(stored["", member.name])
        super().run_controllers()

    def serve(self, action):
        _, self.shown = self._decisions[id(action)]
        return super().serve(action)

    def _note_decision(self, what, item):
        if what == "decides" and id(item) not in self._decisions:
            shown = {of: self.link.shown(of) for of in (Pod, Reservation, ReservationSet)}
            self._decisions[id(item)] = item, shown  # The action keeps its id alive.
        self._print(what, item)
