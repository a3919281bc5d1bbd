"""What the stored JSON says of pools and claims, read without the product's parsers."""

import json
from datetime import datetime

from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.moorage.cohort import Cohort
from tests.faults.facts import Facts, Snapshot
from tests.support.cohorts import TYPES

POOL = "karpenter.sh/nodepool"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def is_marked(pod):
    """Whether Karpenter acts on it."""
    reason = pod.conditions.get("PodScheduled", {}).get("reason")
    return reason == "Unschedulable" and not (pod.node or pod.status.get("nominatedNodeName"))


def may_run(pod, labels):
    return pod.node_selector.items() <= labels.items()


class PoolFacts(Facts):
    def __init__(self, document):
        super().__init__(document)
        self.limit = int(self.spec["limits"]["cpu"])
        self.node_labels = self.spec["template"]["metadata"]["labels"]
        rules = self.spec["template"]["spec"]["requirements"]
        self.types = [name for name in TYPES if all(name[0] in each["values"] for each in rules)]

    def types_for(self, pod):
        """Smallest first."""
        types = self.types if may_run(pod, self.node_labels) else []
        return [name for name in types if TYPES[name][0] >= pod.requests["cpu"]]


class ClaimFacts(Facts):
    def __init__(self, document):
        super().__init__(document)
        self.pool = self.labels[POOL]
        (self.types,) = (
            r["values"] for r in self.spec["requirements"] if r["key"] == INSTANCE_TYPE
        )
        self.type = self.labels.get(INSTANCE_TYPE, self.types[0])
        self.cpu = TYPES[self.type][0]
        self.packed_for = json.loads(self.annotations.get("moorage.dev/packed-for", "{}"))
        self.launched = "providerID" in self.status
        self.initialized = "Initialized" in self.conditions
        self.terminating = "deletionTimestamp" in self.metadata
        self.created = datetime.fromisoformat(self.metadata["creationTimestamp"]).timestamp()


class PoolSnapshot(Snapshot):
    def __init__(self, cluster, earlier=None):
        super().__init__(cluster, earlier)
        self.pools = {each.name: each for each in self._read(NodePool, PoolFacts)}
        self.claims = {each.name: each for each in self._read(NodeClaim, ClaimFacts)}
        self.cohort = next(iter(self._read(Cohort, Facts)), None)
        members = self.cohort.spec["members"] if self.cohort else ()
        self.cohort_members = {each["nodePool"]: each for each in members}
        self.live_claims = [each for each in self.claims.values() if not each.terminating]
        self.waiting = [pod for pod in self.pods.values() if not (pod.node or pod.terminating)]

    def usage(self, pool):
        return sum(each.cpu for each in self.live_claims if each.pool == pool)

    def member_limit(self, pool, field):
        return float(self.cohort_members[pool].get(field, {}).get("cpu", "inf"))
