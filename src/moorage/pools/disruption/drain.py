"""Take a node away: taint it, wait for its replacement, evict its pods, and delete its claim.

The node's annotation holds all of a drain's state, so a drain survives a restart.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from moorage.api.actions import Action, Evict, Patch
from moorage.api.core.node import CORDON, DRAIN_TAINT, Node
from moorage.api.core.pod import Pod
from moorage.api.karpenter.labels import DRAIN_TAINTED, DRAINING
from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import PODS
from moorage.api.reasons import EMPTY, EXPIRED
from moorage.ledger.nominations import Cause, workload_key
from moorage.pools.disruption.candidates import DisruptionCandidate, PdbLimits, protected_until
from moorage.pools.disruption.pace import VOLUNTARY, DisruptionPace
from moorage.pools.gangs.disruption import whole_gangs
from moorage.pools.machine import IN_FLIGHT, DrainRecord, Machine, Phase, in_phase
from moorage.pools.nodeclaim.deletion import delete_claim
from moorage.pools.nodeclaim.template import packed_for
from moorage.pools.state import PoolState, Task, TaskQueue

# Any drain but an expiry is called off after this long.
_TIMEOUT_SECONDS = 30 * 60


class Drains:
    def __init__(self, state: PoolState, tasks: TaskQueue) -> None:
        self._state, self._ledger, self._tasks = state, state.ledger, tasks
        self._pace = DisruptionPace(state, tasks)
        self._has_run = False

    def may_start(self, task: Task, machine: Machine) -> bool:
        """Say whether the node can be tainted now. If a write is in the way, queue `task` after it.

        A node that another scheduler is about to fill is left alone.
        """
        assert machine.node
        nominations = self._ledger.nominations.on(machine.node.name).values()
        is_wanted = any(nomination.cause is Cause.OTHER_SCHEDULER for nomination in nominations)
        return not is_wanted and self._tasks.can_write(task, machine.node.uid)

    def is_unprotected(self, task: Task, candidate: DisruptionCandidate, now: float) -> bool:
        """Say whether the node may be drained, budgets aside. If not, queue `task` for later."""
        for pod in candidate.pods:
            if not pod.node:
                self._tasks.add_when_written(task, pod.uid)
        if task is Task.DISRUPTION and (
            candidate.holds_a_gang or not self._pace.allows(candidate, now)
        ):
            return False
        return self._tasks.has_come(task, candidate.protected_until(now), now)

    def may_evict(self, task: Task, pods: Iterable[Pod], now: float) -> bool:
        """Say whether no do-not-disrupt protects the pods. If one does, queue `task` for later."""
        ends = max((protected_until(pod, now) for pod in pods), default=0)
        return self._tasks.has_come(task, ends, now)

    def start(
        self, machines: Iterable[Machine], reason: str, now: float, replacements: Iterable[str] = ()
    ) -> None:
        record = str(DrainRecord(reason, now, tuple(replacements)))
        for node in (machine.node for machine in machines):
            assert node
            assert node.pool_info
            self._tasks.send(Task.DRAINS, drain_patch(node, record))
            self._pace.note_start(reason, now)
            annotations = {**node.pool_info.annotations, DRAINING: record, DRAIN_TAINTED: "true"}
            pool_info = replace(node.pool_info, annotations=annotations)
            self.set_node(replace(node, taints=(*node.taints, DRAIN_TAINT), pool_info=pool_info))

    def set_node(self, node: Node) -> None:
        """Record the node without waiting for the watch: just tainted, or as before a refusal."""
        self._ledger.set_node(node.name, node)
        self._state.observe(node, exists=True)

    def run(self, now: float, reclaimable: Container[str] | None) -> None:
        """Take each drain one step further.

        A reclaimed node waits until it is `reclaimable`, if that is given. Karpenter would refill
        a limit that is still raised as soon as the node was empty.
        """
        if not self._has_run:
            self._has_run = True
            self._expect_again(now)
        budgets = PdbLimits(self._ledger)
        for machine in self._state.draining:
            claim, node = machine.claim, machine.node
            assert claim
            assert node
            uids = claim.uid, node.uid
            is_writable = all(self._tasks.can_write(Task.DRAINS, uid) for uid in uids)
            if is_writable and not machine.is_deleted:
                is_held = machine.phase is Phase.RECLAIMING and reclaimable is not None
                may_empty = not is_held or machine.name in (reclaimable or ())
                for action in self._next_writes(machine, budgets, now, may_empty=may_empty):
                    self._tasks.send(Task.DRAINS, action)

    def _expect_again(self, now: float) -> None:
        """After a restart, keep each ready replacement in mind for the pods that it still lacks."""
        state, ledger = self._state, self._ledger
        drains = filter(None, (machine.drain for machine in state.draining))
        for name in sorted({name for drain in drains for name in drain.replacements}):
            new = state.by_name.get(name)
            if new and new.claim and new.node and new.phase is Phase.READY:
                present = Counter(map(workload_key, DisruptionCandidate(ledger, new).pods))
                lacking = (Counter(packed_for(new.claim)) - present).elements()
                workloads = islice(lacking, new.node.allocatable.get(PODS, 0))
                ledger.nominations.expect(((key, new.node.name) for key in workloads), now)

    def _next_writes(
        self, machine: Machine, budgets: PdbLimits, now: float, *, may_empty: bool
    ) -> Iterator[Action]:
        claim, node, drain = machine.claim, machine.node, machine.drain
        assert claim
        assert node
        candidate = DisruptionCandidate(self._ledger, machine)
        was_refilled = drain and drain.reason == EMPTY and candidate.pods
        if drain is None or candidate.holds_a_reservation or was_refilled:
            yield drain_patch(node, None)
            return
        timeout = claim.grace_period if drain.reason == EXPIRED else _TIMEOUT_SECONDS
        is_overdue = self._tasks.has_come(Task.DRAINS, drain.since + timeout, now)
        replacements = [self._state.by_name.get(name) for name in drain.replacements]
        is_drained = _is_drained(candidate, drain)
        is_done = is_drained and budgets.take(candidate.evicted_daemons)
        refused_until = self._pace.refused_until(candidate)
        if may_empty and (is_done or (drain.reason == EXPIRED and is_overdue)):
            self._pace.note_success(machine)
            why = f"its node was drained as {drain.reason}"
            delete_claim(self._tasks, Task.DRAINS, claim, why, is_warning=False)
        elif is_drained and not is_done and drain.reason in VOLUNTARY:
            yield drain_patch(node, None)  # Its daemons' budgets may keep it for good.
        elif is_overdue or not all(new and not new.is_deleted for new in replacements):
            self._pace.note_failure(machine, now, was_refused=False)
            yield drain_patch(node, None)
        elif refused_until is not None:
            if self._tasks.has_come(Task.DRAINS, refused_until, now):
                self._pace.note_failure(machine, now, was_refused=True)
                yield drain_patch(node, None)
        elif not (DRAIN_TAINT in node.taints or drains_by_cordon(node)):
            yield drain_patch(node, str(drain))  # Somebody has replaced the node's taints.
        elif may_empty and not any(new and new.phase in IN_FLIGHT for new in replacements):
            yield from self._evictions(candidate, budgets, now)

    def _evictions(
        self, candidate: DisruptionCandidate, budgets: PdbLimits, now: float
    ) -> Iterator[Evict]:
        for pods in self._evicted_together(candidate):
            pods = [pod for pod in pods if pod.node]
            if self.may_evict(Task.DRAINS, pods, now) and budgets.take(pods):
                yield from map(Evict, pods)

    def _evicted_together(self, candidate: DisruptionCandidate) -> Iterator[list[Pod]]:
        """Yield the node's pods one by one, but a reclaimed gang with its members on every node."""
        ledger, machine, gangs = self._ledger, candidate.machine, {}
        if machine.drain and machine.phase is Phase.RECLAIMING and ledger.gangs.by_key:
            reclaimed = in_phase(self._state.draining, Phase.RECLAIMING)
            rows = {ledger.row_of(old.node.name) for old in reclaimed if old.node}
            gangs = whole_gangs(ledger, candidate.pods, rows)
            for members in gangs.values():
                # The members here go last, so that after a crash they still lead to the others.
                members.sort(key=lambda pod: ledger.pods[pod.uid].row in rows)
                # A replacement that has started elsewhere would be evicted without end.
                since, is_here = machine.drain.since + 1, ledger.pods_on[candidate.row].__contains__
                unsent = (pod for pod in members if self._tasks.can_write(Task.DRAINS, pod.uid))
                yield [pod for pod in unsent if pod.created <= since or is_here(pod.uid)]
        yield from ([pod] for pod in candidate.pods if ledger.gangs.of(pod.shape) not in gangs)


