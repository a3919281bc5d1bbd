"""What must hold of each decision and each write of the pools' engine."""

import math
from collections import Counter

from moorage.api.actions import Bind, Create, Delete, Evict, MarkUnschedulable
from moorage.api.core.node import Node
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.koordinator.reservation import Reservation
from tests.faults.checker import CHECKED, judge
from tests.faults.exemptions import Exemption
from tests.faults.pools.allowances import for_cuts, for_replaced, for_unseen_claims
from tests.faults.pools.catalog import RESOURCES
from tests.faults.pools.facts import (
    BORROWED_FROM,
    DRAINING,
    describe_machine,
    fits,
    has_other_scheduler,
    is_unschedulable,
    may_run,
    taint_keys,
    takes_pods,
    total_requests,
)


class SafetyRules:
    def __init__(self, harness):
        self._harness, self._history = harness, harness.history
        self.for_decisions = [
            self.no_pod_is_marked_beside_its_claim,
            self.no_pod_is_bound_to_a_closed_node,
            self.only_draining_nodes_lose_pods,
            self.no_replacement_is_taken_for_a_race,
            self.every_deletion_says_why,
        ]
        self.for_writes = [
            self.limits_never_sum_above_the_quotas,
            self.no_claim_is_made_twice,
            self.no_launch_past_a_limit,
            self.no_quota_is_lent_twice,
            self.no_loan_in_flight_is_given_away,
            self.no_second_node_for_one_pod,
            self.karpenter_keeps_its_part,
            self.no_node_is_overcommitted,
            self.only_empty_nodes_are_deleted,
            self.cordons_and_taints_are_kept,
        ]

    def no_pod_is_marked_beside_its_claim(self, decision, snapshot):
        """Karpenter may launch for a pod that is marked Unschedulable, and it would get two nodes.

        Every decision that is taken while one of Moorage's claims is on its way is a check.
        """
        action = decision.action
        is_marking = isinstance(action, MarkUnschedulable) and not action.nominated_node
        for claim in _on_their_way(snapshot):
            yield CHECKED
            if is_marking and action.target.uid in self._history.claims[claim.uid].pods:
                complaint = f"{action.target} is marked beside {claim}"
                yield self._why_it_lost_its_room(action.target.uid, claim, decision) or complaint

    def no_pod_is_bound_to_a_closed_node(self, decision, snapshot):
        if isinstance(action := decision.action, Bind):
            yield CHECKED
            node = decision.shown.nodes.get(action.node)
            if not (node and takes_pods(node)):
                yield f"{action.target} is bound to {action.node}, which is cordoned or tainted"
            claim = decision.shown.claims.get(action.node)
            if (
                claim
                and claim.terminating
                and claim.status.get("providerID") == node.spec["providerID"]
            ):
                yield f"{action.target} is bound to {action.node}, whose claim is being deleted"

    def only_draining_nodes_lose_pods(self, decision, snapshot):
        if isinstance(action := decision.action, Evict):
            yield CHECKED
            node = decision.shown.nodes.get(action.target.node)
            if not node or DRAINING not in node.annotations or takes_pods(node):
                yield f"{action.target} is evicted before its node is seen to be draining"

    def no_replacement_is_taken_for_a_race(self, decision, snapshot):
        """A claim that Karpenter is waiting for is neither deleted nor drained."""
        action = decision.action
        patch = getattr(action, "patch", {})
        is_drain = patch.get("metadata", {}).get("annotations", {}).get(DRAINING)
        for old, replacements in self._harness.karpenter.replacements.items():
            shown = decision.shown.claims
            for new in (shown[name] for name in replacements if name in shown and old in shown):
                if new.pool == shown[old].pool:
                    yield CHECKED
                    if action.target.name == new.name and (is_drain or isinstance(action, Delete)):
                        yield f"{new} is withdrawn, though it replaces {old}"

    def every_deletion_says_why(self, decision, snapshot):
        action = decision.action
        if isinstance(action, Delete) and isinstance(action.target, NodeClaim):
            yield CHECKED
            if ("Deleting", action.target.uid) not in self._harness.notices():
                yield f"{action.target} is deleted without an Event"

    def limits_never_sum_above_the_quotas(self, decision, before, after):
        history = self._history
        for pool, resource in _raised_limits(decision, before, after):
            group = history.group_of(pool)
            pools = history.sharing(group, resource)
            limits = sum(after.pools[name].limit(resource) for name in pools)
            total = history.total(pools, resource)
            allowances = (
                (Exemption.UNSEEN_EDIT, edit.cut.get(resource, 0) + edit.raised.get(resource, 0))
                for edit in history.unseen_edits(decision, group)
            )
            complaint = f"raising {pool} takes the limits to {limits} {resource} of {total}"
            yield from judge(limits - total, allowances, complaint)

    def no_claim_is_made_twice(self, decision, before, after):
        """A request may be sent again only until the engine has seen the claim that it made."""
        for claim in _new_claim(decision, after):
            original = self._history.claims[claim.uid].original
            if original is None:
                yield CHECKED
            elif original.shown_tick >= decision.last_sent_tick:
                yield Exemption.DUPLICATE_CLAIM
            else:
                yield f"{claim} was asked for again after the engine had seen it"

    def no_launch_past_a_limit(self, decision, before, after):
        """A claim takes neither its cohort past its total, nor its pool past what it may borrow."""
        history = self._history
        for claim, resource in self._charges(decision, after):
            cohort, nominal = after.cohort_of(claim.pool), history.nominal[claim.pool][resource]
            may_borrow = (
                cohort.member_limit(claim.pool, "borrowingLimit", resource) if cohort else 0
            )
            bounds = [([claim.pool], nominal + may_borrow)]
            if cohort:
                pools = history.sharing(cohort.members, resource)
                bounds.append((pools, history.total(pools, resource)))
            for pools, most in bounds:
                usage = sum(after.usage(pool, resource) for pool in pools)
                allowances = self._allowances(decision, after, pools, resource, for_limits=False)
                complaint = f"{claim} takes {pools} to {usage} {resource}, past {most}"
                yield from judge(usage - most, allowances, complaint)

    def no_quota_is_lent_twice(self, decision, before, after):
        """What a new claim borrows is not still in the limit of a pool that could launch on it."""
        history = self._history
        for claim, resource in self._charges(decision, after):
            cohort = after.cohort_of(claim.pool)
            if cohort and after.headroom(claim.pool, resource) < 0:
                pools = history.sharing(cohort.members, resource)
                total = history.total(pools, resource)
                committed = sum(
                    max(after.pools[pool].limit(resource), after.usage(pool, resource))
                    for pool in pools
                )
                allowances = self._allowances(decision, after, pools, resource, for_limits=True)
                complaint = f"with {claim}, {committed} {resource} of {total} is used or on offer"
                yield from judge(committed - total, allowances, complaint)

    def no_loan_in_flight_is_given_away(self, decision, before, after):
        """A borrower is credited only at launch. Until then, nobody else's limit may take that."""
        history = self._history
        for pool, resource in _raised_limits(decision, before, after):
            cohort, limit = after.cohort_of(pool), after.pools[pool].limit(resource)
            used = max(after.usage(pool, resource), decision.shown.usage(pool, resource))
            if not cohort or limit <= used:
                continue
            pools = history.sharing(cohort.members, resource)
            if uncredited := sum(_uncredited(after, name, resource) for name in pools):
                committed = uncredited + sum(after.pools[name].limit(resource) for name in pools)
                total = history.total(pools, resource)
                allowances = [
                    *self._allowances(decision, after, pools, resource, for_limits=True),
                    *for_cuts(history, after, history.group_of(pool), resource),
                ]
                complaint = f"raising {pool} leaves {committed} {resource} of {total} committed"
                yield from judge(committed - total, allowances, complaint)

    def no_second_node_for_one_pod(self, decision, before, after):
        claims = self._history.claims
        for claim in _new_claim(decision, after):
            if claims[claim.uid].original:
                continue  # `no_claim_is_made_twice` has judged it.
            yield CHECKED
            for other in _on_their_way(before):
                first, second = sorted((claim, other), key=lambda c: claims[c.uid].decision.tick)
                for uid in sorted(claims[claim.uid].pods.keys() & claims[other.uid].pods.keys()):
                    excuse = self._why_it_lost_its_room(uid, first, claims[second.uid].decision)
                    yield (
                        excuse or f"{first} and {second} are both for {claims[claim.uid].pods[uid]}"
                    )

    def karpenter_keeps_its_part(self, decision, before, after):
        """Within nominal quota, Moorage launches only for what Karpenter would get wrong.

        In `lead` it also launches for any pod of its own that Karpenter has not been shown. And it
        consolidates the nodes that run such a pod, along with the other pods there.
        """
        if self._harness.has_karpenter and (name := _consolidated_node(decision, before, after)):
            is_mixed_or_ours = not all(map(has_other_scheduler, decision.shown.staying_on(name)))
            if not (self._harness.leads and is_mixed_or_ours):
                yield f"{name} is Karpenter's to consolidate"
        for claim in _new_claim(decision, after) if self._harness.has_karpenter else ():
            yield CHECKED
            shown = decision.shown
            if BORROWED_FROM in claim.annotations:
                continue
            cohort = shown.cohort_of(claim.pool)
            is_prepaid = (
                cohort and cohort.is_prepaid_first and cohort.members[claim.pool]["prepaid"]
            )
            is_ours = is_prepaid or self._harness.leads
            made_for = self._history.claims[claim.uid].pods
            replaced = [
                n for n, old in shown.claims.items() if claim.name in shown.drain_of(old)[1]
            ]
            for pod in (pod for pod in shown.pods.values() if pod.uid in made_for):
                if pod.node in replaced:
                    continue  # The drain was judged as it began.
                is_hidden = not (has_other_scheduler(pod) or is_unschedulable(pod))
                if not ((is_ours and is_hidden) or self._is_kept_out(pod, decision)):
                    yield f"{claim} borrows nothing, and Karpenter could launch for {pod}"

    def no_node_is_overcommitted(self, decision, before, after):
        action, name = decision.action, None
        if isinstance(action, Bind):
            name = action.node
        elif isinstance(action.target, Reservation) and action.target.uid in after.reservations:
            name = after.reservations[action.target.uid].node
        for resource in RESOURCES if name in after.nodes else ():
            if (free := after.free(name, resource)) < before.free(name, resource):
                allowances = (
                    (Exemption.UNSEEN_BINDING, pod.requests[resource])
                    for pod in after.pods_on(name)
                    if _is_unseen_binding(pod, decision)
                )
                yield from judge(-free, allowances, f"{name} is short of {-free} {resource}")

    def only_empty_nodes_are_deleted(self, decision, before, after):
        """Pods leave through the eviction API first, and a reservation's node is never given up."""
        action = decision.action
        if isinstance(action, Delete) and isinstance(action.target, NodeClaim):
            yield CHECKED
            name = action.target.name
            for reservation in after.reservations_on(name):
                yield f"{name} is deleted under {reservation}"
            for pod in after.staying_on(name):
                is_unseen = _is_unseen_binding(pod, decision)
                yield Exemption.UNSEEN_BINDING if is_unseen else f"{name} is deleted under {pod}"

    def cordons_and_taints_are_kept(self, decision, before, after):
        """Moorage has a taint of its own, and never sets or lifts anybody else's, or a cordon."""
        if isinstance(target := decision.action.target, Node):
            old, new = before.nodes[target.name], after.nodes[target.name]
            if old.spec.get("unschedulable") or taint_keys(old) - {DRAINING}:
                yield CHECKED
            if old.spec.get("unschedulable") != new.spec.get("unschedulable"):
                yield f"the cordon of {new} was changed"
            if changed := (taint_keys(old) ^ taint_keys(new)) - {DRAINING}:
                yield f"{sorted(changed)} was changed on {new}"

    def _charges(self, decision, after):
        """Yield a new claim with each resource that it takes from a quota.

        A duplicate is left out once the engine has seen the original, and so stopped expecting it.
        """
        for claim in _new_claim(decision, after):
            original = self._history.claims[claim.uid].original
            if original is None or original.shown_tick == math.inf:
                quota = self._history.nominal[claim.pool]
                yield from ((claim, resource) for resource in quota if claim.size[resource])

    def _allowances(self, decision, after, pools, resource, *, for_limits):
        """Yield what may excuse a write that leaves these pools with too much."""
        history = self._history
        yield from for_replaced(after, decision.shown, pools, resource)
        yield from for_unseen_claims(history, decision, after, pools, resource, gone_too=for_limits)
        for edit in history.unseen_edits(decision, history.group_of(pools[0])):
            amount = edit.cut.get(resource, 0) + for_limits * edit.raised.get(resource, 0)
            yield Exemption.UNSEEN_EDIT, math.inf if edit.changes_membership else amount

    def _why_it_lost_its_room(self, uid, claim, decision):
        """Return the exemption, if any, under which a pod may stop waiting for its claim."""
        record, shown = self._history.claims[claim.uid], decision.shown
        if record.original and record.shown_tick >= decision.tick:
            return Exemption.DUPLICATE_CLAIM
        waiting = {item.uid: item for item in (*shown.waiting, *shown.pending_reservations)}
        candidates = [item for item in waiting.values() if _could_run(item, claim)]
        if uid not in waiting or fits(total_requests(candidates), claim.size):
            return None
        # A duplicate's room is anybody's if the pod was given another claim after the original.
        is_spare = record.original and any(
            other.is_foreseen and uid in other.pods
            for other in self._history.claims.values()
            if other.decision and record.decision.tick < other.decision.tick < decision.tick
        )
        for rival in self._history.waited_since(record.decision.tick):
            is_rival = rival.uid not in record.pods and _could_run(rival, claim)
            if is_rival and (is_spare or _goes_before(rival, waiting[uid])):
                return Exemption.ROOM_TAKEN
        return None

    def _is_kept_out(self, pod, decision):
        """Return whether a pod would fit a node, here or on its way, but for reserved room."""
        shown = decision.shown
        machines = [(claim.name, claim.labels, claim.size) for claim in shown.live_claims]
        machines += [(node.name, node.labels, node.size) for node in shown.nodes.values()]
        machines += map(describe_machine, self._history.requested_before(decision))
        for name, labels, size in machines:
            is_reserved = shown.reservations_on(name) or any(
                may_run(reservation, labels) and fits(reservation.requests, size)
                for reservation in shown.pending_reservations
            )
            free = Counter(size) - total_requests(shown.pods_on(name))
            if is_reserved and may_run(pod, labels) and fits(pod.requests, free):
                return True
        return False


