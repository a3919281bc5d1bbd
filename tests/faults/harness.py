"""One cluster under test: its engine, its other actors, and the checker that watches its writes."""

from collections import Counter

from moorage.api.actions import MarkUnschedulable, Patch, Preempt, Result
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.kinds import ENGINE_KINDS
from moorage.api.meta.times import format_time
from moorage.engine import Engine
from moorage.simulation import Cluster
from moorage.simulation.controllers import StandIns
from tests.faults.checker import ViolationError, enforce
from tests.faults.facts import Snapshots
from tests.faults.link import Link
from tests.support.stories import START


class Harness:
    def __init__(self, settings, random, trace):
        self.cluster = Cluster(START)
        self.link = Link(self.cluster, settings, self.serve, random, trace)
        self.safety = []  # Rules that take the snapshots before and after a write.
        self.liveness = []  # Rules that take a snapshot at rest.
        self.counts = Counter()  # How often each rule was checked, and each exemption used.
        self.leaving = {}  # When the grace period of each terminating pod ends, by key.
        self._random, self._trace = random, trace
        self._stand_ins = StandIns(self.cluster)
        self._snapshots = Snapshots(self.cluster)

    def snapshot(self):
        return self._snapshots.take()

    def terminate(self, stored):
        """Delete a pod as the API server does: at once, unless it is on a node."""
        pod, now = stored.pod, self.cluster.now
        if pod.finished or not pod.node:
            self.cluster.delete(stored)
        elif not pod.terminating:
            self.cluster.patch(stored, {"metadata": {"deletionTimestamp": format_time(now)}})
            self.leaving[pod.key] = now + self._random.choice((0, 1, 5, 30))

    def run_controllers(self):
        """Kubelets, the pod garbage collector and the volume controllers take a turn."""
        cluster = self.cluster
        pods, nodes = cluster.table(Pod), cluster.table(Node)
        over = {key for key, end in self.leaving.items() if end <= cluster.now}
        for key, stored in list(pods.items()):
            if key in over or (stored.pod.node and ("", stored.pod.node) not in nodes):
                cluster.delete(stored)
        self.leaving = {key: end for key, end in self.leaving.items() if key in pods}
        self._stand_ins.run()

    def check_at_rest(self):
        enforce(self.liveness, self.counts, self.snapshot())
        if writes := self.link.engine.counts().writes_in_flight:
            raise ViolationError(f"nothing_leaks: {writes} writes are in flight for ever")

    def check_against_a_new_engine(self, *, reasons):
        """One that reads the objects afresh finds nothing to do, so no wake-up was missed."""
        cluster, engine = self.cluster, Engine(self.link.settings)
        engine.observe(stored.record for stored in cluster if stored.record.kind in ENGINE_KINDS)
        actions = engine.decide(cluster.now)
        while engine.busy:
            actions += engine.decide(cluster.now)
        for action in actions:
            if reasons or not _gives_a_reason(action):
                raise ViolationError(f"a_restart_changes_nothing: {describe(action)}")

    def serve(self, action):
        """Carry out one of the engine's writes as an API server would, and check the result."""
        before = None if isinstance(action, MarkUnschedulable) else self.snapshot()
        stored = self.cluster.table(Pod).get(action.target.key)
        if isinstance(action, Preempt) and stored and stored.record.uid == action.target.uid:
            self.terminate(stored)
            result = Result.DONE
        else:
            result = self.cluster.apply([action])[0].result
        self._trace(f"server: {result.name}", action)
        if result is Result.DONE and before:
            enforce(self.safety, self.counts, before, self.snapshot())
        return result


def describe(item):
    """An event or action, in one line."""
    if isinstance(item, str | dict):
        return str(item)
    if hasattr(item, "last"):
        return f"deleted {describe(item.last)}"
    if hasattr(item, "target"):
        details = (getattr(item, field) for field in item.__struct_fields__[1:])
        shown = " ".join(str(detail) for detail in details if detail)
        return f"{type(item).__name__} {item.target}@{item.target.version} {shown}"
    details = (getattr(item, field, "") for field in ("phase", "node", "membership"))
    return " ".join([f"{item}@{item.version}", *(str(detail) for detail in details if detail)])


def _gives_a_reason(action):
    status = action.patch.get("status", {}) if isinstance(action, Patch) else {}
    is_of_a_waiting_gang = action.target.kind.name == "PodGroup" and any(
        condition["reason"] == "Unschedulable" for condition in status.get("conditions", ())
    )
    is_pending = status.get("phase") == "Pending" or is_of_a_waiting_gang
    return is_pending or isinstance(action, MarkUnschedulable)
