"""What must hold of pools: after each of the engine's writes, and at rest."""

import json

from tests.faults.pools.facts import DO_NOT_DISRUPT, is_marked
from tests.support.cohorts import TYPES

_QUOTA = "moorage.dev/quota"
_BORROWED_FROM = "moorage.dev/borrowed-from"


class Quotas:
    """The nominal quotas as users have set them, which the checker never reads from an object."""

    def __init__(self, nominal):
        self.nominal = dict(nominal)
        self.highest = dict(nominal)
        self.overwritten = 0  # By how much users have raised limits since the last rest.
        self.was_cut = False

    def set(self, pool, cpu):
        self.was_cut |= cpu < self.nominal[pool]
        self.nominal[pool], self.highest[pool] = cpu, max(cpu, self.highest[pool])

    @property
    def most(self):
        """The largest total that the engine may believe in."""
        return sum(self.highest.values())


class PoolRules:
    def __init__(self, harness, quotas):
        self._harness, self._quotas = harness, quotas
        self.safety = (
            self.limits_never_sum_above_the_quotas,
            self.no_launch_past_a_limit,
            self.no_quota_is_lent_twice,
            self.no_second_node_for_one_pod,
            self.karpenter_keeps_its_part,
        )
        self.liveness = (
            self.every_loan_is_settled,
            self.no_pod_waits_for_quota_that_is_there,
            self.every_lender_has_reclaimed,
            self.the_cohorts_status_is_true,
            self.only_reserved_nodes_are_guarded,
            self.nothing_is_left_half_done,
        )

    def limits_never_sum_above_the_quotas(self, before, after):
        total = sum(pool.limit for pool in after.pools.values())
        if total > self._quotas.most + self._quotas.overwritten:
            yield f"the limits sum to {total}, and the quotas to {self._quotas.most}"

    def no_launch_past_a_limit(self, before, after):
        for claim in self._new_claims(before, after):
            usage, quotas = self._known_usage(after), self._quotas
            if sum(usage.values()) > quotas.most and not self._harness.lost_its_cohort:
                yield f"{claim} takes the cohort to {sum(usage.values())} of {quotas.most}"
            most = quotas.highest[claim.pool] + self._harness.borrowing_limits[claim.pool]
            if usage[claim.pool] > most:
                yield f"{claim} takes {claim.pool} to {usage[claim.pool]}, past {most}"

    def no_quota_is_lent_twice(self, before, after):
        """What a new claim borrows is not still in the limit of a pool that could launch on it."""
        for claim in self._new_claims(before, after):
            usage, quotas = self._known_usage(after), self._quotas
            spoken_for = sum(max(pool.limit, usage[name]) for name, pool in after.pools.items())
            is_in_doubt = (
                self._harness.was_overdrawn or self._harness.lost_its_cohort or quotas.was_cut
            )
            # A limit may already have been raised for a claim that raced with this one.
            is_in_doubt |= any(map(self._harness.was_seen_too_late, after.live_claims))
            if spoken_for > quotas.most + quotas.overwritten and not is_in_doubt:
                yield f"with {claim}, {spoken_for} of {quotas.most} is used or may be launched on"

    def no_second_node_for_one_pod(self, before, after):
        for claim in self._new_claims(before, after):
            for other in self._harness.on_their_way(claim.name):
                uids = self._harness.bought_for
                if twice := uids[claim.name] & uids.get(other.name, set()):
                    yield f"{claim} and {other} are both for {sorted(twice)}"

    def karpenter_keeps_its_part(self, before, after):
        """Moorage launches within nominal quota only for what Karpenter cannot know."""
        for claim in self._new_claims(before, after) if self._harness.mode == "karpenter" else ():
            is_prepaid_first = self._harness.order == "PrepaidFirst"
            is_excused = self._harness.has_reservations or is_prepaid_first
            if _BORROWED_FROM not in claim.annotations and not is_excused:
                yield f"{claim} borrows nothing"

    def every_loan_is_settled(self, snapshot):
        nominal = self._quotas.nominal
        limits = {name: pool.limit for name, pool in snapshot.pools.items()}
        overdraft = sum(max(0, snapshot.usage(name) - limit) for name, limit in limits.items())
        if not 0 <= sum(nominal.values()) - sum(limits.values()) <= overdraft:
            yield f"the limits are {limits}, and the quotas {nominal}"
        for name, pool in snapshot.pools.items():
            record = json.loads(pool.annotations.get(_QUOTA, "null"))
            moved = {"nominal": {"cpu": str(nominal[name])}, "written": {"cpu": str(pool.limit)}}
            if record != (None if pool.limit == nominal[name] else moved):
                yield f"{name} records {record}, not {moved}"
            usage = snapshot.usage(name)
            if usage > pool.limit and not self._may_be_overdrawn(snapshot):
                yield f"{name} uses {usage}, and its limit is {pool.limit}"
            is_prepaid_first = self._harness.order == "PrepaidFirst"
            if pool.limit > (
                nominal[name] + usage if is_prepaid_first else max(nominal[name], usage)
            ):
                yield f"{name} uses {usage}, and keeps a limit of {pool.limit}"
            if name not in snapshot.cohort_members:
                if pool.limit != nominal[name]:
                    yield f"{name} is in no cohort, and has not got its limit back"
            elif nominal[name] - pool.limit > snapshot.member_limit(name, "lendingLimit"):
                yield f"{name} lends past its lendingLimit"
        self._quotas.overwritten = 0

    def no_pod_waits_for_quota_that_is_there(self, snapshot):
        if self._is_overdrawn(snapshot):
            return
        for pod in snapshot.waiting:
            if not is_marked(pod):
                yield f"{pod} is pending, and does not say why"
        for tenant in self._homeless(snapshot):
            for name, pool in snapshot.pools.items():
                for instance_type in pool.types_for(tenant):
                    short = TYPES[instance_type][0] - (pool.limit - snapshot.usage(name))
                    if short <= self._on_offer(snapshot, name, instance_type):
                        yield f"{tenant} waits, though {name} could launch a {instance_type}"

    def every_lender_has_reclaimed(self, snapshot):
        reclaims = snapshot.cohort and snapshot.cohort.spec["reclaim"] == "Any"
        if not reclaims or snapshot.available or self._is_overdrawn(snapshot):
            return
        for pod in snapshot.waiting:
            for name, pool in snapshot.pools.items():
                unused = self._quotas.nominal[name] - snapshot.usage(name)
                if any(TYPES[each][0] <= unused for each in pool.types_for(pod)):
                    yield f"{pod} waits within the quota of {name}"

    def the_cohorts_status_is_true(self, snapshot):
        for member in snapshot.cohort.status["members"] if snapshot.cohort else ():
            name = member["nodePool"]
            usage, borrowed, lent = (
                int(member[field].get("cpu", 0)) for field in ("usage", "borrowed", "lent")
            )
            moved = snapshot.pools[name].limit - self._quotas.nominal[name]
            if usage != snapshot.usage(name):
                yield f"{name} uses {snapshot.usage(name)}, not {usage}"
            if moved != borrowed - lent and not self._is_overdrawn(snapshot):
                yield f"{name} has borrowed {borrowed} and lent {lent}, but moved by {moved}"

    def only_reserved_nodes_are_guarded(self, snapshot):
        for name, node in snapshot.nodes.items():
            is_due = self._harness.mode == "karpenter" and bool(snapshot.reservations_on(name))
            if (DO_NOT_DISRUPT in node.annotations) != is_due:
                yield f"{name} {'lacks' if is_due else 'keeps'} do-not-disrupt"
        for claim in snapshot.claims.values():
            if DO_NOT_DISRUPT in claim.annotations:
                yield f"the claim {claim} keeps do-not-disrupt"

    def nothing_is_left_half_done(self, snapshot):
        for claim in snapshot.claims.values():
            if not claim.initialized:
                yield f"{claim} is stalled"
        for node in snapshot.nodes.values():
            if node.spec.get("unschedulable"):
                yield f"{node} is still being drained"

    def _new_claims(self, before, after):
        new = (claim for name, claim in after.claims.items() if name not in before.claims)
        return [claim for claim in new if claim.uid not in self._harness.strays]

    def _known_usage(self, snapshot):
        usage = dict.fromkeys(snapshot.pools, 0)
        for claim in snapshot.live_claims:
            if self._harness.counts_against_the_engine(claim):
                usage[claim.pool] += claim.cpu
        return usage

    def _is_overdrawn(self, snapshot):
        return any(snapshot.usage(name) > pool.limit for name, pool in snapshot.pools.items())

    def _may_be_overdrawn(self, snapshot):
        """A cut removes nothing, and nor does a recount remove a reservation's node."""
        harness = self._harness
        is_kept = harness.has_reservations and harness.was_overdrawn
        return self._quotas.was_cut or harness.lost_its_cohort or harness.strays or is_kept

    def _homeless(self, snapshot):
        pending = [each for each in snapshot.reservations.values() if each.phase == "Pending"]
        return snapshot.waiting + pending

    def _on_offer(self, snapshot, borrower, instance_type):
        """The least that it can certainly borrow."""
        if borrower not in snapshot.cohort_members:
            return 0
        nominal, total = self._quotas.nominal, 0
        status = {each["nodePool"]: each for each in snapshot.cohort.status["members"]}
        for name, member in snapshot.cohort_members.items():
            pool, lent = snapshot.pools[name], int(status[name]["lent"].get("cpu", 0))
            is_wanted = any(map(pool.types_for, self._homeless(snapshot)))
            # A lender's own loans would pass to this one, and may be for other hardware.
            suits = instance_type in pool.types and not status[borrower]["lent"]
            is_paid_for = suits or not member.get("prepaid")
            if name != borrower and is_paid_for and not is_wanted:
                idle = min(pool.limit, nominal[name]) - snapshot.usage(name)
                total += max(0, min(idle, snapshot.member_limit(name, "lendingLimit") - lent))
        borrowed = int(status[borrower]["borrowed"].get("cpu", 0))
        return max(0, min(total, snapshot.member_limit(borrower, "borrowingLimit") - borrowed))
