"""Draw each cohort's quotas and loans, and the limits of the pools that are in no cohort."""

from collections.abc import Sequence

from moorage.api.meta.quantity import CPU
from moorage.api.wording import counted, resource_order, rounded
from moorage.questions.plan.result import PoolUse, Summary
from moorage.report.screen import TerminalPage
from moorage.report.table import Cell, TableColumn, cell, draw_table

_MOST_COHORTS = 10
_MOST_POOLS = 20


def draw(page: TerminalPage, summary: Summary) -> None:
    cohorts = [cohort for cohort in summary.cohorts if cohort.members]
    for cohort in cohorts[:_MOST_COHORTS]:
        page.heading(f"Cohort/{cohort.name} (order {cohort.order}, reclaim {cohort.reclaim})")
        titles = ["QUOTA", "USAGE", "BORROWED", "LENT"]
        titles += ["IDLE PREPAID"] * any(pool.is_prepaid for pool in cohort.members)
        _draw_pools(page, cohort.members, titles)
    _not_shown(page, len(cohorts) - _MOST_COHORTS, "more cohort")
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
    columns = [
        TableColumn("POOL"),
        TableColumn("RESOURCE"),
        *(TableColumn(title, right=True) for title in titles),
    ]
    draw_table(page, columns, rows)
    _not_shown(page, len(pools) - _MOST_POOLS, "more pool")


def _amounts(pool: PoolUse, resource: str) -> list[Cell]:
    quota = pool.quota.get(resource)
    amounts = [cell("unlimited" if quota is None else rounded(resource, quota))]
    for part in (pool.usage, pool.borrowed, pool.lent, pool.idle_prepaid):
        if amount := part.get(resource):
            is_waste = part is pool.idle_prepaid
            amounts.append(cell(rounded(resource, amount), style="doubt" if is_waste else ""))
        else:
            amounts.append(cell("-", style="faint"))
    return amounts


def _not_shown(page: TerminalPage, count: int, noun: str) -> None:
    if count > 0:
        page.text(f"Not shown: {counted(count, noun)}. -o yaml has them all.", "faint")
