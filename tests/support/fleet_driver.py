"""Drive a fleet's scheduler as a live caller does, one write at a time."""

from msgspec.structs import replace

from moorage.api.actions import Outcome, Result
from moorage.api.karmada.bindings import ResourceBinding
from moorage.engine import Engine, Settings
from moorage.engine.fleet import FleetScheduler
from moorage.engine.member_estimator import AccurateEstimator, model_pod
from moorage.simulation import load
from moorage.simulation.karmada.detector import detect
from tests.support.builders import documents
from tests.support.stories import START


class Driver:
    def __init__(self, *objects, **settings):
        self.state = load(documents(*objects), now=START)
        detect(self.state)
        self.settings = Settings(unreported_seconds=300, **settings)
        self.hub = FleetScheduler(self.settings)
        self.watched = 0

    def decide(self):
        events, self.watched = self.state.events[self.watched :], len(self.state.events)
        self.hub.observe(events)
        return self.hub.decide(self.state.now)

    def carry_out(self, actions):
        """Apply the patches' JSON, as an API server would, and not their precomputed results."""
        plain = [replace(action, result=None) for action in actions]
        assert all(outcome.result is Result.DONE for outcome in self.state.apply(plain))
        self.hub.learn([Outcome(action, Result.DONE) for action in actions], self.state.now)

    def settle(self):
        while (actions := self.decide()) or self.hub.busy:
            self.carry_out(actions)

    def wait(self, seconds):
        self.state.now += seconds
        self.settle()

    def events(self):
        """Return the object and reason of each Event since the last call."""
        return [(str(notice.target), notice.reason) for notice in self.hub.take_notices()]

    def restart(self):
        self.hub, self.watched = FleetScheduler(self.settings), len(self.state.events)
        self.hub.observe(stored.record for stored in self.state)

    def watch(self, name, *objects):
        """Give the hub an exact estimator for a member that has these objects."""
        inside = load(documents(*objects), now=START)
        engine = Engine(Settings(scheduler_names=frozenset()))
        estimator = AccurateEstimator(
            engine, lambda binding: model_pod(inside.parser.pods, binding, None)
        )
        engine.observe(inside.events)
        estimator.observe(inside.events)
        self.hub.set_estimator(name, estimator)
        return engine, estimator

    def binding(self, name, kind="deployment"):
        return self.state.get(ResourceBinding, ("default", f"{name}-{kind}"))

    def patch(self, record, **patch):
        self.state.patch(self.state.stored(record), patch)
        self.settle()
