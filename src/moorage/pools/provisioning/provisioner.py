"""Plan nodes for what fits nowhere: on nominal quota, then by reclaiming, and last on loan."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain

import numpy as np

from moorage.api.core.pod import Pod, Shape
from moorage.api.reasons import RECLAIMED, LaunchReason, LaunchRule, launch_message
from moorage.ledger.nominations import Cause, PendingWork, Proposal
from moorage.pools.disruption.drain import Drains
from moorage.pools.karpenter.delegation import Delegation
from moorage.pools.nodeclaim.attempts import Retry
from moorage.pools.nodeclaim.in_flight import in_flight_nodes
from moorage.pools.nodeclaim.lifecycle import PLANNED_SECONDS, NodeClaimLifecycle
from moorage.pools.offerings import Offerings
from moorage.pools.provisioning.reasons import why_no_node
from moorage.pools.provisioning.reclaim import Reclaim, owed_to
from moorage.pools.provisioning.solver import NO_RESULTS, Results
from moorage.pools.state import PoolState, Task, TaskQueue

# A step returns this when it dropped claims or began a drain, so that another step follows.
_TRY_AGAIN = Proposal([])


class Provisioner:
    """Each step plans one batch of claims. The last finds none to plan, and says why."""

    def __init__(
        self, state: PoolState, tasks: TaskQueue, claims: NodeClaimLifecycle, drains: Drains
    ) -> None:
        self._state, self._ledger, self._tasks = state, state.ledger, tasks
        self._claims, self._drains = claims, drains
        self.unlaunchable: set[Shape] = set()  # These expect no node, and so may preempt.
        self._delegated_to: dict[Shape, str] = {}  # The pool that Karpenter is to launch in.
        self._delegated_since: dict[Shape, float] = {}
        self._planned_for: set[Shape] = set()  # What waited when claims were last planned.
        # Pods that did not fit the nodes planned for them, and the ledger's generation since.
        # Planning for them again before anything has changed would never end.
        self._unplaced: set[tuple[str, Shape]] = set()
        self._unplaced_generation: int | None = None

    def step(self, work: PendingWork, now: float) -> Proposal:
        claims, state = self._claims, self._state
        if self._unplaced_generation not in (None, self._ledger.generation):
            self._unplaced.clear()
        self._unplaced_generation = self._ledger.generation
        # A kind of pod that has only just come may have a better right to the quota.
        if self.drop_unwanted(now) or (set(work.shapes) - self._planned_for and claims.replan(now)):
            return _TRY_AGAIN
        for uid, until in list(claims.backoff.items()):
            if self._tasks.has_come(Task.PROVISIONING, until, now):
                del claims.backoff[uid]
        waiting = [*chain.from_iterable(work.reservations), *work.pods]
        claims.review_attempts(waiting, now)
        delegated, state.delegated, self._delegated_to = state.delegated, [], {}
        if proposal := self._serve(work, now):
            # Karpenter's quota stays set aside until a step gets as far as counting it again.
            state.delegated = state.delegated or delegated
            self._planned_for = set(work.shapes)
            return proposal
        claims.forget_pods_without_claims()
        # Karpenter would buy for these pods without end, even on a limit that a loan has raised.
        backing_off = claims.attempts.paid_in_vain(waiting) if state.beside_karpenter else set()
        for shape in backing_off:
            self._delegated_to.pop(shape, None)
        claims.attempts.report(pod for pod in waiting if pod.shape not in self._delegated_to)
        return Proposal([], self._decline(work, now), backing_off)

    def drop_unwanted(self, now: float) -> bool:
        """Drop the planned claims whose pods did not take them, and say whether there were any."""
        pods = self._claims.drop_unwanted(now)
        if pods:
            self._unplaced.update((pod.uid, pod.shape) for pod in pods)
            # The ledger is about to change as other pods leave those nodes, which does not count.
            self._unplaced_generation = None
        return bool(pods)

    def _serve(self, work: PendingWork, now: float) -> Proposal | None:
        """Plan for reservations before their owner pods, which can then use the reserved room."""
        launchable = ([pod for pod in pods if self._may_launch(pod)] for pods in work.reservations)
        reservations = next(filter(None, launchable), [])
        is_node_coming = bool(self._ledger.nominations.by_cause[Cause.RESERVATION])
        if reservations or is_node_coming:
            owners = [pod for pod in work.pods if pod.uid in work.owners]
            others = [pod for pod in work.pods if pod.uid not in work.owners]
            proposal = self._provision(reservations, others, owners, now)
            if proposal or is_node_coming or not owners:
                return proposal
            self._state.delegated = []
        return self._provision([], work.pods, [], now)

    def _may_launch(self, pod: Pod) -> bool:
        quotas = self._state.quotas(self._state.offerings([pod.shape]))
        within_reach = quotas.offerings.compatible(pod.shape) & quotas.within_quota(borrowing=True)
        return bool(within_reach.any()) or any(owed_to(pod.shape, quotas))

    def _may_plan_for(self, pod: Pod) -> bool:
        is_held = pod.uid in self._claims.backoff or pod.uid in self._claims.attempts.held
        return not is_held and (pod.uid, pod.shape) not in self._unplaced

    def _provision(
        self, reservations: list[Pod], pods: list[Pod], later: list[Pod], now: float
    ) -> Proposal | None:
        """Plan one batch of claims, or reclaim quota. What the `later` pods need is not lent."""
        state, pods = self._state, list(filter(self._may_plan_for, reservations + pods))
        if not (pods and state.pools):
            return None
        offerings = state.offerings(dict.fromkeys(pod.shape for pod in (*pods, *later)))
        if not offerings.items:
            return None
        delegation = None
        if self._state.beside_karpenter:
            delegation = Delegation(state, self._tasks.writes, offerings, pods)
            self._delegated_to = delegation.pool_for
            results, pods = delegation.divide(reservations, partial(self._solve, offerings))
        else:
            results = self._solve(offerings, pods)
        if not results.new_claims and pods and state.loans.cohort_of:
            withheld = self._reclaim(pods, offerings, now)
            if withheld is None:
                return _TRY_AGAIN
            withheld |= self._pools_serving(later, offerings)
            results = self._solve(offerings, pods, borrowing=True, withheld=withheld)
            if delegation:
                results = results.only(delegation.sparing_its_quota(results.new_claims))
        if not results.new_claims:
            return None
        # A pod whose last node was bought in vain stays hidden from Karpenter.
        untried = (pod for pod in results.pods if pod.uid not in self._claims.attempts.retries)
        to_mark = delegation.to_mark(untried) if delegation else ()
        return self._propose(results, offerings, now)._replace(to_mark=to_mark)

    def _solve(
        self,
        offerings: Offerings,
        pods: Sequence[Pod],
        *,
        borrowing: bool = False,
        withheld: Collection[str] = (),
    ) -> Results:
        """Plan claims for the first batch of the pods that gets any, so that a step stays short.

        Pods whose earlier claims were in vain are planned for apart, on their own terms.
        """
        attempts, by_terms = self._claims.attempts, defaultdict[Retry | None, list[Pod]](list)
        for pod in pods:
            by_terms[attempts.retries.get(pod.uid)].append(pod)
        rows, size = self._ledger.nodes.rows, self._state.policy.pods_per_step
        solver_for = partial(self._state.solver, offerings, rows, borrowing=borrowing)
        for retry, alike in by_terms.items():
            for barred in attempts.offerings_to_bar(retry):
                solver = solver_for(withheld=withheld, barred=barred)
                for start in range(0, len(alike), size):
                    if (results := solver.solve(alike[start : start + size])).new_claims:
                        is_over = len(results.new_claims) > attempts.allowance
                        if retry and retry.is_capped and is_over:
                            return results.only(results.new_claims[: int(attempts.allowance)])
                        return results
        return NO_RESULTS

    def _propose(self, results: Results, offerings: Offerings, now: float) -> Proposal:
        names = self._ledger.nodes.names
        node_of = {uid: names[row] for uid, row in results.on_existing_nodes.items()}
        node_of |= in_flight_nodes(self._claims.plan(results.new_claims, offerings, now))
        return Proposal([(pod, node_of[pod.uid]) for pod in results.pods])

    def _reclaim(self, pods: Sequence[Pod], offerings: Offerings, now: float) -> set[str] | None:
        """Drain borrowed nodes for a pod that is within its pool's own quota, and return None.

        If no drain begins, return the pools that must not lend because their own pods wait.
        """
        quotas, withheld = self._state.quotas(offerings), set()
        first_of_shape: dict[Shape, Pod] = {}
        for pod in pods:
            first_of_shape.setdefault(pod.shape, pod)
        for pod in first_of_shape.values():
            for pool, among in owed_to(pod.shape, quotas):
                policy = quotas.loans.cohort_of[pool].reclaim
                reclaim = Reclaim(self._state, offerings, pod, pool, among)
                is_under_way = reclaim.is_under_way()
                if is_under_way or policy != "Any":
                    withheld.add(pool)
                if is_under_way or policy == "Never":
                    continue
                victims = reclaim.choose_victims(self._drains, now)
                may_start = partial(self._drains.may_start, Task.PROVISIONING)
                if victims and all(map(may_start, victims)):
                    self._drains.start(victims, RECLAIMED, now)
                    return None
        return withheld

    def _pools_serving(self, pods: Sequence[Pod], offerings: Offerings) -> set[str]:
        """Return the pools whose nominal quota could launch a node for one of the pods."""
        if not pods:
            return set()
        affordable = self._state.quotas(offerings).within_quota(borrowing=False)
        shapes = {pod.shape for pod in pods}
        masks = {id(mask): mask for mask in map(offerings.compatible, shapes)}
        compatible = np.any(list(masks.values()), axis=0)
        return set(offerings.pools_of(compatible & affordable))

    def _decline(self, work: PendingWork, now: float) -> dict[Shape, str]:
        """Say why each shape gets no claim, and note those that have no node to expect."""
        before = self._delegated_since
        self._delegated_since = {shape: before.get(shape, now) for shape in self._delegated_to}
        self.unlaunchable = set(work.shapes) - {
            shape
            for shape, since in self._delegated_since.items()
            if not self._tasks.has_come(Task.PROVISIONING, since + PLANNED_SECONDS, now)
        }
        reasons = self.reasons([shape for shape in work.shapes if not shape.is_daemon_or_static])
        for pod in work.pods:
            if pod.uid in self._claims.backoff:
                reasons[pod.shape] = [LaunchReason(LaunchRule.AWAITING_LIMITS)]
        return {shape: launch_message(of_shape) for shape, of_shape in reasons.items()}

    def reasons(self, shapes: Sequence[Shape]) -> dict[Shape, list[LaunchReason]]:
        """Return why Moorage launches no node for pods of each shape."""
        if not (shapes and self._state.pools):
            return {}
        quotas = self._state.quotas(self._state.offerings(shapes))
        known = self._claims.attempts.reasons | {
            shape: LaunchReason(LaunchRule.LEFT_TO_KARPENTER, pool)
            for shape, pool in self._delegated_to.items()
        }
        return {
            shape: [known[shape]] if shape in known else why_no_node(shape, self._state, quotas)
            for shape in shapes
        }