def drain_patch(node: Node, record: str | None) -> Patch:
    """Return the write that begins a drain or, given no record, calls it off."""
    assert node.pool_info
    taints = [taint for taint in node.pool_info.taints_as_stored if taint["key"] != DRAINING]
    if record:
        taints.append({"key": DRAIN_TAINT.key, "effect": DRAIN_TAINT.effect})
    spec: Json = {"taints": taints or None}
    if not record and drains_by_cordon(node):
        spec["unschedulable"] = None
    annotations = {DRAINING: record, DRAIN_TAINTED: "true" if record else None}
    return Patch(node, {"metadata": {"annotations": annotations}, "spec": spec})


def drains_by_cordon(node: Node) -> bool:
    """Say whether version 0.1.0 began the node's drain. No other cordon is Moorage's to lift."""
    return node.is_draining and not (node.pool_info and DRAIN_TAINTED in node.pool_info.annotations)


def _is_drained(candidate: DisruptionCandidate, drain: DrainRecord) -> bool:
    """Say whether the node is empty, but for pods that came during the drain and tolerate it.

    Another scheduler would put such a pod back after each eviction, so it goes with the node.
    """
    node = candidate.machine.node
    taint = CORDON if node and drains_by_cordon(node) else DRAIN_TAINT
    return all(
        pod.created > drain.since and taint.is_tolerated(pod.shape.needs.tolerations)
        for pod in candidate.pods
    )
