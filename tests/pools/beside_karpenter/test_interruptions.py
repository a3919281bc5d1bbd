"""Whatever befalls any one write of a loan, the loan comes to the same end by the same steps."""

import pytest

from moorage.api.actions import Create, Evict, Result
from tests.support.beside_karpenter import GUARDED, our_pod, two_teams


def refused(story, write):
    story.reply(write, Result.REJECTED)


def in_conflict(story, write):
    if isinstance(write, Create | Evict):
        # These have no resource version, so they conflict only with an earlier try of their own.
        story.store(write)
    else:
        story.state.patch(story.state.stored(write.target), {"metadata": {"labels": {"by": "x"}}})
    assert story.store(write) is Result.CONFLICT
    story.reply(write, Result.CONFLICT)


def lost_on_its_way(story, write):
    story.reply(write, Result.UNKNOWN)


def landed_without_a_reply(story, write):
    story.store(write)
    story.reply(write, Result.UNKNOWN)


def landed_after_its_retry(story, write):
    story.reply(write, Result.UNKNOWN)
    story.run()
    story.store(write)


def crash_before(story, write):
    story.restart()


def crash_after(story, write):
    story.store(write)
    story.restart()


def landed_after_a_restart(story, write):
    story.restart()
    story.run()
    story.store(write)


MISHAPS = [
    refused,
    in_conflict,
    lost_on_its_way,
    landed_without_a_reply,
    landed_after_its_retry,
    crash_before,
    crash_after,
    landed_after_a_restart,
]
LOAN = ["limit committed to 4", "claim in general", "limit general to 8", "bind web"]
RECLAIM = ["drain", "limit general to 4", "evict web", "delete NodeClaim", "limit committed to 8"]


def run_to(story, steps, step):
    """Return the write of a step, with the cloud doing its part on the way there."""
    for earlier in steps[: steps.index(step)]:
        story.serve(story.run(until=earlier))
        if earlier == "claim in general":
            story.launch(*story.our_claims())
        elif earlier == "limit general to 8":
            story.register(*story.our_claims())
        elif earlier == "delete NodeClaim":
            story.terminate(*story.our_claims())
    return story.run(until=step)


@pytest.mark.parametrize("mishap", MISHAPS)
@pytest.mark.parametrize("step", LOAN)
@pytest.mark.parametrize("order", ["OwnQuotaFirst", "PrepaidFirst"])
def test_a_loan_buys_one_node(order, step, mishap):
    teams = two_teams(order=order)
    if order == "OwnQuotaFirst":
        teams.fill("general", "own")
    teams.add(our_pod("web", "general"))

    mishap(teams, run_to(teams, LOAN, step))
    teams.run_with_cloud(60)

    node = teams.node_of("web")
    assert teams.our_claims() == [node]
    assert teams.limits() == {"committed": 4, "general": 8}
    assert GUARDED not in teams.annotations(f"Node/{node}") | teams.annotations(f"NodeClaim/{node}")
    steps = teams.steps()
    assert steps.count("claim in general") == 1
    limits_before = [step for step in steps[: steps.index("claim in general")] if "limit" in step]
    assert limits_before[-1] == "limit committed to 4"


@pytest.mark.parametrize("mishap", MISHAPS)
@pytest.mark.parametrize("step", RECLAIM)
def test_a_reclaim_takes_one_node_back(step, mishap):
    teams = two_teams(reclaim="Any")
    teams.fill("general", "own")
    teams.fill("committed", "first")
    teams.borrow("web")
    teams.add(our_pod("second", "committed"))

    mishap(teams, run_to(teams, RECLAIM, step))
    teams.run_with_cloud(60)

    steps = teams.steps()
    assert sorted(steps) == sorted(RECLAIM)
    assert steps[2:] == RECLAIM[2:]
    assert teams.our_claims() == []
    assert "left to Karpenter" in teams.why_pending("second")
