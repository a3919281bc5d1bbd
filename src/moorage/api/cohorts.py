"""Cohorts: pools that lend each other quota."""

from typing import NamedTuple

from msgspec import Raw

from moorage.api.errors import FieldError
from moorage.api.objects import Kind, Object
from moorage.api.pool_spec import CohortObject, CohortStatus, MemberSpec
from moorage.api.pools import NodePool
from moorage.api.quantity import Resources, parse_resources
from moorage.api.wire import decode, shown


class Member(NamedTuple):
    pool: str
    prepaid: bool = False
    quota: Resources | None = None
    borrowing_limit: Resources = {}
    lending_limit: Resources = {}

    def nominal(self, pool: NodePool) -> Resources:
        return pool.nominal if self.quota is None else self.quota


class Cohort(Object, frozen=True, kw_only=True):
    kind = Kind("moorage.dev", "v1alpha1", "Cohort", "cohorts")

    members: tuple[Member, ...]
    prepaid_first: bool = False
    reclaim: str = "Never"
    status: CohortStatus = CohortStatus()


def parse_cohort(raw: Raw, _namespace: str) -> Cohort:
    cohort = decode(raw, CohortObject)
    members: dict[str, Member] = {}
    for index, given in enumerate(cohort.spec.members):
        field = f"spec.members[{index}]"
        if given.node_pool in members:
            problem = f"{shown(given.node_pool)} is listed twice; keep one"
            raise FieldError(f"{field}.nodePool", problem)
        members[given.node_pool] = _member(given, field)
    return Cohort(
        **cohort.metadata.identity(),
        members=tuple(members.values()),
        prepaid_first=cohort.spec.order == "PrepaidFirst",
        reclaim=cohort.spec.reclaim,
        status=cohort.status,
    )


def _member(given: MemberSpec, field: str) -> Member:
    return Member(
        given.node_pool,
        given.prepaid,
        None if given.quota is None else parse_resources(given.quota, f"{field}.quota"),
        parse_resources(given.borrowing_limit, f"{field}.borrowingLimit"),
        parse_resources(given.lending_limit, f"{field}.lendingLimit"),
    )
