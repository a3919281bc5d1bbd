"""Keep Karpenter off nodes whose room is promised in ways that it cannot see."""

from moorage.api.actions import Patch
from moorage.api.karpenter.labels import DO_NOT_DISRUPT, GUARD, GUARDED
from moorage.api.meta.objects import Object
from moorage.api.meta.selectors import Labels
from moorage.pools.machine import IN_FLIGHT
from moorage.pools.state import PoolState
from moorage.pools.tasks import Task, TaskQueue


def guard_nodes(state: PoolState, tasks: TaskQueue, *, beside_karpenter: bool) -> None:
    """Set do-not-disrupt on nodes that hold a reservation, and lift it once it is not needed.

    Beside Karpenter, Moorage's claims are created with it, and keep it until their pods are bound.
    """
    ledger = state.ledger
    reserved = [ledger.nodes.names[row] for row in ledger.holds_on] if beside_karpenter else []
    machines = (*state.guarded, *filter(None, map(state.by_node.get, reserved)))
    for machine in {
        machine.name: machine for machine in machines if not machine.is_deleted
    }.values():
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
