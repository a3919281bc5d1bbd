"""What the stored JSON says of pools and claims, read without the product's parsers."""

import json
import math
from collections import Counter, defaultdict
from datetime import datetime

from moorage.api.core.selecting import PodDisruptionBudget
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.moorage.cohort import Cohort
from tests.faults.facts import Facts, Snapshot, amounts
from tests.faults.pools.catalog import RESOURCES, SIZES

POOL = "karpenter.sh/nodepool"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
BORROWED_FROM = "moorage.dev/borrowed-from"
DRAINING = "moorage.dev/draining"
PRICE = "moorage.dev/price"
QUOTA = "moorage.dev/quota"
NOT_READY = "node.kubernetes.io/not-ready"
DISRUPTED = "karpenter.sh/disrupted"
OTHER_SCHEDULER = "other"


def is_unschedulable(pod):
    """Return whether a pod is marked in the way that makes Karpenter launch for it."""
    reason = pod.conditions.get("PodScheduled", {}).get("reason")
    return reason == "Unschedulable" and not (pod.node or pod.status.get("nominatedNodeName"))


def has_other_scheduler(pod):
    return pod.spec.get("schedulerName") == OTHER_SCHEDULER


def workload_of(pod):
    """Return the name by which a claim knows a pod or reservation. A replacement pod shares it."""
    owners = pod.metadata.get("ownerReferences")
    return owners[0]["name"] if owners else pod.name


def may_run(pod, labels):
    return pod.node_selector.items() <= labels.items()


def fits(requests, free):
    return all(requests[resource] <= free[resource] for resource in RESOURCES if requests[resource])


def total_requests(pods):
    return sum((pod.requests for pod in pods), Counter())


def taint_keys(node):
    """Return the keys of the taints that keep pods out, which a soft one does not."""
    taints = node.spec.get("taints", ())
    return {taint["key"] for taint in taints if taint["effect"] != "PreferNoSchedule"}


def has_soft_taint(node_or_claim):
    taints = node_or_claim.spec.get("taints", ())
    return any(taint["effect"] == "PreferNoSchedule" for taint in taints)


def takes_pods(node):
    """No pod of the scenario tolerates anything, so any hard taint keeps pods out."""
    return not (taint_keys(node) or node.spec.get("unschedulable"))


def describe_machine(document):
    """Return the name, labels and size of the node that a claim's document asks for."""
    metadata = document["metadata"]
    return metadata["name"], metadata["labels"], SIZES[_first_type(document["spec"])]


def _first_type(spec):
    (types,) = (rule["values"] for rule in spec["requirements"] if rule["key"] == INSTANCE_TYPE)
    return types[0]


class PoolFacts(Facts):
    def __init__(self, document):
        super().__init__(document)
        self.limits = dict(amounts(self.spec.get("limits", {})))
        self.node_labels = self.spec["template"]["metadata"]["labels"]
        self.replicas = self.spec.get("replicas")
        families, *exclusions = self.spec["template"]["spec"]["requirements"]
        excluded = {name for rule in exclusions for name in rule["values"]}
        self.types = [n for n in SIZES if n[0] in families["values"] and n not in excluded]

    def allows(self, claim):
        """Return whether the claim is still one that the pool could have made."""
        return claim.type in self.types and self.node_labels.items() <= claim.labels.items()

    def limit(self, resource):
        return self.limits.get(resource, math.inf)

    def types_for(self, pod):
        """Return the instance types that this pool could launch for the pod, smallest first."""
        types = self.types if self.replicas is None and may_run(pod, self.node_labels) else []
        return [name for name in types if fits(pod.requests, SIZES[name])]


class ClaimFacts(Facts):
    """A NodeClaim. Its node has the same name, and all the types that it allows have one size."""

    def __init__(self, document):
        super().__init__(document)
        self.pool = self.labels[POOL]
        self.type = self.labels.get(INSTANCE_TYPE, _first_type(self.spec))
        self.size = SIZES[self.type]
        keys = json.loads(self.annotations.get("moorage.dev/packed-for", "{}"))
        # The workloads and reservations that Moorage made it for. Karpenter's have none.
        self.packed_for = {key.partition("/")[2] for key in keys}
        self.launched = "providerID" in self.status
        self.registered = "nodeName" in self.status
        self.initialized = "Initialized" in self.conditions
        self.terminating = "deletionTimestamp" in self.metadata
        self.is_drifted = "Drifted" in self.conditions
        self.is_disrupted = "DisruptionReason" in self.conditions
        self.is_leaving = self.terminating or self.is_disrupted
        self.created = datetime.fromisoformat(self.metadata["creationTimestamp"]).timestamp()


class CohortFacts(Facts):
    def __init__(self, document):
        super().__init__(document)
        self.members = {member["nodePool"]: member for member in self.spec["members"]}
        self.is_prepaid_first = self.spec["order"] == "PrepaidFirst"
        self.member_status = {item["nodePool"]: item for item in self.status.get("members", ())}

    def member_limit(self, pool, field, resource):
        return amounts(self.members[pool].get(field, {})).get(resource, math.inf)

    def reported(self, pool, field, resource):
        return amounts(self.member_status[pool][field])[resource]


class BudgetFacts(Facts):
    def __init__(self, document):
        super().__init__(document)
        self.allowed = self.status.get("disruptionsAllowed", 0)

    def selects(self, pod):
        return self.spec["selector"]["matchLabels"].items() <= pod.labels.items()


class PoolSnapshot(Snapshot):
    def __init__(self, cluster, earlier=None):
        super().__init__(cluster, earlier)
        self.pools = {pool.name: pool for pool in self._read(NodePool, PoolFacts)}
        self.claims = {claim.name: claim for claim in self._read(NodeClaim, ClaimFacts)}
        self.cohorts = self._read(Cohort, CohortFacts)
        self.budgets = self._read(PodDisruptionBudget, BudgetFacts)
        self.live_claims = [claim for claim in self.claims.values() if not claim.terminating]
        self.waiting = [pod for pod in self.pods.values() if not (pod.node or pod.terminating)]
        self._usage = None

    @property
    def pending_reservations(self):
        return [facts for facts in self.reservations.values() if facts.phase == "Pending"]

    def cohort_of(self, pool):
        return next((cohort for cohort in self.cohorts if pool in cohort.members), None)

    def claims_in(self, pools):
        return [claim for claim in self.live_claims if claim.pool in pools]

    def usage(self, pool, resource):
        if self._usage is None:
            self._usage = defaultdict(int)
            for claim in self.live_claims:
                for name, amount in claim.size.items():
                    self._usage[claim.pool, name] += amount
        return self._usage[pool, resource]

    def headroom(self, pool, resource):
        """Return how far a pool is below its limit, which is negative if it is overdrawn."""
        return self.pools[pool].limit(resource) - self.usage(pool, resource)

    def is_overdrawn(self, pools):
        return any(self.headroom(pool, resource) < 0 for pool in pools for resource in RESOURCES)

    def staying_on(self, node):
        return [pod for pod in self.pods_on(node) if not pod.terminating]

    def drain_of(self, claim):
        """Return the reason for which a claim's node is drained, and its replacements' names."""
        node = self.nodes.get(claim.name)
        words = node.annotations.get(DRAINING, "").split() if node else []
        return "".join(words[:1]), words[2:]

    def budget_refuses(self, pods):
        """Return whether evicting all of these pods would be more than some budget allows."""
        return any(sum(map(budget.selects, pods)) > budget.allowed for budget in self.budgets)
