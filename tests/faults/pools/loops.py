"""Nodes that refuse their pods, and the rules that keep launches and disruptions in bounds."""

import json
from collections import Counter, defaultdict
from datetime import datetime

from moorage.api.actions import Create, Evict, Patch
from moorage.api.core.node import Node
from tests.faults.checker import CHECKED
from tests.faults.pools.facts import DRAINING, taint_keys, workload_of

BROKEN = "example.com/broken"
_NOT_READY = "node.kubernetes.io/not-ready"
_LEAST_BACKOFF_SECONDS = 120
_MINUTE = 60


class RefusingNodes:
    """A fault: the next few of Moorage's nodes start with a taint that never passes.

    It outlasts the other faults, so that an engine that loops does so while time stands still.
    """

    def __init__(self, harness, trace):
        self._harness, self._trace = harness, trace
        self.left = 0

    def step(self):
        harness = self._harness
        for claim in harness.snapshot().live_claims if self.left else ():
            node = harness.snapshot().nodes.get(claim.name)
            if self.left and claim.packed_for and node and taint_keys(node) == {_NOT_READY}:
                self._trace("the cloud breaks", claim.name)
                self.left -= 1
                harness.link.faults["refusing node"] += 1
                taints = [*node.spec["taints"], {"key": BROKEN, "effect": "NoSchedule"}]
                stored = harness.cluster.table(Node)["", claim.name]
                harness.cluster.patch(stored, {"spec": {"taints": taints}})


class LoopRules:
    def __init__(self, harness):
        self._harness, self._policy = harness, harness.link.settings.pools
        self._asked = Counter()  # By workload, the claims that engines have asked for.
        self._launched = defaultdict(set)  # By workload, those that engines saw launched.
        self._times = defaultdict(list)  # By engine and by what is counted.
        self.for_decisions = [
            self.launching_never_loops,
            self.launches_keep_to_the_ceiling,
            self.disruptions_keep_to_the_ceiling,
            self.evictions_wait_for_all_replacements,
        ]

    def launching_never_loops(self, decision, snapshot):
        """While its new node refuses it for no cause that can be learnt, a pod gets no other."""
        shown = decision.shown
        waiting = set(map(workload_of, (*shown.waiting, *shown.pending_reservations)))
        for claim in shown.live_claims:
            if claim.packed_for & waiting and self._has_just_refused(claim, shown):
                yield CHECKED
                for name in claim.packed_for & waiting & _workloads_of(decision.action):
                    yield f"another node is launched for {name}, which {claim} has just refused"

    def launches_keep_to_the_ceiling(self, decision, snapshot):
        """Only so many claims a minute follow others that were paid for, and were in vain."""
        for claim in decision.shown.claims.values():
            for name in claim.packed_for if claim.launched else ():
                self._launched[name].add(claim.uid)
        if workloads := _workloads_of(decision.action):
            were_paid = all(self._asked[name] == len(self._launched[name]) for name in workloads)
            self._asked.update(workloads)
            annotations = decision.action.document["metadata"]["annotations"]
            if were_paid and "moorage.dev/attempt" in annotations:
                yield CHECKED
                count = len(self._count("launches", decision.view.now))
                if count > self._policy.repeat_launches_per_minute:
                    yield f"{decision.action.target} is repeated launch {count} of this minute"

    def disruptions_keep_to_the_ceiling(self, decision, snapshot):
        """No drain is chosen once so many have begun in the last minute. Several begin as one."""
        action, now = decision.action, decision.view.now
        if isinstance(action, Patch) and isinstance(action.target, Node):
            record = action.patch.get("metadata", {}).get("annotations", {}).get(DRAINING) or ""
            is_new = DRAINING not in decision.shown.nodes[action.target.name].annotations
            if is_new and record.startswith(("Empty", "Drifted", "Underutilized")):
                yield CHECKED
                earlier = sum(time < now for time in self._count("drains", now))
                if earlier >= self._policy.disruptions_per_minute:
                    yield f"{action.target} is drained after {earlier} others in this minute"

    def evictions_wait_for_all_replacements(self, decision, snapshot):
        """Otherwise a node would be bought for the evicted pods, beside their replacement."""
        action, shown = decision.action, decision.shown
        if isinstance(action, Evict) and (old := shown.claims.get(action.target.node)):
            for name in shown.drain_of(old)[1]:
                yield CHECKED
                new, node = shown.claims.get(name), shown.nodes.get(name)
                is_ready = new and node and (new.initialized or _NOT_READY not in taint_keys(node))
                if not is_ready or new.terminating:
                    yield f"{action.target} is evicted before the replacement {name} is ready"

    def _count(self, what, now):
        """Record one more, and return the times of the present engine's in the last minute."""
        times = self._times[self._harness.link.engine, what]
        times.append(now)
        return [time for time in times if now < time + _MINUTE]

    def _has_just_refused(self, claim, shown):
        node = shown.nodes.get(claim.name)
        if not (claim.initialized and node and taint_keys(node) == {BROKEN}):
            return False
        # The pods of a node that was cordoned or disrupted may have another at once. So may those
        # of a node whose drain has been sent, and has yet to land.
        versions = (event for event in self._harness.cluster.events if isinstance(event, Node))
        was_closed = any(
            old.cordoned or any(taint.key not in (BROKEN, _NOT_READY) for taint in old.taints)
            for old in versions
            if old.uid == node.uid
        )
        was_closed |= node.uid in self._harness.history.drained
        ready = datetime.fromisoformat(claim.conditions["Initialized"]["lastTransitionTime"])
        is_its_node = node.spec["providerID"] == claim.status["providerID"]
        is_new = shown.now < ready.timestamp() + _LEAST_BACKOFF_SECONDS
        return is_its_node and is_new and not was_closed


def _workloads_of(action):
    """Return the workloads that a write asks a node for, which are none unless it makes a claim."""
    if not isinstance(action, Create):
        return set()
    keys = json.loads(action.document["metadata"]["annotations"]["moorage.dev/packed-for"])
    return {key.partition("/")[2] for key in keys}
