"""Undo what Moorage has done to pools, claims and nodes, once it has stopped for good."""

from collections.abc import Iterable, Iterator

from moorage.api.actions import Patch
from moorage.api.core.node import AWAITING_PODS_TAINT, DRAIN_TAINT, Node, taints_without
from moorage.api.karpenter.labels import GUARD, GUARDED, QUOTA
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.meta.objects import Json, Object
from moorage.pools.disruption.drain import drain_patch, drains_by_cordon


def handing_back(objects: Iterable[Object]) -> Iterator[tuple[Patch, str]]:
    """Yield each patch, in order, with a few words on what it does. No object is patched twice."""
    objects = list(objects)
    moved = [item for item in objects if isinstance(item, NodePool) and QUOTA in item.annotations]
    # Borrowers come first, so that the limits do not sum above the quotas on the way.
    for pool in sorted(moved, key=lambda pool: (_lends(pool), not _borrows(pool), pool.name)):
        limits = dict.fromkeys(pool.limits) | pool.nominal_as_written
        shown = ",".join(f"{name}={amount}" for name, amount in pool.nominal_as_written.items())
        patch = {"metadata": {"annotations": {QUOTA: None}}, "spec": {"limits": limits}}
        yield Patch(pool, patch), f"limits set to {shown or 'none'}"
    for item in objects:
        if isinstance(item, NodeClaim):
            yield from _restore(item, dict(item.annotations))
        elif isinstance(item, Node) and item.pool_info:
            yield from _restore(item, dict(item.pool_info.annotations))


def _lends(pool: NodePool) -> bool:
    return any(pool.limits.get(name, 0) < amount for name, amount in pool.nominal.items())


def _borrows(pool: NodePool) -> bool:
    return any(pool.limits.get(name, 0) > amount for name, amount in pool.nominal.items())


def _restore(target: Object, annotations: dict[str, str]) -> Iterator[tuple[Patch, str]]:
    changes: Json = {}
    patch: Json = {"metadata": {"annotations": changes}}
    done = []
    if GUARDED in annotations:
        changes |= dict.fromkeys(GUARD)
        done.append("do-not-disrupt lifted")
    if isinstance(target, Node) and (target.is_draining or DRAIN_TAINT in target.taints):
        called_off = drain_patch(target, None).patch
        changes |= called_off["metadata"]["annotations"]
        patch["spec"] = called_off["spec"]
        done.append("uncordoned" if drains_by_cordon(target) else "drain called off")
    if isinstance(target, Node) and AWAITING_PODS_TAINT in target.taints:
        patch.setdefault("spec", {})["taints"] = taints_without(
            target, AWAITING_PODS_TAINT, DRAIN_TAINT
        )
        done.append(f"taint {AWAITING_PODS_TAINT.key} lifted")
    if done:
        yield Patch(target, patch), ", ".join(done)
