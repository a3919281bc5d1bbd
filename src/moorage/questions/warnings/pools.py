"""Warn of pools and cohorts that will not do what they seem to."""

from collections.abc import Iterator

from moorage.api.core.workloads import DaemonSet
from moorage.api.karpenter.labels import INSTANCE_TYPE
from moorage.api.karpenter.node_class import EC2NodeClass
from moorage.api.karpenter.node_overlay import NodeOverlay
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.selectors import Labels
from moorage.api.moorage.cohort import Cohort, CohortMember
from moorage.api.moorage.instance_catalog import InstanceCatalog
from moorage.api.wording import some
from moorage.catalogs.ec2_types import listed_types
from moorage.catalogs.example import EKS_DAEMONS, is_built_in
from moorage.engine.inspect.pools import (
    Catalog,
    NodeModel,
    offerings_of,
    uncounted_limits,
    why_no_offerings,
)
from moorage.questions.added_capacity import missing_eks_daemons
from moorage.questions.plan.bill import Bill
from moorage.questions.warnings import Finding, with_origin
from moorage.simulation import Cluster

_FAMILY_LABELS = ("/instance-family", "/machine-family", "/sku-series")


def check_pools(cluster: Cluster) -> Iterator[Finding]:
    model = NodeModel.of(cluster.objects)
    catalog = model.catalog
    yield from _check_model(cluster, model)
    for pool in cluster.objects(NodePool):
        about = with_origin(cluster.stored(pool))
        if pool.spec.replicas is not None:
            yield Finding(about, "it is static, and no nodes are launched for it.", "skipped")
        elif not catalog.offerings:
            text = "no InstanceCatalog says what it can launch, so it launches nothing."
            yield Finding(about, f"{text} Add one to the input; `moorage catalog` builds it.")
        elif not any(offerings_of(pool, catalog)):
            yield Finding(about, f"it {why_no_offerings(pool, catalog)}, so it launches nothing.")
        else:
            yield from (Finding(about, text) for text in uncounted_limits(pool, catalog))
    for cohort in cluster.objects(Cohort):
        about = with_origin(cluster.stored(cohort))
        for member in cohort.members:
            texts = _check_member(member, cluster.get(NodePool, ("", member.pool)), catalog)
            yield from (Finding(about, text) for text in texts)
        if cohort.prepaid_first and not any(member.prepaid for member in cohort.members):
            yield Finding(about, "its order is PrepaidFirst, but no member has prepaid: true.")
    yield from _check_daemons(cluster)


def check_prices(cluster: Cluster, bill: Bill) -> Iterator[Finding]:
    """Say why nodes have no price, where a catalog of the user's own keeps out the built-in one."""
    if all(map(is_built_in, cluster.objects(InstanceCatalog))):
        return
    unpriced = {node.instance_type for node in (*bill.nodes, *bill.given_up) if node.price is None}
    if types := unpriced and sorted(unpriced & listed_types().keys()):
        text = "the input's catalogs have no price for these nodes, and list prices are not mixed"
        fix = "Add their type, zone and capacity type to a catalog."
        yield Finding(some(types), f"{text} with yours. {fix}", "skipped")


def _check_daemons(cluster: Cluster) -> Iterator[Finding]:
    """Note the daemons of EKS, if nodes come from the built-in catalog and nothing runs on each."""
    catalogs = cluster.objects(InstanceCatalog)
    if not (catalogs and all(map(is_built_in, catalogs))):
        return
    missing = missing_eks_daemons(cluster)
    has_own = any(daemon.namespace == "kube-system" for daemon in cluster.objects(DaemonSet))
    if len(missing) == len(EKS_DAEMONS) and not has_own:
        text = "every EKS node runs them, with cpu 150m in all. --eks-daemons counts them."
        yield Finding(some(missing), text, "skipped")


def _check_model(cluster: Cluster, model: NodeModel) -> Iterator[Finding]:
    """Say where new nodes are not what the catalog, a class or an overlay would suggest."""
    by_pool: dict[str, list[str]] = {}
    for discrepancy in model.discrepancies():
        by_pool.setdefault(discrepancy.pool.name, []).append(str(discrepancy))
    for name, found in by_pool.items():
        text = f"some nodes differ from their type in the catalog: {some(found)}."
        about = with_origin(cluster.table(NodePool)["", name])
        yield Finding(about, f"{text} New nodes are planned like them. Correct the catalog.")
    for node_class in cluster.objects(EC2NodeClass):
        if fields := node_class.settings.kubelet.unevaluated:
            text = f"expressions are not evaluated, so the catalog stands for {some(fields)}."
            yield Finding(with_origin(cluster.stored(node_class)), text, "assumed")
    for overlay in cluster.objects(NodeOverlay):
        if overlay not in model.catalog.overlays:
            conflict = "it conflicts with another of the same weight"
            why = "its status says that Karpenter refused it" if overlay.is_refused else conflict
            yield Finding(with_origin(cluster.stored(overlay)), f"{why}, so it is not applied.")


def _check_member(member: CohortMember, pool: NodePool | None, catalog: Catalog) -> Iterator[str]:
    name = f"NodePool/{member.pool}"
    if pool is None:
        yield f"its member {name} is not in the input, so nothing is lent to or by it."
        return
    nominal = member.nominal(pool)
    if not nominal:
        free = ", and all its nodes count as free" * member.prepaid
        yield f"{name} has no limits and no quota, so it neither borrows nor lends{free}."
    elif stray := sorted({*member.borrowing_limit, *member.lending_limit} - nominal.keys()):
        yield f"{name} has no quota of {some(stray)}, so a limit on loans of it does nothing."
    if member.prepaid:
        offerings = offerings_of(pool, catalog)
        families = sorted({_family(offering.labels) for offering in offerings} - {""})
        if len(families) > 1:
            yield (
                f"the prepaid {name} spans instance families ({some(families)}), which a "
                "commitment seldom does. Nodes that it does not cover would be shown as free; "
                "narrow the pool's requirements."
            )


def _family(labels: Labels) -> str:
    """Return the instance family from a cloud's label or a name like `m5.large`, or else ""."""
    given = (value for key, value in labels.items() if key.endswith(_FAMILY_LABELS))
    family, dot, _ = labels[INSTANCE_TYPE].partition(".")
    return next(given, family if dot else "")
