"""Live, a gang gets all of its nodes or keeps none, and Karpenter is never shown a part of one."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from moorage.api.actions import Create, MarkUnschedulable, Result
from moorage.api.errors import InputError
from tests.support.beside_karpenter import (
    DO_NOT_DISRUPT,
    LIVE_SETTINGS,
    UNSCHEDULABLE,
    KarpenterStory,
    our_pod,
)
from tests.support.builders import ZONE, node, patched
from tests.support.clouds import catalog, machine
from tests.support.cohorts import cohort_of, small_catalog, team_pool
from tests.support.gang_jobs import kubernetes_group

MINUTE = 60
BACKOFF = "moorage.dev/gang-backoff"
every_mode = pytest.mark.parametrize("mode", ["full", "lead", "karpenter"])
beside_karpenter = pytest.mark.parametrize("mode", ["lead", "karpenter"])


def members(size, *, team="general", name="train", minimum=None, within=None, whole=False, **rest):
    """Build a gang whose pods take a c8 each."""
    joining = {"schedulingGroup": {"podGroupName": name}}
    pods = (
        patched(
            our_pod(f"{name}-{n}", team, 8, owner=f"Job/{name}", app=name, **rest), spec=joining
        )
        for n in range(size)
    )
    return kubernetes_group(name, minimum or size, within=within, whole=whole), *pods


class ScarceCloud(KarpenterStory):
    """It has only `stock` machines, which its catalog does not say."""

    def __init__(self, mode, *, stock=99, quota=800, consolidate_after="0s", **policy):
        super().__init__(mode, pools=replace(LIVE_SETTINGS["pools"], **policy))
        self.stock, self.launch_times = stock, []
        self.add(small_catalog(), team_pool("general", quota, consolidate_after=consolidate_after))

    def launch(self, claim):
        if self.machines() < self.stock:
            self.launch_times.append(self.state.now)
            super().launch(claim)
        else:
            self.delete(f"NodeClaim/{claim}")

    def machines(self):
        return sum("providerID" in claim.get("status", {}) for claim in self.all("NodeClaim"))

    def was_any_marked(self):
        marks = (write for write in self.sent if isinstance(write, MarkUnschedulable))
        return any(mark.condition.reason == "Unschedulable" for mark in marks)

    def notices(self, reason):
        return [notice for notice in self.engine.take_notices() if notice.reason == reason]


@every_mode
def test_members_are_bound_only_once_the_last_node_is_there(mode):
    story = ScarceCloud(mode)
    story.add(node("own", cpu=8, team="general"), *members(3))
    story.run()
    early, late = story.our_claims()
    story.bring_up(early)
    story.add(our_pod("other", "general", 8, scheduler="other", status={}))
    story.run(5 * MINUTE - 10 if mode == "full" else 50)
    assert not story.placement()
    assert not story.deleted_claims()
    assert (story.annotations(f"Node/{early}").get(DO_NOT_DISRUPT) == "true") == (mode != "full")

    story.bring_up(late)
    story.run()
    assert story.placement() == {"own": 1, early: 1, late: 1}
    assert not story.was_any_marked()


@every_mode
@pytest.mark.parametrize("restarts", [False, True])
def test_a_later_pod_does_not_take_the_room_that_waits(mode, restarts):
    story = ScarceCloud(mode, stock=1)
    story.add(node("own", cpu=8, team="general"), *members(3))
    story.run_with_cloud(30)
    story.add(our_pod("later", "general", 8))
    if restarts:
        story.restart()
    story.run_with_cloud(MINUTE)

    assert (story.placement(), story.machines()) == ({}, 1)


@beside_karpenter
def test_a_gang_that_a_limit_keeps_short_is_not_shown_to_karpenter(mode):
    story = ScarceCloud(mode, quota=24)
    story.add(*members(4))
    story.run_with_cloud(MINUTE)

    assert (story.names("NodeClaim"), story.was_any_marked()) == ([], False)
    assert story.get("train-0")["status"]["conditions"][0]["reason"] == "WaitingForGang"
    assert "would still lack 1 member" in story.why_pending("train-0")


def test_members_beyond_the_minimum_are_left_to_karpenter_once_the_gang_runs():
    story = ScarceCloud("karpenter", quota=16)
    story.add(*members(3, minimum=2))
    story.run_with_cloud(30)
    story.patch("NodePool/general", spec={"limits": {"cpu": "24"}})
    story.run_with_cloud(30)

    assert (len(story.our_claims()), list(map(story.is_marked, story.pending()))) == (2, [True])


@every_mode
def test_the_missing_node_is_asked_for_again_while_the_others_wait(mode):
    story = ScarceCloud(mode, stock=2)
    story.add(*members(3))
    story.run_with_cloud(2 * MINUTE)
    story.stock = 3
    story.run_with_cloud(4 * MINUTE)

    assert (story.pending(), len(story.launch_times)) == ([], 3)


@every_mode
def test_nodes_that_came_in_vain_are_given_back_after_ten_minutes(mode):
    story = ScarceCloud(mode, stock=2, consolidate_after="Never")
    story.add(*members(3))
    story.run_with_cloud(10 * MINUTE)
    assert story.machines() == 2
    story.run_with_cloud(MINUTE)

    assert (story.names("NodeClaim"), story.placement()) == ([], {})
    assert story.was_any_marked() == (mode == "full")
    to_pool, to_pod = story.notices("GangTimedOut")
    assert (to_pool.target.name, to_pod.target.name) == ("general", "train-0")
    assert "gives back 2 nodes, and launches none for it until 2026-01-01T00:20:1" in to_pod.note
    assert "since gang default/train got only some of its nodes" in story.why_pending("train-0")
    assert story.engine.inspect.pools.pods_backing_off() == 3


@pytest.mark.parametrize("restart_seconds", [45, 4 * 60 * MINUTE])
def test_the_back_off_doubles_however_often_moorage_restarts(restart_seconds):
    story = ScarceCloud("lead", stock=1)
    story.add(*members(2))
    end = story.state.now + 105 * MINUTE
    while story.state.now < end:
        story.run_with_cloud(int(min(restart_seconds, end - story.state.now)))
        story.restart()

    gaps = [round((later - earlier) / MINUTE) for earlier, later in pairwise(story.launch_times)]
    assert gaps == [10 + 10, 10 + 20, 10 + 40]


def test_a_gang_that_runs_at_last_is_forgotten():
    story = ScarceCloud("lead", stock=1)
    story.add(*members(2))
    story.run_with_cloud(11 * MINUTE)
    assert BACKOFF in story.annotations("NodePool/general")
    story.stock = 2
    story.run_with_cloud(11 * MINUTE)

    assert story.pending() == []
    assert BACKOFF not in story.annotations("NodePool/general")


def test_a_gang_that_has_started_keeps_its_nodes_when_it_shrinks():
    story = ScarceCloud("lead")
    story.add(*members(2))
    story.run_with_cloud(30)
    story.delete("train-0")
    story.restart()
    story.run_with_cloud(12 * MINUTE)

    assert story.placement().total() == 1
    assert BACKOFF not in story.annotations("NodePool/general")


@pytest.mark.parametrize(("owner", "nodes_left"), [("ReplicaSet/small", 0), (None, 1)])
def test_a_pod_that_came_along_is_evicted_only_if_something_replaces_it(owner, nodes_left):
    story = ScarceCloud("full", stock=1, consolidate_after="Never")
    story.add(*members(2))
    story.run_with_cloud(30)
    story.add(our_pod("small", "general", 0, owner=owner))
    story.run_with_cloud(11 * MINUTE)

    assert story.machines() == nodes_left


def test_a_node_is_given_back_although_its_first_drain_is_refused():
    story = ScarceCloud("lead", stock=1, consolidate_after="Never")
    story.add(*members(2))
    story.run_with_cloud(10 * MINUTE)
    drain = story.run(MINUTE, until="drain")
    story.run()
    story.reply(drain, Result.REJECTED)
    story.run_with_cloud(30)

    assert story.machines() == 0


def test_a_pool_sets_its_own_time():
    story = ScarceCloud("lead", stock=1)
    story.patch("NodePool/general", metadata={"annotations": {"moorage.dev/gang-timeout": "1m"}})
    story.add(*members(2))
    story.run_with_cloud(90)

    assert (story.machines(), len(story.launch_times)) == (0, 1)


@pytest.mark.parametrize("text", ["soon", "0s", "-1m"])
def test_a_time_that_is_none_is_bad_input(text):
    timed = {"annotations": {"moorage.dev/gang-timeout": text}}
    with pytest.raises(InputError, match="gang-timeout"):
        ScarceCloud("lead").add(patched(team_pool("general", 8), metadata=timed))


@pytest.mark.parametrize("text", ["{", "[]", '{"x":"1 2"}', '{"x":"1 then abc"}', '{"x":7}'])
def test_a_record_that_moorage_did_not_write_is_removed(text):
    story = ScarceCloud("lead")
    story.patch("NodePool/general", metadata={"annotations": {BACKOFF: text}})
    story.run()

    assert BACKOFF not in story.annotations("NodePool/general")


def test_a_gang_is_not_split_over_steps():
    story = ScarceCloud("full", claims_per_step=2, pods_per_step=3)
    story.add(*members(7), *members(4, name="second"))
    story.watch()
    created = []
    for _ in range(20):
        story.wait(1)
        created.append(sum(type(write) is Create for write in story.engine.decide(story.state.now)))

    assert list(filter(None, created)) == [7, 4]


@beside_karpenter
def test_no_claim_is_made_until_the_whole_loan_is_debited(mode):
    story = ScarceCloud(mode, quota=8)
    story.add(team_pool("committed", 16), cohort_of("committed", "general"), *members(3))
    story.total_quota = 24
    story.run_with_cloud(30)

    assert story.steps()[:4] == ["limit committed to 0", *["claim in general"] * 3]
    assert story.pending() == []


def test_nothing_is_claimed_if_the_debit_is_refused():
    story = ScarceCloud("lead", quota=8)
    story.add(team_pool("committed", 16), cohort_of("committed", "general"), *members(3))
    for _ in range(12):
        story.reply(story.run(5 * MINUTE, until="limit committed to 0"), Result.REJECTED)

    assert (story.names("NodeClaim"), story.was_any_marked()) == ([], False)


def test_a_claims_alternatives_keep_to_the_domain():
    story = KarpenterStory("lead")
    story.add(catalog(machine("c8", 8, 1, zones="abc")), team_pool("general", 800))
    story.add(*members(2, within=ZONE), *members(1, name="free"))
    story.run()

    rules = (rule for claim in story.all("NodeClaim") for rule in claim["spec"]["requirements"])
    zones = sorted((rule["values"] for rule in rules if rule["key"] == ZONE), key=len)
    assert zones[0] == zones[1]
    assert list(map(len, zones)) == [1, 1, 3]


@beside_karpenter
def test_a_running_gangs_nodes_stay_guarded_when_they_drift(mode):
    story = ScarceCloud(mode)
    story.add(*members(2, whole=True))
    story.run_with_cloud(30)
    first, second = story.our_claims()
    story.set_condition(first, "Drifted")
    story.run()
    assert story.annotations(f"Node/{first}")[DO_NOT_DISRUPT] == "true"

    story.delete("train-0", "train-1")
    story.run()
    assert not any(DO_NOT_DISRUPT in story.annotations(f"Node/{name}") for name in (first, second))


@pytest.mark.parametrize(("quota", "claims"), [(16, 0), (24, 3)])
def test_another_schedulers_gang_is_launched_for_as_a_whole_too(quota, claims):
    story = ScarceCloud("full", quota=quota)
    story.add(*members(3, scheduler="other", status=UNSCHEDULABLE))
    story.run_with_cloud(MINUTE)

    assert (len(story.our_claims()), story.placement()) == (claims, {})


def test_a_member_that_its_scheduler_has_not_marked_counts_where_there_is_room():
    story = ScarceCloud("full")
    *others, last = members(3, scheduler="other")
    story.add(*(node(name, cpu=8, team="general") for name in ("a", "b")))
    story.add(*others, patched(last, status=UNSCHEDULABLE))
    story.run_with_cloud(MINUTE)

    assert (len(story.our_claims()), story.placement()) == (1, {})


def test_another_schedulers_gang_has_its_nodes_given_back_too():
    story = ScarceCloud("full", stock=2)
    story.add(*members(3, scheduler="other", status=UNSCHEDULABLE))
    story.run_with_cloud(11 * MINUTE)

    assert (story.machines(), len(story.launch_times)) == (0, 2)


@pytest.mark.parametrize(("lent", "claims"), [(16, 0), (24, 3)])
def test_another_schedulers_gang_borrows_all_or_nothing_beside_karpenter(lent, claims):
    story = ScarceCloud("karpenter", quota=0)
    story.add(team_pool("committed", lent), cohort_of("committed", "general"))
    story.add(*members(3, scheduler="other", status=UNSCHEDULABLE))
    story.run_with_cloud(MINUTE)

    assert len(story.our_claims()) == claims
