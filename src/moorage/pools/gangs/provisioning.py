"""Plan claims for whole gangs, in their turn among the pods that are served one by one."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from moorage.api.core.pod import Pod, Shape
from moorage.api.reasons import LaunchReason, LaunchRule
from moorage.api.wording import counted
from moorage.ledger.gangs import Gang
from moorage.ledger.nominations import Cause
from moorage.pools.gangs.packing import GangPacker, GangPlan, Terms
from moorage.pools.gangs.pending import PendingGang
from moorage.pools.gangs.reclaim import GangReclaim
from moorage.pools.gangs.waits import GangWaits
from moorage.pools.nodeclaim.attempts import LaunchAttempts
from moorage.pools.offerings import Offerings
from moorage.pools.provisioning.reasons import why_no_node
from moorage.pools.provisioning.rounds import Round, StepFullError
from moorage.pools.provisioning.solver import NO_RESULTS, Results
from moorage.pools.state import PoolState

_PLAN_COST = 3  # Of planning one shape of a gang in one domain, in shapes packed.


class GangProvisioning:
    """Serves, for one step, the waiting pods whose nodes must be launched together."""

    def __init__(
        self, state: PoolState, attempts: LaunchAttempts, waits: GangWaits, within: Round
    ) -> None:
        self._state, self._ledger = state, state.ledger
        self._attempts, self._waits, self._round = attempts, waits, within
        self._gang_of: dict[Shape, Gang | None] = {}
        self._packers: dict[Offerings, GangPacker] = {}  # These only find reasons.
        self._reasons: dict[Gang, list[LaunchReason]] = {}

    def gang_of(self, shape: Shape) -> Gang | None:
        """Return the gang of such pods, unless they can be served like any others."""
        if shape.gang and shape not in self._gang_of:
            gang = self._ledger.gangs.of(shape)
            self._gang_of[shape] = gang if gang and gang.launches_together(shape) else None
        return self._gang_of.get(shape)

    def solve(
        self,
        offerings: Offerings,
        pods: Sequence[Pod],
        solve_singly: Callable[[list[Pod]], Results],
        *,
        borrowing: bool,
        withheld: Collection[str],
    ) -> Results:
        """Plan for the first gangs that can be served, unless single pods are ahead of them.

        A step may end between two gangs, but never within one.
        """
        singles, policy = [pod for pod in pods if not self.gang_of(pod.shape)], self._state.policy
        terms = Terms(borrowing, withheld)
        packer, most_ahead = GangPacker(self._state, offerings), 0
        with self._ledger.trial():
            for ahead, pending in self._in_turn(pods):
                is_full = len(packer.claims) >= policy.claims_per_step
                is_full |= len(packer.results().pods) >= policy.pods_per_step
                if packer.claims and (is_full or ahead > most_ahead):
                    break
                try:
                    plan = self._plan(packer, pending, terms)
                except StepFullError:
                    if not packer.claims:
                        raise
                    break
                if plan:
                    packer.take(pending, plan)
                    most_ahead = ahead
        if not packer.claims:
            return solve_singly(singles)
        first = solve_singly(singles[:most_ahead]) if most_ahead else NO_RESULTS
        return first if first.new_claims else packer.results()

    def reclaims(self, offerings: Offerings, pods: Sequence[Pod]) -> Iterator[GangReclaim]:
        """Yield a reclaim for each gang and pool whose own quota would do, had it not been lent."""
        loans, packer = self._state.loans_if(), GangPacker(self._state, offerings)
        lenders = [pool for pool in loans.cohort_of if any(loans.accounts[pool].lent.values())]
        for _, pending in self._in_turn(pods) if lenders else ():
            pools = offerings.pools_of(packer.suiting(pending))
            for pool in filter(pools.__contains__, lenders):
                find = GangReclaim(self._state, packer, pending, pool).if_owed
                key, cost = ("owed", pending.gang, pool), _cost(packer, pending)
                if reclaim := self._round.unless_in_vain(key, cost, find):
                    yield reclaim

    def why_no_nodes(self, gang: Gang) -> list[LaunchReason]:
        """Return why no node is launched for a gang. It is empty if its own reason says enough."""
        if gang not in self._reasons:
            self._reasons[gang] = self._find_reasons(gang)
        return self._reasons[gang]

    def _find_reasons(self, gang: Gang) -> list[LaunchReason]:
        if gang.obstacle():
            return []
        if reason := self._waits.why_backing_off(gang.key):
            return [reason]
        if after_failure := next(filter(None, map(self._attempts.reasons.get, gang.shapes)), None):
            return [after_failure]
        pending = PendingGang.of(self._ledger, gang, gang.members)
        offerings = self._state.offerings(gang.shapes)
        packer = self._packers.setdefault(offerings, GangPacker(self._state, offerings))
        find = partial(self._why_short, packer, pending)
        return (
            self._round.once(("reason", gang), _cost(packer, pending), find) if pending.pods else []
        )

    def _in_turn(self, pods: Sequence[Pod]) -> Iterator[tuple[int, PendingGang]]:
        """Yield the gangs that may have nodes, each with the number of single pods ahead of it."""
        uids, seen, ahead = {pod.uid for pod in pods}, set(), 0
        # These were sent to a node one by one, which may be of no use to their gangs.
        uids.update(self._ledger.nominations.by_cause[Cause.OTHER_SCHEDULER])
        for pod in pods:
            if (gang := self.gang_of(pod.shape)) is None:
                ahead += 1
            elif gang not in seen:
                seen.add(gang)
                if not (gang.obstacle() or self._waits.why_backing_off(gang.key)):
                    yield ahead, PendingGang.of(self._ledger, gang, uids)

    def _plan(self, packer: GangPacker, pending: PendingGang, terms: Terms) -> GangPlan | None:
        """Return a plan with which the gang reaches its minimum, if there is one."""
        affordable = packer.quotas(terms).within_quota(borrowing=terms.borrowing)
        if not (packer.suiting(pending) & affordable).any():
            return None
        for barred in self._attempts.offerings_to_bar(self._attempts.joint_retry(pending.pods)):
            key = "gang", pending.gang, terms.borrowing, frozenset(terms.withheld), bool(barred)
            find = partial(_whole_plan, packer, pending, terms._replace(barred=barred))
            if plan := self._round.unless_in_vain(key, _cost(packer, pending), find):
                self._round.require_tried(*pending.shapes)  # Trying one tries them all.
                return plan
        return None

    def _why_short(self, packer: GangPacker, pending: PendingGang) -> list[LaunchReason]:
        key = pending.gang.topology_key
        if not packer.domains(pending) and packer.suiting(pending).any():
            return [LaunchReason(LaunchRule.NO_DOMAIN, key)]
        plan = packer.best(pending, Terms(borrowing=True))
        if not plan.left:
            return [LaunchReason(LaunchRule.GANG_WITHHELD)] if plan.claims else []
        shape, quotas = plan.left[0].shape, packer.quotas(Terms(), plan.claims)
        if pending.gang.confines(shape):
            quotas.in_stock &= packer.offerings_in(key, plan.domain)
        reasons = why_no_node(shape, self._state, quotas)
        if not plan.claims:
            return reasons
        if not (lacking := pending.shortfall(plan.pods)):
            return [LaunchReason(LaunchRule.GANG_WITHHELD)]
        nodes = counted(len(plan.claims), "new node") + f" in {plan.domain}" * bool(plan.domain)
        words = f"with {nodes} it would still lack {counted(lacking, 'member')}"
        more = math.ceil(lacking * len(plan.claims) / sum(len(new.pods) for new in plan.claims))
        whole = (_for_whole_gang(reason, packer, more) for reason in reasons)
        return [LaunchReason(LaunchRule.GANG_SHORT, words), *whole]


def _for_whole_gang(reason: LaunchReason, packer: GangPacker, more_nodes: int) -> LaunchReason:
    """Count the nodes that were only tried out as needed, and not as in use."""
    if (shortage := reason.shortage) is None:
        return reason
    account, name = packer.quotas(Terms()).loans.accounts[reason.pool], shortage.resource
    needed = shortage.usage - account.usage[name] + more_nodes * shortage.needed
    actual = shortage._replace(usage=account.usage[name], lent=account.lent[name], needed=needed)
    return reason._replace(shortage=actual)


def _whole_plan(packer: GangPacker, pending: PendingGang, terms: Terms) -> GangPlan | None:
    plan = packer.best(pending, terms)
    # A gang that needs no new node, not even an earlier gang's, is the scheduler's to place.
    has_new_nodes = plan.claims or (packer.claims and plan.placed)
    return plan if has_new_nodes and not pending.shortfall(plan.pods) else None


def _cost(packer: GangPacker, pending: PendingGang) -> float:
    return _PLAN_COST * len(pending.shapes) * len(packer.domains(pending))
