"""A cluster with gangs and devices, which remembers what became of each gang's members."""

from typing import NamedTuple

from moorage.api.actions import Bind, Patch, Preempt
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from tests.faults.checker import enforce
from tests.faults.facts import Snapshots
from tests.faults.gpus.facts import GROUP_KINDS, GpuSnapshot, gang_of
from tests.faults.harness import Harness

_BOUND_WITH = "moorage.dev/bound-with"


class GangDecision(NamedTuple):
    """The bindings that one step has decided for one gang, and what the engine knew then."""

    gang: str
    group: object  # Its facts, or None if the engine had not been shown it.
    binds: list
    members: set  # The uids of all that were shown, and neither terminating nor finished.
    nodes: dict  # By uid, for the members that were shown bound or whose bindings are on their way.
    node_labels: dict
    failed_before: set  # A binding of these pods was heard not to succeed, or was called off.


class GpuHarness(Harness):
    def __init__(self, settings, random, trace):
        self._print, self.link = trace, None
        self.on_decision = []  # Rules that take a `GangDecision`.
        self.action = None  # The write that is being served.
        self.decisions = []
        self.ever_bound = set()
        self.ran_whole = set()  # These pods were bound at a moment when their gang had its minimum.
        self.went_unseen = set()  # The present engine did not see how these pods went.
        self.doomed = set()  # These were bound or being bound when their group became a target.
        # The pods that were to be evicted together, and whether their group said so at the time.
        self.evicted_together = {}
        self._decided, self._step = {}, []
        self._binds, self._failed, self._in_doubt = {}, set(), set()
        self._victims_with, self._has_restarted = {}, False
        super().__init__(settings, random, self._note)
        self._snapshots = Snapshots(self.cluster, GpuSnapshot)
        self._decide, self.link.decide = self.link.decide, self._decide_and_check

    def serve(self, action):
        self.action, uid = action, action.target.uid
        result = super().serve(action)
        if isinstance(action.target, GROUP_KINDS):
            self._note_disruption(action.target.name)
        elif isinstance(action.target, Pod) and (gang := gang_of(action.target.name)):
            snapshot = self.snapshot()
            group, bound = snapshot.groups.get(gang), snapshot.bound_members(gang)
            if isinstance(action, Bind):
                self.ever_bound.update(pod.uid for pod in bound)
                if group and len(bound) >= group.minimum:
                    self.ran_whole.update(pod.uid for pod in bound)
            elif isinstance(action, Preempt) and group.goes_whole:
                self.evicted_together.setdefault(self._victims_with[uid], group.is_disrupted)
        return result

    def has_lost_sight_of(self, pod):
        """Say whether a member that this pod was decided beside has gone unseen."""
        own = (decision for decision in self.decisions if pod.uid in decision.nodes)
        return any(decision.members & self.went_unseen for decision in own)

    def _note_disruption(self, gang):
        group = self.snapshot().groups[gang]
        if group.is_disrupted:
            own = (decision for decision in self.decisions if decision.gang == gang)
            self.doomed.update(uid for decision in own for uid in decision.nodes)

    def _note(self, what, item):
        if what == "decides" and id(item) not in self._decided:
            self._decided[id(item)] = item  # The action keeps its id alive.
            self._step.append(item)
            if _calls_off_a_binding(item):
                self._failed.add(item.target.uid)
        elif what.startswith("hears") and isinstance(item, Bind) and what != "hears DONE":
            self._note_failure(item, what)
        elif what == "restarts":
            self._binds, self._failed, self._has_restarted = {}, set(), True
        elif (what, item) == ("lists", "Pod") and self.link:
            self._note_relist()
        self._print(what, item)

    def _note_failure(self, bind, what):
        self._failed.add(bind.target.uid)
        if what == "hears UNKNOWN":
            self._in_doubt.add(id(bind))
        is_certain = what == "hears REJECTED" and id(bind) not in self._in_doubt
        if is_certain and self._binds.get(bind.target.uid) is bind:
            del self._binds[bind.target.uid]

    def _note_relist(self):
        known = set(self.link.shown(Pod))
        if self._has_restarted:
            known = {uid for decision in self.decisions for uid in decision.members}
        present = {pod.uid for members in self.snapshot().gangs.values() for pod in members}
        self.went_unseen |= known - present
        self._has_restarted = False

    def _decide_and_check(self, limit=1000):
        self._decide(limit)
        step, self._step, binds = self._step, [], {}
        for action in step:
            if isinstance(action, Bind | Preempt) and (gang := gang_of(action.target.name)):
                if isinstance(action, Bind):
                    self._binds[action.target.uid] = action
                    binds.setdefault(gang, []).append(action)
                else:
                    bound = frozenset(pod.uid for pod in self._shown_members(gang) if pod.node)
                    self._victims_with.setdefault(action.target.uid, bound)
        for gang, own in binds.items():
            self.decisions.append(self._decision(gang, own))
            enforce(self.on_decision, self.counts, self.decisions[-1])

    def _shown_members(self, gang):
        pods = (pod for pod in self.link.shown(Pod).values() if gang_of(pod.name) == gang)
        return [pod for pod in pods if not (pod.terminating or pod.finished)]

    def _decision(self, gang, binds):
        members, nodes = self._shown_members(gang), {}
        for pod in members:
            bind = self._binds.get(pod.uid)
            if pod.node or (bind and bind.target.version == pod.version):
                nodes[pod.uid] = pod.node or bind.node
        groups = (group.name for of in GROUP_KINDS for group in self.link.shown(of).values())
        return GangDecision(
            gang,
            self.snapshot().groups[gang] if gang in groups else None,
            binds,
            {pod.uid for pod in members},
            nodes,
            {node.name: node.labels for node in self.link.shown(Node).values()},
            set(self._failed),
        )


def _calls_off_a_binding(action):
    if not (isinstance(action, Patch) and isinstance(action.target, Pod)) or action.target.node:
        return False
    return bool(action.patch.get("metadata", {}).get("annotations", {}).get(_BOUND_WITH))
