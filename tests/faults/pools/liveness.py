"""What must hold of pools once the engine has caught up: with claims in flight, and at rest."""

import json
from collections import Counter

from tests.faults.checker import CHECKED, judge
from tests.faults.exemptions import Exemption
from tests.faults.facts import amounts
from tests.faults.pools import allowances
from tests.faults.pools.catalog import PRICES, RESOURCES, SIZES
from tests.faults.pools.facts import (
    BORROWED_FROM,
    DO_NOT_DISRUPT,
    DRAINING,
    PRICE,
    QUOTA,
    fits,
    has_other_scheduler,
    has_soft_taint,
    is_unschedulable,
    may_run,
    taint_keys,
    takes_pods,
    total_requests,
    workload_of,
)

# How long a claim of Moorage's may take to launch, with a little time to delete it after that.
_LAUNCH_SECONDS_BESIDE_KARPENTER = 60 + 15
_LAUNCH_SECONDS = 5 * 60 + 15


class LivenessRules:
    def __init__(self, harness):
        self._harness, self._history = harness, harness.history
        self.in_flight = [
            self.limits_follow_the_quotas,
            self.no_pod_waits_beside_free_room,
            self.needless_claims_are_deleted,
            self.claims_in_flight_are_guarded,
        ]
        self.at_rest = [
            self.limits_follow_the_quotas,
            self.no_pod_waits_beside_free_room,
            self.no_overdraft_lasts,
            self.every_loan_is_settled,
            self.no_pod_waits_for_quota_that_is_there,
            self.every_lender_has_reclaimed,
            self.drifted_nodes_are_replaced,
            self.the_cohorts_status_is_true,
            self.the_right_nodes_are_guarded,
            self.nothing_is_left_half_done,
        ]

    def limits_follow_the_quotas(self, snapshot):
        """Whatever users have written, the limits no longer sum above the quotas."""
        for _, pools, resource in self._quotas():
            yield CHECKED
            limits = sum(snapshot.pools[pool].limit(resource) for pool in pools)
            if limits > (total := self._history.total(pools, resource)):
                yield f"the limits of {pools} sum to {limits} {resource}, and the quotas to {total}"

    def no_pod_waits_beside_free_room(self, snapshot):
        """A pod that fits a ready node does not wait, unless a claim was made for that very pod."""
        in_flight = [claim for claim in snapshot.live_claims if not claim.initialized]
        expected = {name for claim in in_flight for name in claim.packed_for}
        pods = [pod for pod in snapshot.waiting if not has_other_scheduler(pod)]
        for claim in snapshot.live_claims:
            node = snapshot.nodes.get(claim.name)
            if not (claim.initialized and node and takes_pods(node)):
                continue
            nominees = [pod for pod in pods if pod.status.get("nominatedNodeName") == node.name]
            free = Counter({resource: snapshot.free(node.name, resource) for resource in RESOURCES})
            free.subtract(total_requests(nominees))
            for pod in pods:
                if workload_of(pod) not in expected and may_run(pod, node.labels):
                    yield CHECKED
                    if fits(pod.requests, free):
                        yield f"{pod} is pending, but fits {node}"

    def needless_claims_are_deleted(self, snapshot):
        """A claim with no node goes if it is too slow, or is a duplicate that overdraws a quota."""
        history, beside_karpenter = self._history, self._harness.has_karpenter
        timeout = _LAUNCH_SECONDS_BESIDE_KARPENTER if beside_karpenter else _LAUNCH_SECONDS
        for claim in snapshot.live_claims:
            if not claim.packed_for or claim.registered:
                continue
            yield CHECKED
            if not claim.launched and snapshot.now > claim.created + timeout:
                yield f"{claim} has not launched in {snapshot.now - claim.created:.0f} seconds"
            is_duplicate, group = history.claims[claim.uid].original, history.group_of(claim.pool)
            for resource in history.nominal[claim.pool] if is_duplicate else ():
                pools = history.sharing(group, resource)
                usage = sum(snapshot.usage(pool, resource) for pool in pools)
                excess = min(usage - history.total(pools, resource), claim.size[resource])
                excuses = [
                    *allowances.for_replaced(snapshot, snapshot, pools, resource),
                    *allowances.for_cuts(history, snapshot, group, resource),
                ]
                yield from judge(excess, excuses, f"the duplicate {claim} overdraws {pools}")

    def claims_in_flight_are_guarded(self, snapshot):
        """Karpenter would take a new node for empty, before Moorage had bound its pods."""
        for claim in snapshot.live_claims if self._harness.has_karpenter else ():
            if claim.packed_for and not claim.registered:
                yield CHECKED
                if DO_NOT_DISRUPT not in claim.annotations:
                    yield f"{claim} lacks do-not-disrupt"

    def no_overdraft_lasts(self, snapshot):
        for group, pools, resource in self._quotas():
            overdraft = _overdraft(snapshot, pools, resource)
            excuses = [
                *allowances.for_refused_evictions(snapshot, pools, resource),
                *allowances.for_cuts(self._history, snapshot, group, resource),
                *allowances.for_lost_races(self._harness, snapshot, pools, resource),
                *allowances.for_kept_nodes(self._harness.karpenter, snapshot, pools, resource),
                *allowances.for_protected_replacements(self._history, snapshot, pools, resource),
            ]
            yield from judge(
                overdraft, excuses, f"{pools} use {overdraft} {resource} past their limits"
            )

    def every_loan_is_settled(self, snapshot):
        """No quota is lost, and a limit is moved only as far as a loan needs."""
        nominal = self._history.nominal
        for _, pools, resource in self._quotas():
            blocked = list(allowances.for_refused_evictions(snapshot, pools, resource))
            limits = {pool: snapshot.pools[pool].limit(resource) for pool in pools}
            missing = self._history.total(pools, resource) - sum(limits.values())
            complaint = f"{missing} {resource} of the quotas is in none of the limits {limits}"
            yield from judge(missing - _overdraft(snapshot, pools, resource), blocked, complaint)
            for pool, limit in limits.items():
                quota, usage = nominal[pool][resource], snapshot.usage(pool, resource)
                cohort, least, most = snapshot.cohort_of(pool), quota, quota
                if cohort:
                    least = quota - cohort.member_limit(pool, "lendingLimit", resource)
                    most = quota + usage if cohort.is_prepaid_first else max(quota, usage)
                complaint = f"{pool} uses {usage} {resource} of {quota}, with a limit of {limit}"
                yield from judge(max(limit - most, least - limit), blocked, complaint)
        for name, pool in snapshot.pools.items():
            record = json.loads(pool.annotations.get(QUOTA, "{}"))
            recorded = {key: dict(amounts(quantities)) for key, quantities in record.items()}
            is_moved = pool.limits != nominal[name]
            if recorded != ({"nominal": nominal[name], "written": pool.limits} if is_moved else {}):
                yield f"{name} records {record}, but has {pool.limits} of {nominal[name]}"

    def no_pod_waits_for_quota_that_is_there(self, snapshot):
        for pod in snapshot.waiting:
            if not is_unschedulable(pod):
                yield f"{pod} is pending, and does not say why"
        for name, pool in snapshot.pools.items():
            group = self._history.group_of(name)
            if snapshot.is_overdrawn(group):
                continue  # No quota is there, and `no_overdraft_lasts` has judged why.
            blocked = allowances.blocked_claims(snapshot, group)
            for pod in _unplaced(snapshot):
                for instance_type in pool.types_for(pod):
                    spare = {
                        resource: snapshot.headroom(name, resource)
                        + self._on_offer(snapshot, name, instance_type, resource)
                        - SIZES[instance_type][resource]
                        for resource in pool.limits
                    }
                    if min(spare.values()) < 0:
                        yield CHECKED
                    elif any(n < _size(blocked, resource) for resource, n in spare.items()):
                        yield Exemption.EVICTION_REFUSED
                    else:
                        yield f"{pod} waits, though {name} could launch a {instance_type}"

    def every_lender_has_reclaimed(self, snapshot):
        for cohort in snapshot.cohorts:
            if cohort.spec["reclaim"] != "Any":
                continue
            for name in cohort.members:
                quota = self._history.nominal[name]
                unused = {key: quota[key] - snapshot.usage(name, key) for key in quota}
                for pod in snapshot.waiting:
                    sizes = [SIZES[option] for option in snapshot.pools[name].types_for(pod)]
                    if any(all(size[key] <= unused[key] for key in quota) for size in sizes):
                        complaint = f"{pod} waits within the quota of {name}"
                        yield self._why_it_cannot_reclaim(snapshot, cohort, name) or complaint
                    elif sizes:
                        yield CHECKED

    def drifted_nodes_are_replaced(self, snapshot):
        """A drifted node stays only if it is protected, or its replacement would lack quota."""
        made = (claim.facts for claim in self._history.claims.values())
        if any(not snapshot.pools[claim.pool].allows(claim) for claim in made):
            yield CHECKED
        for claim in snapshot.live_claims:
            pool, pods = snapshot.pools[claim.pool], snapshot.staying_on(claim.name)
            if pool.allows(claim) or snapshot.reservations_on(claim.name):
                continue
            if any(snapshot.budget_refuses([pod]) for pod in pods):
                continue
            for name in pool.types:
                holds_them = fits(total_requests(pods), SIZES[name])
                if holds_them and self._has_quota_to_replace(snapshot, claim, name):
                    is_blocked = allowances.blocked_claims(snapshot, snapshot.pools)
                    complaint = f"{claim} has drifted, and a {name} could replace it"
                    yield Exemption.EVICTION_REFUSED if is_blocked else complaint

    def the_cohorts_status_is_true(self, snapshot):
        for cohort in snapshot.cohorts:
            if cohort.member_status.keys() != cohort.members.keys():
                yield f"{cohort} reports on {list(cohort.member_status)}"
            for pool in cohort.members:
                for resource, quota in self._history.nominal[pool].items():
                    usage, borrowed, lent = (
                        cohort.reported(pool, field, resource)
                        for field in ("usage", "borrowed", "lent")
                    )
                    blocked = list(
                        allowances.for_refused_evictions(snapshot, cohort.members, resource)
                    )
                    actual = snapshot.usage(pool, resource)
                    complaint = f"{pool} uses {actual} {resource}, not {usage}"
                    yield from judge(abs(usage - actual), blocked, complaint)
                    # What is borrowed and that nobody has lent is in no limit.
                    moved = snapshot.pools[pool].limit(resource) - quota
                    error = abs(moved - borrowed + lent) - _overdraft(
                        snapshot, cohort.members, resource
                    )
                    complaint = (
                        f"{pool} borrowed {borrowed} {resource} and lent {lent}, but moved {moved}"
                    )
                    yield from judge(error, blocked, complaint)

    def the_right_nodes_are_guarded(self, snapshot):
        awaited = {name for old in snapshot.claims.values() for name in snapshot.drain_of(old)[1]}
        for claim in snapshot.live_claims:
            yield CHECKED
            is_new = self._harness.has_karpenter and claim.name in awaited
            is_guarded = DO_NOT_DISRUPT in snapshot.nodes[claim.name].annotations
            if (is_new or self._needs_a_guard(snapshot, claim)) not in (None, is_guarded):
                yield f"{claim} {'keeps' if is_guarded else 'lacks'} do-not-disrupt"
            if DO_NOT_DISRUPT in claim.annotations and not is_new:
                yield f"the claim {claim} keeps do-not-disrupt"

    def nothing_is_left_half_done(self, snapshot):
        blocked = allowances.blocked_claims(snapshot, snapshot.pools)
        for claim in snapshot.claims.values():
            node = snapshot.nodes.get(claim.name)
            yield CHECKED
            if claim in blocked:
                yield Exemption.EVICTION_REFUSED
            elif claim.terminating or not (claim.initialized and node):
                yield f"{claim} is stalled"
            elif DRAINING in node.annotations or DRAINING in taint_keys(node):
                yield f"{node} is still being drained"
            elif has_soft_taint(node):
                yield f"{node} is still tainted for pods to come"

    def _quotas(self):
        """Yield each group with each resource, and those of its pools that have a quota of it."""
        for group in self._history.groups:
            for resource in RESOURCES:
                if pools := self._history.sharing(group, resource):
                    yield group, pools, resource

    def _needs_a_guard(self, snapshot, claim):
        """Return whether Karpenter must be kept off the node, or None if either will do."""
        pods = snapshot.staying_on(claim.name)
        if not self._harness.has_karpenter:
            return False
        if snapshot.reservations_on(claim.name):
            return True
        if not pods or claim.is_drifted or snapshot.pools[claim.pool].replicas is not None:
            return False
        if self._harness.leads and not all(map(has_other_scheduler, pods)):
            return True
        is_prepaid = float(claim.annotations.get(PRICE, "inf")) < PRICES[claim.type]
        if is_prepaid and BORROWED_FROM in claim.annotations:
            return True
        reserved = {facts.node for facts in snapshot.reservations.values()} & snapshot.nodes.keys()
        may_move = any(
            may_run(pod, snapshot.nodes[name].labels) for pod in pods for name in reserved
        )
        return None if is_prepaid or may_move or claim.is_leaving else False

    def _has_quota_to_replace(self, snapshot, claim, instance_type):
        """Return whether the pool's limits, or certainly a loan, allow this type in its place."""
        if snapshot.is_overdrawn(self._history.group_of(claim.pool)):
            return False
        cohort, size = snapshot.cohort_of(claim.pool), SIZES[instance_type]
        statuses = cohort.member_status if cohort else {}
        lenders = [name for name, status in statuses.items() if status["lent"]]
        # What a prepaid pool has lent for the old node may not cover the new one's hardware.
        keeps_its_loan = not any(cohort.members[name]["prepaid"] for name in lenders)
        # Nothing is lent for a replacement while a pod waits for a pool that has lent its quota.
        pools, unplaced = snapshot.pools, _unplaced(snapshot)
        within_limits = True
        on_loan = not any(pools[name].types_for(pod) for name in lenders for pod in unplaced)
        for resource in snapshot.pools[claim.pool].limits:
            lacking = size[resource] - snapshot.headroom(claim.pool, resource)
            within_limits &= lacking <= claim.size[resource]
            lacking -= claim.size[resource] if keeps_its_loan else 0
            on_loan &= lacking <= self._on_offer(snapshot, claim.pool, instance_type, resource)
        return within_limits or on_loan

    def _on_offer(self, snapshot, borrower, instance_type, resource):
        """Return the least that a pool can certainly borrow for a node of this type."""
        if not (cohort := snapshot.cohort_of(borrower)):
            return 0
        total, unplaced = 0, _unplaced(snapshot)
        for name in self._history.sharing(cohort.members, resource):
            pool = snapshot.pools[name]
            is_wanted = any(map(pool.types_for, unplaced))
            # A lender's own loans would pass to this one, and may be for other hardware.
            suits = instance_type in pool.types and not cohort.member_status[borrower]["lent"]
            is_paid_for = suits or not cohort.members[name]["prepaid"]
            if name != borrower and is_paid_for and not is_wanted:
                quota = min(pool.limit(resource), self._history.nominal[name][resource])
                may_lend = cohort.member_limit(name, "lendingLimit", resource)
                may_lend -= cohort.reported(name, "lent", resource)
                needed = max(snapshot.usage(name, resource), pool.replicas or 0)
                total += max(0, min(quota - needed, may_lend))
        may_borrow = cohort.member_limit(borrower, "borrowingLimit", resource)
        return max(0, min(total, may_borrow - cohort.reported(borrower, "borrowed", resource)))

    def _why_it_cannot_reclaim(self, snapshot, cohort, lender):
        """Return the exemption for a borrowed node that may not be drained, if there is one."""
        if allowances.blocked_claims(snapshot, cohort.members):
            return Exemption.EVICTION_REFUSED
        claims = snapshot.claims_in(cohort.members.keys() - {lender})
        pods = [pod for claim in claims for pod in snapshot.staying_on(claim.name)]
        refusing = [budget for budget in snapshot.budgets if snapshot.budget_refuses(pods)]
        protected = [
            claim
            for claim in claims
            if snapshot.reservations_on(claim.name)
            or any(any(map(budget.selects, snapshot.staying_on(claim.name))) for budget in refusing)
        ]
        for claim in protected:
            kept = [other for other in protected if other.pool == claim.pool]
            quota = self._history.nominal[claim.pool]
            is_prepaid_loan = cohort.is_prepaid_first and BORROWED_FROM in claim.annotations
            if is_prepaid_loan or any(_size(kept, resource) > n for resource, n in quota.items()):
                return Exemption.PROTECTED_LOAN
        return None


def _unplaced(snapshot):
    return snapshot.waiting + snapshot.pending_reservations


def _size(claims, resource):
    return sum(claim.size[resource] for claim in claims)


def _overdraft(snapshot, pools, resource):
    return sum(max(0, -snapshot.headroom(pool, resource)) for pool in pools)
