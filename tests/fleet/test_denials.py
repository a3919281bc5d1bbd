"""A quota or a webhook refuses an assignment."""

import pytest

from moorage.api.actions import Outcome, Result
from moorage.api.karmada.quotas import FederatedResourceQuota
from tests.support.asking import explain
from tests.support.builders import deployment
from tests.support.fleet_driver import Driver
from tests.support.fleets import (
    AGGREGATED,
    DOWN,
    DUPLICATED,
    FleetStory,
    federated_quota,
    member,
    policy,
)

# This is what Karmada's webhook and the API server say, word for word.
OVER_QUOTA = (
    'admission webhook "resourcebinding.karmada.io" denied the request: FederatedResourceQuota'
    "(default/team) exceeded for resource cpu: requested sum 80, limit 70. (HTTP 403)"
)
FROZEN = 'admission webhook "freeze.example.com" denied the request: not on Fridays (HTTP 400)'
UNREACHABLE = 'Internal error occurred: failed calling webhook "freeze.example.com" (HTTP 500)'


def under_quota(*objects, **overall):
    return FleetStory(member("a", 100), member("b", 100), federated_quota(**overall), *objects)


def test_what_a_quota_allows_is_delivered_and_the_rest_once_it_is_raised():
    fleet = under_quota(deployment("web", 8, cpu=10), policy(incremental=True), cpu=65)
    assert (fleet.assigned("web"), fleet.binding("web").pending) == ({"a": 3, "b": 3}, "2")
    assert (fleet.reason("web"), fleet.message("web")) == (
        "QuotaExceeded",
        "6 of 8 replicas are scheduled; the rest follow as the quota allows. "
        "FederatedResourceQuota/default/team limits cpu to 65.",
    )

    fleet.patch("FederatedResourceQuota/team", spec={"overall": {"cpu": "80"}})
    assert (fleet.assigned("web"), fleet.reason("web")) == ({"a": 4, "b": 4}, "Success")


def test_without_incremental_delivery_a_quota_refuses_the_whole_increase():
    fleet = under_quota(deployment("web", 2, cpu=10), policy(), cpu=70)
    fleet.scale("web", 8)

    assert (fleet.assigned("web"), fleet.reason("web")) == ({"a": 1, "b": 1}, "QuotaExceeded")
    assert (
        fleet.simulation.hub.would_assign(fleet.binding("web"), fleet.simulation.cluster.now) == 7
    )


def test_the_older_workload_gets_the_quota_first_and_the_other_what_it_gives_up():
    both = deployment("web", 8, cpu=10), deployment("api", 2, cpu=10)
    fleet = under_quota(*both, policy(scheduling=AGGREGATED, incremental=True), cpu=70)
    assert (fleet.assigned("web"), fleet.assigned("api")) == ({"a": 7}, {})

    fleet.scale("web", 5)
    assert fleet.reason("api") == fleet.reason("web") == "Success"


def test_the_tightest_resource_of_a_quota_decides():
    sized = {"allocatable": {"memory": "1Ti"}}
    fleet = FleetStory(
        member("a", 100, status={"resourceSummary": sized}),
        federated_quota(cpu=7, memory="5Gi"),
        deployment("web", 8, cpu=1, memory="1Gi"),
        policy(incremental=True),
    )
    assert fleet.assigned("web") == {"a": 5}
    assert fleet.message("web").endswith("limits memory to 5Gi.")


def test_every_copy_of_a_duplicated_workload_counts_against_a_quota():
    fleet = under_quota(deployment("web", 4, cpu=10), policy(scheduling=DUPLICATED), cpu=70)

    assert (fleet.assigned("web"), fleet.reason("web")) == ({}, "QuotaExceeded")


def test_a_workload_fails_over_though_its_quota_has_been_cut_below_what_it_uses():
    fleet = under_quota(deployment("web", 8, cpu=10), policy(incremental=True), cpu=60)
    fleet.patch("FederatedResourceQuota/team", spec={"overall": {"cpu": "10"}})
    fleet.patch("Cluster/a", spec={"taints": [DOWN]})

    assert (fleet.assigned("web"), fleet.reason("web")) == ({"b": 6}, "QuotaExceeded")


def refused(error, *more, result=Result.REJECTED):
    web = deployment("web", 8, cpu=10)
    driver = Driver(member("a", 100), web, policy(incremental=True), *more, resync_seconds=300)
    (first,) = driver.decide()
    driver.hub.learn([Outcome(first, result, error)], driver.state.now)
    return driver, first


def admit_the_next_write(driver):
    """Carry out one write, and charge its 70 CPUs to the quota as the webhook would."""
    driver.carry_out(driver.decide())
    (quota,) = driver.state.objects(FederatedResourceQuota)
    driver.patch(quota, status={"overallUsed": {"cpu": "70"}})
    return quota


def test_a_quota_that_the_hub_does_not_enforce_holds_nothing_back():
    driver = Driver(
        member("a", 100), deployment("web", 8, cpu=10), policy(), federated_quota(cpu=1)
    )
    driver.settle()

    assert driver.binding("web").clusters == {"a": 8}


def test_the_hub_is_not_asked_again_until_the_quota_changes():
    driver, _ = refused(OVER_QUOTA, federated_quota(cpu=70))
    quota = admit_the_next_write(driver)
    driver.wait(299)
    assert driver.binding("web").clusters == {"a": 7}

    driver.patch(quota, spec={"overall": {"cpu": "80"}})
    assert driver.binding("web").clusters == {"a": 8}


@pytest.mark.parametrize(
    ("error", "result"), [(FROZEN, Result.REJECTED), (UNREACHABLE, Result.UNKNOWN)]
)
def test_a_webhooks_refusal_shows_in_the_condition_until_it_relents(error, result):
    driver, _ = refused(error, result=result)
    driver.settle()
    web = driver.binding("web")
    assert (web.clusters, web.scheduled.reason) == ({}, "SchedulerError")
    assert error in web.scheduled.message
    assert driver.hub.counts().pending_replicas == 8
    assert driver.events() == [("Deployment/default/web", "ScheduleBindingFailed")]

    driver.wait(1)
    assert driver.binding("web").is_scheduled
    assert driver.events() == [("Deployment/default/web", "ScheduleBindingSucceed")]


def test_a_webhook_that_keeps_refusing_is_asked_ever_more_seldom():
    driver, _ = refused(FROZEN)
    waits = []
    for _ in range(7):
        driver.settle()
        since = driver.state.now
        while not (again := driver.decide()):
            driver.state.now = driver.hub.next_wake
        waits.append(driver.state.now - since)
        driver.hub.learn([Outcome(*again, Result.REJECTED, FROZEN)], driver.state.now)

    assert waits == [1, 2, 4, 8, 16, 30, 30]


def test_a_write_of_unknown_fate_is_not_repeated_for_ever_against_a_quota():
    driver, first = refused("timed out", federated_quota(cpu=70), result=Result.UNKNOWN)
    driver.state.now += 1
    assert driver.decide() == [first]

    driver.hub.learn([Outcome(first, Result.REJECTED, OVER_QUOTA)], driver.state.now)
    (status,) = driver.decide()
    assert status.status
    driver.carry_out([status])
    admit_the_next_write(driver)
    assert driver.binding("web").clusters == {"a": 7}


def test_explain_proposes_the_quota_that_would_let_all_replicas_in():
    objects = member("a", 20), deployment("web", 8, cpu=2), policy(incremental=True)
    text = str(explain("Deployment/web", *objects, federated_quota(cpu=10)))

    assert "Raise FederatedResourceQuota/default/team to cpu 16." in text
