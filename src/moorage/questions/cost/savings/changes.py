"""Define a change that is worth trying, and the facts of today's plan that suggest one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from moorage.api.karmada.clusters import MEMBER
from moorage.api.karpenter.labels import TEMPLATE_HASH, TEMPLATE_HASH_VERSION
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.meta.objects import Json, Object
from moorage.api.moorage.instance_catalog import InstanceCatalog
from moorage.engine.inspect.pools import PoolInspector
from moorage.questions.cost.savings.result import SavingKind
from moorage.questions.plan.bill import Bill, PricedNode
from moorage.questions.plan.plan import Answer
from moorage.simulation.apiserver.three_way_merge import LAST_APPLIED
from moorage.simulation.json_values import merge_patch

SCHEDULER = "moorage"
# Controllers keep these annotations current, so a manifest must not set them.
_SET_BY_CONTROLLERS = dict.fromkeys((LAST_APPLIED, TEMPLATE_HASH, TEMPLATE_HASH_VERSION))
_SET_BY_OWNERS = ("name", "labels", "annotations", "finalizers", "ownerReferences")


class Edit(NamedTuple):
    """A change to one object, in the two forms that a plan and a cluster take."""

    manifest: Json  # The whole object, as changed.
    patch: Json  # The merge patch that touches nothing else.


class Change(NamedTuple):
    """A change that may save money. Only a trial can tell whether it does."""

    name: str
    kind: SavingKind
    title: str
    steps: Sequence[str]
    edits: Sequence[Edit]
    estimate: float  # A generous guess at the hourly saving, which only orders the trials.
    # Any change can make the packer choose a little differently. This says whether a plan made
    # use of the change itself.
    is_used: Callable[[Answer], bool] = lambda _: True
    risks: Sequence[str] = ()
    cluster: str = ""  # The member of a fleet that it is made in.


class Today:
    """Holds the plan of one cluster, as it is before any saving."""

    def __init__(self, member: str, answer: Answer, pools: PoolInspector, bill: Bill) -> None:
        self.member = member  # This is empty unless the cluster is a member of a fleet.
        self.answer, self.summary, self.bill = answer, answer.summary, bill
        self.cluster, self.inspector = answer.simulation.cluster, pools
        self.catalog, self.quotas = pools.catalog(), pools.quotas()
        self.pools = {pool.name: pool for pool in self.cluster.objects(NodePool)}
        self._launched = {node.name for node in bill.bought}
        catalogs = self.cluster.table(InstanceCatalog).values()
        self.has_catalog_of_flag = any(stored.origin == "--pool" for stored in catalogs)
        # By name, these are the input's nodes that a pool could give up, which takes a NodeClaim.
        self.claims: dict[str, NodeClaim] = {}
        self.pool_of: dict[str, NodePool] = {}
        for machine in pools.machines():
            node, claim, pool = machine.node, machine.claim, self.pools.get(machine.pool)
            if node and claim and pool and node.name not in self._launched:
                self.claims[node.name], self.pool_of[node.name] = claim, pool
        self.paid: defaultdict[str, list[PricedNode]] = defaultdict(list)  # By pool.
        for priced in bill.nodes:
            if priced.price:
                self.paid[priced.pool].append(priced)

    def replaceable(self, pool: NodePool) -> list[PricedNode]:
        """Return the pool's paid nodes in place of which a plan could launch others."""
        return [
            node
            for node in (self.paid[pool.name] if pool.launches else ())
            if node.name in self._launched or (pool.consolidates and node.name in self.claims)
        ]

    def is_launched(self, node: PricedNode) -> bool:
        return node.name in self._launched

    def edit(self, record: Object, patch: Json) -> Edit:
        """Apply a merge patch to an object, and leave out what the API server added to it.

        Limits that were moved for a loan stay so, with the annotation that holds the pool's own.
        Applying the object then neither undoes the loan nor makes it the pool's quota.
        """
        document = self.cluster.document(record)
        marks = _SET_BY_CONTROLLERS | ({MEMBER: self.member} if self.member else {})
        given = merge_patch(document["metadata"], {"annotations": marks})
        metadata = {key: given[key] for key in _SET_BY_OWNERS if given.get(key)}
        header = {key: document[key] for key in ("apiVersion", "kind")}
        whole = header | {"metadata": metadata, "spec": document["spec"]}
        return Edit(merge_patch(whole, patch), patch)


def hourly(nodes: Sequence[PricedNode]) -> float:
    return sum(node.price or 0 for node in nodes)
