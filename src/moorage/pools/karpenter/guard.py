"""Keep Karpenter off nodes whose room is promised, and hand all back when Moorage stops."""

from collections.abc import Iterable, Iterator

from moorage.api.actions import Patch
from moorage.api.core.node import DRAIN_TAINT, Node
from moorage.api.karpenter.labels import DO_NOT_DISRUPT, GUARD, GUARDED, QUOTA
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.meta.objects import Json, Object
from moorage.api.meta.selectors import Labels
from moorage.pools.disruption.drain import drain_patch, drains_by_cordon
from moorage.pools.machine import IN_FLIGHT
from moorage.pools.state import PoolState, Task, TaskQueue


def guard_nodes(state: PoolState, tasks: TaskQueue, *, beside_karpenter: bool) -> None:
    """Set do-not-disrupt on nodes that hold a reservation, and lift it once it is not needed.

    Beside Karpenter, Moorage's claims are created with it, and keep it until their pods are bound.
    """
    ledger = state.ledger
    reserved = [ledger.nodes.names[row] for row in ledger.holds_on] if beside_karpenter else []
    machines = (*state.guarded, *filter(None, map(state.by_node.get, reserved)))
    by_name = {machine.name: machine for machine in machines if not machine.is_deleted}
    for machine in by_name.values():
        claim, node = machine.claim, machine.node
        row = ledger.row_of(node.name) if node else None
        is_new = machine.phase in IN_FLIGHT
        if row is not None and GUARDED in machine.annotations:
            for uid, pod_info in ledger.pods_on[row].items():
                if not pod_info.pod.node:
                    is_new = True
                    tasks.add_when_written(Task.DO_NOT_DISRUPT, uid)
        is_reserved = beside_karpenter and row in ledger.holds_on
        if claim and not is_new:
            _set_guard(tasks, claim, claim.annotations, wanted=False)
        if node and node.pool_info and (is_reserved or not is_new):
            _set_guard(tasks, node, node.pool_info.annotations, wanted=is_reserved)


def _set_guard(tasks: TaskQueue, target: Object, annotations: Labels, *, wanted: bool) -> None:
    if annotations.get(DO_NOT_DISRUPT) != "true" if wanted else GUARDED in annotations:
        changes = GUARD if wanted else dict.fromkeys(GUARD)
        tasks.send(Task.DO_NOT_DISRUPT, Patch(target, {"metadata": {"annotations": changes}}))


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
    if done:
        yield Patch(target, patch), ", ".join(done)
