"""Each row of the claims' table of transitions has a story that reaches it."""

import pytest

from moorage.api.actions import Result
from moorage.pools.machine import Phase
from moorage.pools.nodeclaim.lifecycle import TRANSITIONS, NodeClaimLifecycle, Trigger
from tests.support.beside_karpenter import oversized_node


def created(story):
    story.serve(story.run(until="claim in general"))


def quota_is_cut(story):
    drain = story.run(until="drain")
    story.patch("NodePool/general", spec={"limits": {"cpu": "1"}})
    story.serve(drain)


def drain_is_refused(story):
    story.reply(story.run(until="drain"), Result.REJECTED)


def drain_hangs(story):
    story.run(until="drain")


def create_is_refused(story):
    story.reply(story.run(until="claim in general"), Result.REJECTED)


def create_hangs(story):
    story.run(until="claim in general")


def launched(story):
    created(story)
    story.launch(*story.our_claims())


# For each row, how the story of a replacement begins, and how many seconds later the row is due.
STORIES = {
    (Phase.PLANNED, Trigger.DEBITED): (created, 0),
    (Phase.PLANNED, Trigger.DENIED): (quota_is_cut, 0),
    (Phase.PLANNED, Trigger.OUTDATED): (drain_is_refused, 0),
    (Phase.PLANNED, Trigger.TIMED_OUT): (drain_hangs, 90),
    (Phase.CREATING, Trigger.REFUSED): (create_is_refused, 0),
    (Phase.CREATING, Trigger.TIMED_OUT): (create_hangs, 300),
    (Phase.ABANDONED, Trigger.TIMED_OUT): (create_hangs, 360),
    (Phase.CREATED, Trigger.TIMED_OUT): (created, 300),
    (Phase.LAUNCHED, Trigger.TIMED_OUT): (launched, 900),
}


@pytest.mark.parametrize("row", TRANSITIONS, ids=lambda row: f"{row[0].name}-{row[1].name}")
def test_a_story_reaches_the_transition_on_time(row, monkeypatch):
    story, _ = oversized_node()
    start, fire, fired_after = story.state.now, NodeClaimLifecycle.fire, {}

    def record(lifecycle, machine, trigger, now):
        fired_after.setdefault((machine.phase, trigger), now - start)
        fire(lifecycle, machine, trigger, now)

    monkeypatch.setattr(NodeClaimLifecycle, "fire", record)
    begin, seconds = STORIES[row]
    begin(story)
    story.run(seconds + 1)

    assert fired_after.get(row) == seconds
