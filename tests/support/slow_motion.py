"""A story in which the test itself delivers each write, reply and event."""

from moorage.api.actions import Outcome
from moorage.engine import Engine
from tests.faults.watches import Watches
from tests.support.stories import Story


class SlowMotion(Story):
    def restart(self):
        self.engine = Engine(self.settings)
        self._watches = Watches(self.state)
        self.engine.observe(stored.record for stored in self.state)
        for of in {type(stored.record) for stored in self.state}:
            self._watches.relist(of)

    def watch(self, *kinds):
        """Show the engine what has happened to these kinds, or to all."""
        for of in self._watches.behind():
            if of in kinds or not kinds:
                self.engine.observe(self._watches.take(of))

    def relist(self, of):
        self.engine.observe(self._watches.relist(of))

    def decide(self):
        actions = self.engine.decide(self.state.now)
        while self.engine.busy:
            actions += self.engine.decide(self.state.now)
        return actions

    def land(self, *actions):
        """Carry writes out, and reply."""
        self.engine.learn(self.state.apply(actions), self.state.now)

    def reply(self, action, result):
        self.engine.learn([Outcome(action, result)], self.state.now)

    def settle(self):
        for _ in range(100):
            self.watch()
            if not (actions := self.decide()):
                return
            self.land(*actions)
        raise AssertionError("it does not settle")
