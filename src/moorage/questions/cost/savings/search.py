"""Try the changes that may save money, and rank those that do."""

from collections.abc import Iterator
from typing import Literal

from moorage.api.wording import counted, money
from moorage.questions.cost.savings import (
    adoption,
    cohorts,
    consolidation,
    disruption,
    requirements,
)
from moorage.questions.cost.savings.budget import Budget, in_order_of_trial
from moorage.questions.cost.savings.changes import Change, Today
from moorage.questions.cost.savings.hardware import Markets
from moorage.questions.cost.savings.outcomes import TrialOutcome, outcome_of
from moorage.questions.cost.savings.paused_pools import PausedPools
from moorage.questions.cost.savings.result import Saving, Savings
from moorage.questions.cost.savings.trials import Trials
from moorage.questions.plan.bill import HOURS_A_MONTH
from moorage.questions.plan.plan import Answer
from moorage.questions.request import PlanRequest, Progress
from moorage.simulation.apiserver.parse_cache import ParseCache

# A saving must be this much an hour, and this share of the bill that it is measured against.
_LEAST_HOURLY = 5 / HOURS_A_MONTH
_LEAST_SHARE = 0.01
_LONGEST_NAME = 100
_STEP = "Trying savings"
_NEEDS_LEAD = (
    "These bills are of Moorage's packing. Beside Karpenter, that takes --provisioner lead and "
    "pods that name Moorage, and Karpenter alone may save less."
)
_SMALL_CATALOG = (
    "--pool example leaves out spot and other offerings. To try them all, add what "
    "`moorage catalog example` prints to the input."
)


def find_savings(
    request: PlanRequest,
    answer: Answer,
    cache: ParseCache | None,
    progress: Progress,
    *,
    tries_all: bool,
) -> Savings:
    """Search for savings. The request must be pinned, and be the one that gave the answer."""
    clusters = [
        Today(name, plan, pools, plan.summary.bill)
        for name, plan in {"": answer, **answer.members}.items()
        if (pools := plan.simulation.engine.inspect.pools) and plan.summary.pools
        if plan.summary.bill
    ]
    changes = _changes(clusters)
    consolidates = request.keep_nodes and any(map(consolidation.may_lose_a_node, clusters))
    blind_spots = [remark for today in clusters for remark in _blind_spots(today)]
    if answer.fleet and not tries_all:
        # A fleet's trial has to parse its input again, and so takes as long as the whole plan.
        titles = [consolidation.TITLE] * consolidates + [change.title for change in changes]
        return Savings([], titles, blind_spots)
    budget = None if tries_all else Budget(clusters[0])
    search = _Search(request, answer, clusters, Trials(request, cache, budget))
    progress(_STEP, 0, len(changes) + 1)
    if consolidates:
        search.try_consolidation()
    for done, change in enumerate(in_order_of_trial(changes), 1):
        progress(_STEP, done, len(changes) + 1)
        search.try_change(change)
    return Savings(
        found=sorted(search.found, key=lambda saving: (-saving.hourly, saving.name)),
        not_tried=search.not_tried,
        remarks=[*search.remarks(), *blind_spots],
    )


