"""A hub's decider behind the unreliable network, with its read-only watches of members."""

from functools import partial
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.actions import Result
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.kinds import karmada_registry
from moorage.engine import Engine, Settings
from moorage.engine.fleet import FleetScheduler
from moorage.engine.member_estimator import AccurateEstimator, model_pod
from tests.faults.link import Link
from tests.faults.watches import Watches, subject

_MEMBER_KINDS = (Node, Pod)


class MemberWatch:
    """What the hub has been shown of one member."""

    def __init__(self, cluster):
        self.watches = Watches(cluster, {of.kind for of in _MEMBER_KINDS})
        self._engine = Engine(Settings(scheduler_names=frozenset()))
        self.estimator = AccurateEstimator(
            self._engine, partial(model_pod, cluster.parser.pods, template=None)
        )
        for of in _MEMBER_KINDS:
            self.show(self.watches.relist(of))

    def show(self, events):
        self._engine.observe(events)
        return self.estimator.observe(events)


class Decision(NamedTuple):
    action: object
    number: int  # Writes may land in another order than this.
    watched: frozenset  # These members' room was known exactly.


class HubLink(Link):
    def __init__(self, *arguments):
        self.reachable = {}  # The clusters of the members that can be watched now, by name.
        self.shown = {}  # The version of each object that the hub was last shown, by uid.
        self.decisions = {}  # By binding's uid, the last one.
        self._numbers = count()
        self._member_watches = {}
        self.denial = ""  # What the server said of the latest write, if it refused it.
        super().__init__(*arguments)

    def connect(self, name, cluster):
        self.reachable[name] = cluster
        self._member_watches[name] = MemberWatch(cluster)
        self.engine.set_estimator(name, self._member_watches[name].estimator)
        self._has_news = True

    def disconnect(self, name):
        if self.reachable.pop(name, None):
            self.faults["unreachable member"] += 1
            del self._member_watches[name]
            self.engine.set_estimator(name, None)
            self._has_news = True

    def new_hub(self):
        """One that has read everything afresh."""
        hub = FleetScheduler(self.settings)
        hub.observe(stored.record for stored in self.cluster)
        for name, cluster in self.reachable.items():
            hub.set_estimator(name, MemberWatch(cluster).estimator)
        return hub

    def decide(self, limit=1000):
        before = len(self._requests)
        super().decide(limit)
        for action, _ in self._requests[before:]:
            # A write that is sent again was decided earlier.
            last = self.decisions.get(action.target.uid)
            if last is None or last.action is not action:
                decision = Decision(action, next(self._numbers), frozenset(self._member_watches))
                self.decisions[action.target.uid] = decision

    def write(self):
        """A refusal comes with the server's words, or now and then with some webhook's."""
        self.denial, before = "", len(self._replies)
        super().write()
        if len(self._replies) > before and self._replies[-1].result is Result.REJECTED:
            error = self.denial or self._random.choice(("", "a webhook denied the request"))
            self._replies[-1] = replace(self._replies[-1], error=error)

    def watch(self):
        behind = self._members_behind()
        if not behind or self._random.random() < 0.6:
            super().watch()
            return
        name, of = self._random.choice(behind)
        watches = self._member_watches[name].watches
        if self._strikes("dropped watch"):
            self._show_member(name, watches.relist(of))
        else:
            self._show_member(name, watches.take(of, self._random.choice((1, 2, 4, None))))

    def flush(self):
        for name, of in self._members_behind():
            self._show_member(name, self._member_watches[name].watches.take(of))
        return super().flush()

    def _members_behind(self):
        return [
            (name, of)
            for name, member in self._member_watches.items()
            for of in member.watches.behind()
        ]

    def _show_member(self, name, events):
        for event in events:
            self._trace(f"sees in {name}", event)
        self.engine.room_changed(may_have_grown=self._member_watches[name].show(events))
        self._has_news = True

    def _show(self, events):
        self.shown |= {record.uid: record.version for record in map(subject, events)}
        super()._show(events)

    def _start(self):
        self.engine = FleetScheduler(self.settings)
        self._watches = Watches(self.cluster, {of.kind for of in karmada_registry()})
        self._replies = []
        for of in self._random.sample(list(karmada_registry()), len(karmada_registry())):
            self._relist(of)
        for name, cluster in self.reachable.items():
            self.connect(name, cluster)
