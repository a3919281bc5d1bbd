"""The reservations' scenario, on nodes that are shared with another scheduler."""

from moorage.api.actions import Create, Result
from moorage.api.core.pod import Pod
from moorage.api.moorage.placeholder import PlaceholderSettings
from tests.faults.checker import enforce
from tests.faults.reservations import liveness, placeholder_rules, safety
from tests.faults.reservations.harness import ReservationHarness
from tests.faults.reservations.other_scheduler import NAME, KubeScheduler
from tests.faults.reservations.scenario import Reservations


class BesideHarness(ReservationHarness):
    """Also runs the other scheduler."""

    def __init__(self, settings, random, trace):
        super().__init__(settings, random, trace)
        self.other = KubeScheduler(self, random, trace)
        self.rules = placeholder_rules.Safety(self)

    def run_controllers(self):
        super().run_controllers()
        if not self.link.fault_rate:
            self.other.schedule_all()

    def serve(self, action):
        result = super().serve(action)
        is_placeholder = isinstance(action, Create) and isinstance(action.target, Pod)
        if is_placeholder and result is Result.DONE:
            self.rules.shown_for[self.cluster.get(Pod, action.target.key).uid] = self.shown[Pod]
        return result

    def check_other_binding(self, *arguments):
        enforce([self.rules.no_outsider_gets_reserved_room], self.counts, *arguments)


class Beside(Reservations):
    # Placeholders hold neither ports nor affinity, and a reservation that has none holds no slot.
    left_out = ("port", "solo")
    spare_slots = 100

    def changes(self):
        other = self._harness.other
        return super().changes() | {other.look: self._watch_speed, other.schedule_one: 25}

    def _start_harness(self):
        harness = self._run.add_harness(
            BesideHarness,
            scheduler_names=frozenset({"moorage"}),
            placeholders=PlaceholderSettings(namespace="moorage-system", scheduler=NAME),
        )
        # Two schedulers can give out the same room, so that rule has a form of its own here.
        harness.safety += [r for r in safety.RULES if r is not safety.no_node_is_overcommitted]
        harness.safety += harness.rules.after_each_write
        harness.liveness += [*liveness.RULES, *placeholder_rules.AT_REST]
        self._watch_speed = self._random.choice((4, 15, 60))
        self._share_of_pods = self._random.choice((0, 0, 0.3))  # Those that name Moorage.
        return harness

    def _create(self, document):
        spec = document.get("spec", {})
        if document["kind"] == "Reservation":
            spec["template"]["spec"]["schedulerName"] = "moorage"
        elif document["kind"] == "Pod":
            # The stand-in knows nothing of volumes.
            is_ours = "volumes" in spec or self._random.random() < self._share_of_pods
            spec["schedulerName"] = "moorage" if is_ours else NAME
        super()._create(document)
