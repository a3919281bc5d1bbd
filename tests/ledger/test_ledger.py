import pytest

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from moorage.ledger.holds import Hold, PodInfo
from moorage.ledger.ledger import Ledger
from tests.support.builders import node, pod, reservation


@pytest.fixture
def records(cluster):
    """Build a node of 4 CPUs with a reservation of 2, which holds an owner of 3."""
    cluster.add(node("n1"), reservation("web", cpu=2, owners={"app": "web"}))
    cluster.add(pod("web", cpu=3, app="web"))
    cluster.settle()
    return [cluster.state.objects(kind)[0] for kind in (Node, Reservation, Pod)]


def enter(ledger, record):
    row = ledger.row_of("n1")
    if isinstance(record, Node):
        ledger.set_node("n1", record)
    elif isinstance(record, Reservation):
        ledger.add_hold(Hold(record, row))
    else:
        ledger.add(PodInfo(record, record.shape, row, record.allocation))


def free(ledger):
    row = ledger.row_of("n1")
    return ledger.resources.cpu.free[row], ledger.resources.slots.free[row]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (2, 0, 1)])
def test_an_owner_is_counted_once_in_whatever_order_things_are_seen(records, order):
    ledger = Ledger()
    for index in order:
        enter(ledger, records[index])

    assert free(ledger) == (1000, 108)


def test_a_trial_leaves_no_trace_and_wakes_nothing(records):
    ledger = Ledger()
    for record in records:
        enter(ledger, record)
    ledger.take_changes()
    stamps = ledger.generation, list(ledger.row_generations)

    with ledger.trial():
        ledger.remove(ledger.pods[records[2].uid])
        assert free(ledger) == (2000, 109)
        ledger.set_node("n1", None)

    assert free(ledger) == (1000, 108)
    assert (ledger.generation, ledger.row_generations) == stamps
    assert not ledger.take_changes().freed_rows


def test_a_node_that_is_gone_is_forgotten_with_its_last_pod(records):
    ledger = Ledger()
    enter(ledger, records[0])
    enter(ledger, records[2])
    ledger.set_node("n1", None)
    ledger.take_changes()
    assert "n1" in ledger.nodes.row_of

    ledger.remove(ledger.pods[records[2].uid])
    ledger.take_changes()
    assert ledger.nodes.row_of == {}
