"""Find the pools whose disruption budgets keep every trial from repacking them."""

from collections.abc import Iterator

from moorage.api.wording import some
from moorage.questions.cost.savings.changes import Change, Today
from moorage.questions.plan.plan import Answer


class PausedPools:
    """Starts from the pools that are out of budget today, and drops those that a trial frees."""

    def __init__(self, today: Today) -> None:
        self._member = today.member
        out_of_budget = _out_of_budget(today.answer)
        self._pools = {
            pool.name: str(pool)
            for pool in today.pool_of.values()
            if pool.name in out_of_budget and pool.spec.replicas is None
        }

    def note_trial(self, answer: Answer) -> None:
        still_out = _out_of_budget(answer.members.get(self._member, answer))
        self._pools = {name: title for name, title in self._pools.items() if name in still_out}

    def note_untried(self, change: Change) -> None:
        """Forget a pool whose budgets this change might have lifted."""
        if change.kind == "consolidation" and change.cluster == self._member:
            for edit in change.edits:
                self._pools.pop(edit.manifest["metadata"]["name"], None)

    def remarks(self) -> Iterator[str]:
        if self._pools:
            which = some(sorted(self._pools.values())) + f" in {self._member}" * bool(self._member)
            yield (
                f"No trial could repack {which}, whose disruption budgets forbid it at this time. "
                "A budget may have a schedule, and counts the nodes that are leaving or not ready."
            )


def _out_of_budget(plan: Answer) -> set[str]:
    pools = plan.simulation.engine.inspect.pools
    return pools.pools_out_of_budget(plan.simulation.cluster.now) if pools else set()
