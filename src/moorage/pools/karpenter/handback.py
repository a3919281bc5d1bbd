"""Undo what Moorage has done to pools and nodes, for when it no longer runs."""

from collections.abc import Iterable, Iterator

from moorage.api.actions import Patch
from moorage.api.core.node import DRAIN_TAINT, Node
from moorage.api.karpenter.labels import GUARDED, QUOTA
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Object
from moorage.pools.disruption.drain import drain_patch, drains_by_cordon
from moorage.pools.karpenter.do_not_disrupt import GUARD


def handing_back(objects: Iterable[Object]) -> Iterator[tuple[Patch, str]]:
    """Each patch, in order, and what it does. It changes each object once."""
    objects = list(objects)
    moved = [each for each in objects if isinstance(each, NodePool) and QUOTA in each.annotations]
    # Borrowers first, so that the limits do not sum above the quotas on the way.
    for pool in sorted(moved, key=lambda each: (_lends(each), not _borrows(each), each.name)):
        limits = dict.fromkeys(pool.limits) | pool.nominal_as_written
        shown = ",".join(f"{name}={amount}" for name, amount in pool.nominal_as_written.items())
        patch = {"metadata": {"annotations": {QUOTA: None}}, "spec": {"limits": limits}}
        yield Patch(pool, patch), f"limits set to {shown or 'none'}"
    for each in objects:
        if isinstance(each, NodeClaim):
            yield from _unmark(each, dict(each.annotations))
        elif isinstance(each, Node) and each.pool_info:
            yield from _unmark(each, dict(each.pool_info.annotations))


def _lends(pool: NodePool) -> bool:
    return any(pool.limits.get(name, 0) < amount for name, amount in pool.nominal.items())


def _borrows(pool: NodePool) -> bool:
    return any(pool.limits.get(name, 0) > amount for name, amount in pool.nominal.items())


def _unmark(target: Object, annotations: dict[str, str]) -> Iterator[tuple[Patch, str]]:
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
    if done:
        yield Patch(target, patch), ", ".join(done)
