"""Choose whom to evict so that a gang reaches its minimum, or nobody if it would not."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from moorage.api.core.pod import Pod
from moorage.ledger.arrays import Rows
from moorage.ledger.holds import PodInfo
from moorage.placement.gangs.domains import Confinement, GangDomains
from moorage.placement.gangs.search import MOST_TRIES, Choose, GangSearch, Placements
from moorage.placement.preemption import WORK_PER_STEP, Preemptor
from moorage.placement.select import NodeSelection, PodPlacement
from moorage.placement.trial import assume_in_trial
from moorage.placement.victims import as_units, budget_violators, reprieve_rank


class GangCandidate(NamedTuple):
    placements: Placements
    victims: list[PodInfo]


class GangPreemption:
    """Places member after member, and takes victims out of the trial for each that lacks room."""

    def __init__(self, search: GangSearch, preemptor: Preemptor, now: float) -> None:
        self._search, self._ledger, self._gang = search, search.ledger, search.gang
        self._preemptor, self._now = preemptor, now
        self._victims: list[PodInfo] = []

    def choose(self) -> GangCandidate | None:
        """Return the candidate that does least harm, among the domains that there is time for."""
        found, most_work = [], self._preemptor.work + WORK_PER_STEP
        most_tries = self._search.tries + MOST_TRIES
        for confinement in self._confinements():
            if candidate := self._within(confinement, []):
                found.append(candidate)
                # A gang that must go whole may free so much that the victims before it can stay.
                whole = list(filter(self._ledger.gangs.going_with, candidate.victims))
                if 0 < len(whole) < len(candidate.victims):
                    found += filter(None, [self._within(confinement, whole)])
            if (found and self._preemptor.work > most_work) or self._search.tries > most_tries:
                break
        return self._reprieve(min(found, key=self._harm)) if found else None

    def _confinements(self) -> Iterator[Confinement]:
        search = self._search
        if not (key := search.open_topology_key):
            yield Confinement()
            return
        confined = search.confined()
        domains = GangDomains(self._ledger, key, confined, search.selection_for)
        needed = self._gang.shortfall() - (len(search.pods) - len(confined))
        is_large_enough = domains.room(if_emptied=True) >= needed
        for domain in domains.roomiest_first(domains.room()):
            if is_large_enough[domain]:
                yield domains.confinement(domain)

    def _within(self, confinement: Confinement, gone: list[PodInfo]) -> GangCandidate | None:
        for pods, choose in self._search.orders():
            self._victims, or_preempt = list(gone), partial(self._choose_or_preempt, choose)
            with self._ledger.trial():
                for victim in gone:
                    self._ledger.remove(victim)
                attempt = self._search.attempt(pods, confinement, or_preempt, at_most=True)
            if not attempt.shortfall:
                return GangCandidate(attempt.placements, self._victims)
        return None

    def _choose_or_preempt(
        self, choose: Choose, pod: Pod, selection: NodeSelection, rows: Rows | None
    ) -> PodPlacement | None:
        if placement := choose(pod, selection, rows):
            return placement
        if rows is None or selection.fit.incoming.matched_holds:
            diagnosis = selection.diagnose()
            if rows is not None:
                diagnosis.preemptible = diagnosis.preemptible[np.isin(diagnosis.preemptible, rows)]
        else:
            diagnosis = selection.fit.diagnose(rows)
        candidate = self._preemptor.choose(selection, diagnosis, self._now)
        if candidate is None:
            return None
        for victim in candidate.victims:
            self._ledger.remove(victim)
            self._victims.append(victim)
        return self._search.selection_for(pod).placement_on(self._ledger.row_of(candidate.node))

    def _harm(self, candidate: GangCandidate) -> tuple[int, float, int]:
        victims = candidate.victims
        top = max((victim.shape.needs.priority for victim in victims), default=-np.inf)
        return len(budget_violators(self._ledger, victims)), top, len(victims)

    def _reprieve(self, candidate: GangCandidate) -> GangCandidate:
        """Put back each victim, or gang of victims, that the members no longer need to be gone."""
        ledger, victims = self._ledger, list[PodInfo]()
        protected = budget_violators(ledger, candidate.victims)
        units = as_units(ledger, candidate.victims)
        units.sort(key=lambda unit: reprieve_rank(ledger, unit, protected))
        fits = (self._search.selection_for(pod).fit for pod, _ in candidate.placements)
        is_by_room = all(fit.needs_only_room for fit in fits)
        with ledger.trial():
            for victim in candidate.victims:
                ledger.remove(victim)
            for unit in units:
                rows = {victim.row for victim in unit}
                for victim in unit:
                    ledger.add(victim)
                # With so many trials left, only the members on the victims' nodes are checked.
                is_local = is_by_room or len(units) * len(candidate.placements) > MOST_TRIES
                affected = [one for one in candidate.placements if one[1].row in rows]
                if not self._still_fit(affected) or not (
                    is_local or self._still_fit(candidate.placements)
                ):
                    victims += unit
                    for victim in unit:
                        ledger.remove(victim)
            is_sound = self._still_fit(candidate.placements)
        return candidate._replace(victims=victims) if is_sound else candidate

    def _still_fit(self, placements: Placements) -> bool:
        with self._ledger.trial():
            for pod, placement in placements:
                if self._search.selection_for(pod).placement_on(placement.row) != placement:
                    return False
                assume_in_trial(self._ledger, pod, placement)
        return True
