"""The pools of a page by cohort, with the lengths of their bars."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage.api.meta.quantity import CPU
from moorage.questions.summary import CohortUse, PoolUse, Summary
from moorage.questions.wording import resource_order


class Row(NamedTuple):
    pool: PoolUse
    resource: str
    # Own use, borrowed, lent and the whole bar, in hundredths of the table's longest.
    lengths: tuple[int, ...]


class Quotas(NamedTuple):
    place: str
    cohort: CohortUse | None  # None for the pools that have limits, and are in no cohort.
    rows: list[Row]


def list_quotas(name: str, place: Summary) -> Iterator[Quotas]:
    for cohort in place.cohorts:
        if cohort.members:
            yield Quotas(name, cohort, _rows(cohort.members))
    if limited := [each for each in place.pools if each.quota and not each.cohort]:
        yield Quotas(name, None, _rows(limited))


def _rows(pools: Sequence[PoolUse]) -> list[Row]:
    rows = [
        Row(pool, resource, _amounts(pool, resource))
        for pool in pools
        for resource in sorted(pool.quota, key=resource_order) or [CPU]
    ]
    longest: dict[str, int] = {}
    for _, resource, amounts in rows:
        longest[resource] = max(longest.get(resource, 1), amounts[-1])
    return [
        Row(pool, resource, tuple(-(-100 * each // longest[resource]) for each in amounts))
        for pool, resource, amounts in rows
    ]


def _amounts(pool: PoolUse, resource: str) -> tuple[int, ...]:
    quota, usage, borrowed, lent = (
        each.get(resource, 0) for each in (pool.quota, pool.usage, pool.borrowed, pool.lent)
    )
    return usage - borrowed, borrowed, lent, max(quota + borrowed, usage + lent)