class _Search:
    """Judges each trial against today's bill, or against that of plain consolidation."""

    def __init__(
        self, request: PlanRequest, answer: Answer, clusters: list[Today], trials: Trials
    ) -> None:
        self._trials, self._keeps_nodes = trials, request.keep_nodes
        # A change saves nothing on the nodes that are there until they are consolidated.
        self._adds_consolidation = request.keep_nodes and any(today.claims for today in clusters)
        self._today = self._before = outcome_of(answer)
        self._harm_of_consolidation = ""
        self._needs_lead = self._has_small_ones = False
        self._paused = [PausedPools(today) for today in clusters]
        self.found: list[Saving] = []
        self.not_tried: list[str] = []

    def try_consolidation(self) -> None:
        if not (answer := self._trials.consolidated()):
            self.not_tried.append(consolidation.TITLE)
            return
        outcome = self._outcome_of(answer)
        self._harm_of_consolidation = outcome.harm_beside(self._today)
        if outcome.bill < self._today.bill and not self._harm_of_consolidation:
            self._adds_consolidation = True
            self._keep_if_worthwhile(consolidation.as_change(outcome), outcome)
            self._before = outcome

    def try_change(self, change: Change) -> None:
        # Without the bill of plain consolidation, a change would be credited with that saving too.
        has_baseline = consolidation.TITLE not in self.not_tried
        keep_nodes = self._keeps_nodes and not self._adds_consolidation
        objects = [edit.manifest for edit in change.edits]
        answer = self._trials.with_objects(objects, keep_nodes=keep_nodes) if has_baseline else None
        if not answer:
            self.not_tried.append(change.title)
            for paused in self._paused:
                paused.note_untried(change)
            return
        outcome = self._outcome_of(answer)
        is_harmful = outcome.harm_beside(self._today) or outcome.harm_beside(self._before)
        if not is_harmful and change.is_used(answer.members.get(change.cluster, answer)):
            self._keep_if_worthwhile(change, outcome)

    def remarks(self) -> Iterator[str]:
        if self._harm_of_consolidation:
            yield f"--consolidate is not shown, since it {self._harm_of_consolidation}."
        if self._has_small_ones and not self.found:
            monthly = money(_LEAST_HOURLY * HOURS_A_MONTH)
            least = f"{_LEAST_SHARE:.0%} of the bill or {monthly} a month"
            yield f"Savings of less than {least} are left out."
        if self._needs_lead:
            yield _NEEDS_LEAD
        if consolidation.TITLE not in self.not_tried:
            for paused in self._paused:
                yield from paused.remarks()

    def _outcome_of(self, trial: Answer) -> TrialOutcome:
        for paused in self._paused:
            paused.note_trial(trial)
        return outcome_of(trial)

    def _keep_if_worthwhile(self, change: Change, outcome: TrialOutcome) -> None:
        before = self._before
        saved = round(before.bill - outcome.bill, 9)
        if saved < max(_LEAST_HOURLY, _LEAST_SHARE * before.bill):
            self._has_small_ones |= saved > 0
            return
        takes_moorage = outcome.repacks_karpenters or change.kind == "cohort"
        self._needs_lead |= takes_moorage and change.kind != "lead"
        against: Literal["today", "consolidation"]
        against = "today" if before is self._today else "consolidation"
        self.found.append(
            Saving(
                name=change.name,
                kind=change.kind,
                title=change.title,
                cluster=change.cluster,
                steps=list(change.steps),
                risks=[*change.risks, *outcome.cautions_beside(before)],
                hourly=saved,
                against=against,
                before=before.bill,
                after=outcome.bill,
                pods_moved=outcome.pods_moved,
                objects=[edit.manifest for edit in change.edits],
                patches=[edit.patch for edit in change.edits],
                flags=["--consolidate"] * self._adds_consolidation,
                workloads=outcome.other_schedulers if outcome.repacks_karpenters else [],
            )
        )


def _changes(clusters: list[Today]) -> list[Change]:
    """Return the changes that could save enough, with the most promising first."""
    changes = [change for today in clusters for change in _proposed(today)]
    changes.sort(key=lambda change: (-change.estimate, change.name))
    return list(_named_apart([one for one in changes if one.estimate >= _LEAST_HOURLY]))


def _proposed(today: Today) -> Iterator[Change]:
    markets, member = Markets(today.catalog), today.member
    for change in (
        *disruption.propose(today),
        *adoption.propose(today),
        *cohorts.propose(today, markets),
        *requirements.propose(today, markets),
    ):
        name, title = f"{member}-{change.name}", f"{change.title}, in {member}"
        yield change._replace(name=name, title=title, cluster=member) if member else change


def _blind_spots(today: Today) -> Iterator[str]:
    """Say what the input lacks for a trial to judge."""
    where = f" in {today.member}" * bool(today.member)
    if not today.catalog.offerings:
        yield f"No trial can launch a node{where} until the input has an InstanceCatalog."
    capacity_types = (capacity_type for _, _, capacity_type in today.catalog.offerings)
    if today.has_catalog_of_flag and today.bill.bought and "spot" not in capacity_types:
        yield _SMALL_CATALOG
    nodes = [node for node in today.bill.nodes if node.pool in today.pools]
    if unclaimed := sum(not (today.is_launched(one) or one.name in today.claims) for one in nodes):
        which = counted(unclaimed, "node") + where
        yield f"No trial can remove {which} with no NodeClaim in the input."
    if unpriced := sum(node.price is None for node in nodes):
        which = f"{counted(unpriced, 'node')} of unknown price{where}"
        yield f"What could be saved on {which} is not counted."


def _named_apart(changes: list[Change]) -> Iterator[Change]:
    """Shorten the names to suit a file, and number those that are then equal."""
    taken: set[str] = set()
    for change in changes:
        name = stem = change.name[:_LONGEST_NAME]
        number = 1
        while name in taken:
            name = f"{stem}-{(number := number + 1)}"
        taken.add(name)
        yield change._replace(name=name)
