"""How much of an excess each exemption excuses. Each function yields pairs for `judge`."""

import math

from tests.faults.exemptions import Exemption

# A loan may be withdrawn for five minutes. This leaves the engine one of them in which to do it.
_WITHDRAWAL_SECONDS = 4 * 60


def for_unseen_claims(history, decision, snapshot, pools, resource, *, gone_too):
    """Yield the size of each claim that the engine had not seen when it decided.

    `gone_too` includes those that have since gone, for which a limit may still be raised.
    """
    live = {claim.uid for claim in snapshot.live_claims}
    for claim in history.unseen_claims(decision, history.group_of(pools[0])):
        is_this_write = claim.decision is decision
        was_seen_since = gone_too and claim.shown_tick < math.inf
        if (
            claim.facts.pool in pools
            and not is_this_write
            and (claim.facts.uid in live or was_seen_since)
        ):
            exemption = Exemption.DUPLICATE_CLAIM if claim.original else Exemption.UNSEEN_CLAIM
            yield exemption, claim.facts.size[resource]


def for_replaced(snapshot, shown, pools, resource):
    """Yield the size of each node that is being drained onto a replacement that now exists.

    Karpenter's replacements have no record, so any newer claim of its own in that pool may be one.
    """
    live = {claim.name for claim in snapshot.live_claims}
    for claim in snapshot.claims_in(pools):
        replacements = snapshot.drain_of(claim)[1] + shown.drain_of(claim)[1]
        if claim.is_disrupted or shown.claims.get(claim.name, claim).is_disrupted:
            theirs = (new for new in snapshot.claims_in([claim.pool]) if not new.packed_for)
            replacements += [
                n.name for n in theirs if n is not claim and n.created >= claim.created
            ]
        if live.intersection(replacements):
            yield Exemption.BEING_REPLACED, claim.size[resource]


def for_cuts(history, snapshot, group, resource):
    """Yield what each cut took away, as far as the claims from before it are still there.

    A deleted cohort's loan lasts until its limit is lowered, and Karpenter may launch on it.
    """
    claims = [history.claims[claim.uid] for claim in snapshot.claims_in(group)]
    for edit in history.edits:
        if edit.group == group and not edit.is_absorbed:
            older = sum(
                claim.facts.size[resource]
                for claim in claims
                if (claim.decision or claim).tick <= edit.shown_tick
                or (edit.changes_membership and _raced_the_handback(claim, snapshot))
            )
            cut = math.inf if edit.changes_membership else edit.cut.get(resource, 0)
            yield Exemption.QUOTA_CUT, min(cut, older)


def _raced_the_handback(claim, snapshot):
    return claim.has_raced and not claim.decision and not snapshot.cohort_of(claim.facts.pool)


def for_refused_evictions(snapshot, pools, resource):
    for claim in blocked_claims(snapshot, pools):
        yield Exemption.EVICTION_REFUSED, claim.size[resource]


def blocked_claims(snapshot, pools):
    """Return the claims that are on their way out, but have a pod that a budget will not let go."""
    return [
        claim
        for claim in snapshot.claims.values()
        if claim.pool in pools and (claim.terminating or snapshot.drain_of(claim)[0])
        if any(snapshot.budget_refuses([pod]) for pod in snapshot.staying_on(claim.name))
    ]


def for_kept_nodes(karpenter, snapshot, pools, resource):
    for claim in snapshot.claims_in(pools):
        if claim.uid in karpenter.kept and not snapshot.cohort_of(claim.pool):
            yield Exemption.KEPT_BY_KARPENTER, claim.size[resource]


def for_protected_replacements(history, snapshot, pools, resource):
    """Yield the size of each replacement whose drain was called off, while it may not go either."""
    claims = snapshot.claims_in(pools)
    nodes = (snapshot.nodes.get(claim.name) for claim in claims if not snapshot.drain_of(claim)[0])
    staying = {node.uid for node in nodes if node}
    for claim in claims:
        is_protected = snapshot.budget_refuses(snapshot.staying_on(claim.name))
        is_protected = is_protected or snapshot.reservations_on(claim.name)
        if is_protected and staying.intersection(history.replaced.get(claim.name, ())):
            yield Exemption.PROTECTED_REPLACEMENT, claim.size[resource]


def for_lost_races(harness, snapshot, group, resource):
    """Yield the size of each claim that won a race, if no claim can be withdrawn to make up for it.

    The candidates are the recent claims of the overdrawn pools. A duplicate is one at any age.
    """
    history = harness.history
    overdrawn = [pool for pool in group if snapshot.headroom(pool, resource) < 0]
    oldest = harness.calm_since - _WITHDRAWAL_SECONDS
    removable = [
        claim
        for claim in snapshot.claims_in(overdrawn)
        if claim.size[resource] and claim.uid not in harness.protected
    ]
    for claim in snapshot.claims_in(group):
        record = history.claims[claim.uid]
        is_recent = claim.created > oldest
        could_undo = is_recent and any(loan.created > oldest for loan in removable)
        if record.has_raced and not (could_undo or (record.original and claim in removable)):
            yield Exemption.LOST_RACE, claim.size[resource]
