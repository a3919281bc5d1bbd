from moorage.api.actions import Outcome, Patch, Result
from moorage.api.core.node import Node
from moorage.ledger.writes import Writes


def test_a_write_in_doubt_ends_when_sending_it_again_changes_nothing():
    writes, patch = Writes(), Patch(Node("n1", uid="1", labels={}, allocatable={}), {})
    writes.send(patch)

    assert not writes.learn(Outcome(patch, Result.UNKNOWN), 0)
    assert writes.learn(Outcome(patch, Result.UNCHANGED), 1)
    writes.advance(60)

    assert writes.can_write("1")
