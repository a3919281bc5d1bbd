"""Draw each cohort's quotas and loans, and the limits of the pools that are in no cohort."""

from collections.abc import Sequence

from moorage.api.meta.quantity import CPU
from moorage.api.wording import resource_order, rounded
from moorage.questions.plan.result import PoolUse, Summary
from moorage.report.screen import TerminalPage
from moorage.report.table import (
    Cell,
    amount_cell,
    cell,
    draw_not_shown,
    draw_table,
)

_MOST_COHORTS = 10
_MOST_POOLS = 20


def draw(page: TerminalPage, summary: Summary) -> None:
    cohorts = [cohort for cohort in summary.cohorts if cohort.members]
    for cohort in cohorts[:_MOST_COHORTS]:
        page.heading(f"Cohort/{cohort.name} (order {cohort.order}, reclaim {cohort.reclaim})")
        titles = ["QUOTA", "USAGE", "BORROWED", "LENT"]
        titles += ["IDLE PREPAID"] * any(pool.is_prepaid for pool in cohort.members)
        _draw_pools(page, cohort.members, titles)
    draw_not_shown(page, len(cohorts) - _MOST_COHORTS, "cohort")
    if limited := [pool for pool in summary.pools if pool.quota and not pool.cohort]:
        page.heading("Pools with limits")
        _draw_pools(page, limited, ["LIMIT", "USAGE"])


def _draw_pools(page: TerminalPage, pools: Sequence[PoolUse], titles: Sequence[str]) -> None:
    rows = []
    for pool in pools[:_MOST_POOLS]:
        name = pool.name + " (prepaid)" * pool.is_prepaid
        for resource in sorted(pool.quota, key=resource_order) or [CPU]:
            rows.append([cell(name), cell(resource), *_amounts(pool, resource)[: len(titles)]])
            name = ""
    draw_table(page, ["POOL", "RESOURCE", *(f">{title}" for title in titles)], rows)
    draw_not_shown(page, len(pools) - _MOST_POOLS, "pool")


def _amounts(pool: PoolUse, resource: str) -> list[Cell]:
    quota = pool.quota.get(resource)
    amounts = [cell("unlimited" if quota is None else rounded(resource, quota))]
    for part in (pool.usage, pool.borrowed, pool.lent):
        amounts.append(amount_cell(resource, part.get(resource)))
    return [*amounts, amount_cell(resource, pool.idle_prepaid.get(resource), "doubt")]
