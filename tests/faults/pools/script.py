"""A pools cluster in which a test plays the engine, and makes every write by hand."""

import json
from contextlib import contextmanager
from random import Random

import pytest

from moorage.api.actions import Create, Patch
from moorage.api.core.node import Node
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.engine import Settings
from moorage.simulation import Cluster
from tests.faults.checker import ViolationError
from tests.faults.pools.facts import BORROWED_FROM, INSTANCE_TYPE, POOL
from tests.faults.pools.harness import PoolHarness
from tests.faults.pools.liveness import LivenessRules
from tests.faults.pools.safety import SafetyRules
from tests.faults.watches import Watches
from tests.support.builders import manifest, patched
from tests.support.cohorts import FAMILY, cohort_of, team_pool


class Script:
    """The pools `lender` and `borrower` have 4 CPUs each. Only the named rule is enforced."""

    def __init__(self, rule, *, provisioner="karpenter", **policy):
        self.rule = rule
        self.harness = harness = PoolHarness(Settings(provisioner=provisioner), Random(0), _ignore)
        self.cluster, self.history = harness.cluster, harness.history
        self._watches = Watches(self.cluster)
        safety, liveness = SafetyRules(harness), LivenessRules(harness)
        harness.decision_rules = self._only(safety.for_decisions)
        harness.write_rules = self._only(safety.for_writes)
        harness.liveness = self._only(dict.fromkeys(liveness.in_flight + liveness.at_rest))
        self.history.groups = [("lender", "borrower")]
        requirements = [{"key": FAMILY, "operator": "In", "values": ["m"]}]
        for name in self.history.groups[0]:
            self.history.nominal[name] = {"cpu": 4}
            template = {"spec": {"requirements": requirements}}
            self.add(patched(team_pool(name, 4), spec={"template": template}))
        idle = {"usage": {}, "borrowed": {}, "lent": {}}
        status = {"members": [{"nodePool": name, **idle} for name in self.history.nominal]}
        members = (
            {"nodePool": "lender", "prepaid": True},
            {"nodePool": "borrower", "prepaid": False},
        )
        policy = {"order": "OwnQuotaFirst", "reclaim": "Any"} | policy
        self.add(cohort_of(*members, **policy) | {"status": status})

    @property
    def exemptions(self):
        return {key for key in self.harness.counts if key != self.rule}

    def add(self, *documents):
        for document in documents:
            self.cluster.create(document)
        self.show()

    def show(self):
        """Let the engine's watches catch up."""
        for of in self._watches.behind():
            for event in self._watches.take(of):
                self.harness.observe("sees", event)

    def get(self, of, name):
        return next(record for record in self.cluster.objects(of) if record.name == name)

    def patch(self, of, name, **patch):
        """Change an object as a user would."""
        self.cluster.patch(self.cluster.stored(self.get(of, name)), patch)

    def decide(self, action):
        self.harness.observe("decides", action)
        return action

    def write(self, action):
        return self.harness.serve(self.decide(action))

    def set_limit(self, pool, cpu):
        self.write(Patch(self.get(NodePool, pool), {"spec": {"limits": {"cpu": str(cpu)}}}))

    def cut_quota(self, pool, cpu):
        self.patch(NodePool, pool, spec={"limits": {"cpu": str(cpu)}})
        self.history.add_edit(pool, cut={"cpu": self.history.nominal[pool]["cpu"] - cpu})
        self.history.nominal[pool] = {"cpu": cpu}

    def request(self, name, pool, *pods, lender=None):
        """Return the write that asks for a node of 4 CPUs."""
        annotations = {
            "moorage.dev/packed-for": json.dumps({f"default/{pod}": 1 for pod in pods or [name]}),
            BORROWED_FROM: lender,
        }
        document = _claim(name, pool, annotations)
        return Create(Cluster(0).create(document).record, document)

    def launch(self, name, pool, *pods, lender=None):
        self.write(self.request(name, pool, *pods, lender=lender))

    def karpenter_launches(self, name, pool):
        self.cluster.create(_claim(name, pool, None))
        self.history.add_claim(name)
        self.harness.take_notes()

    def bring_up(self):
        """Let every claim become a ready node."""
        for _ in range(3):
            self.harness.cloud.step()
        self.show()

    def remove_claim(self, name):
        self.cluster.delete(self.cluster.stored(self.get(NodeClaim, name)))

    def start_drain(self, name, record):
        taints = [{"key": "moorage.dev/draining", "effect": "NoSchedule"}]
        annotations = {"moorage.dev/draining": record}
        self.patch(Node, name, metadata={"annotations": annotations}, spec={"taints": taints})

    def check(self):
        self.harness.take_notes()
        self.harness.check_at_rest()

    @contextmanager
    def is_caught(self):
        with pytest.raises(ViolationError, match=f"^{self.rule}: "):
            yield

    def _only(self, rules):
        return [rule for rule in rules if rule.__name__ == self.rule]


def _claim(name, pool, annotations):
    spec = team_pool(pool, 0)["spec"]["template"]["spec"]
    spec |= {"requirements": [{"key": INSTANCE_TYPE, "operator": "In", "values": ["m4"]}]}
    labels = {POOL: pool, "team": pool}
    return manifest(
        "karpenter.sh/v1", "NodeClaim", name, labels=labels, annotations=annotations, spec=spec
    )


def _ignore(what, item):
    pass