def _new_claim(decision, after):
    """Return the claim that a write made in a list, which is empty for any other write."""
    action = decision.action
    return [after.claims[action.target.name]] if isinstance(action, Create) else []


def _consolidated_node(decision, before, after):
    """Return the name of the node that a write has begun to drain to save money, if any."""
    target = decision.action.target
    if isinstance(target, Node) and DRAINING not in before.nodes[target.name].annotations:
        record = after.nodes[target.name].annotations.get(DRAINING, "")
        return target.name if record.startswith("Underutilized") else None
    return None


def _raised_limits(decision, before, after):
    if isinstance(target := decision.action.target, NodePool):
        old, new = before.pools[target.name], after.pools[target.name]
        return [(new.name, name) for name in old.limits if new.limit(name) > old.limit(name)]
    return []


def _on_their_way(snapshot):
    """Return Moorage's claims whose nodes are not ready yet, and will take pods when they are."""
    return [
        claim
        for claim in snapshot.live_claims
        if claim.packed_for and not claim.initialized
        if not (claim.registered and claim.name not in snapshot.nodes)
        if not (claim.registered and snapshot.nodes[claim.name].spec.get("unschedulable"))
    ]


def _uncredited(snapshot, pool, resource):
    """Return how much of Moorage's unlaunched claims is not yet in their pool's limit."""
    claims = snapshot.claims_in([pool])
    unlaunched = sum(c.size[resource] for c in claims if c.packed_for and not c.launched)
    return min(unlaunched, max(0, -snapshot.headroom(pool, resource)))


def _is_unseen_binding(pod, decision):
    shown = decision.shown.pods.get(pod.uid)
    return has_other_scheduler(pod) and not (shown and shown.node)


def _could_run(pod, claim):
    return may_run(pod, claim.labels) and fits(pod.requests, claim.size)


def _goes_before(rival, pod):
    """Return whether a rival may take the room that was meant for a pod or reservation.

    Moorage cannot keep room for another scheduler's pod, so anything may take that.
    """
    if has_other_scheduler(pod):
        return True
    is_higher = rival.spec.get("priority", 0) > pod.spec.get("priority", 0)
    return is_higher and not has_other_scheduler(rival)
