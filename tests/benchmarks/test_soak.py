"""The soak notices each thing that it promises to, and its relay goes as silent as it says."""

import json
import socket

import pytest

from benchmarks.soak.__main__ import idle_spells
from benchmarks.soak.history import Change
from benchmarks.soak.replicas import Sample
from benchmarks.soak.rules import HubChecker, MemberChecker
from moorage.sandbox.supervisor import LOOPBACK
from tests.support.builders import manifest, node, patched, pod, reservation
from tests.support.cohorts import team_pool
from tests.support.relay import Relay

ALLOCATED = "scheduling.koordinator.sh/reservation-allocated"
AVAILABLE = {"phase": "Available", "nodeName": "n1"}
N1 = node("n1", cpu=4)


def held(status=AVAILABLE, once=False):
    return reservation("r", cpu=2, owners={"app": "web"}, once=once, status=status)


def owner(name, cpu=1, app="web"):
    return pod(name, cpu=cpu, on="n1", app=app, annotations={ALLOCATED: json.dumps({"uid": "r"})})


def claim(name):
    types = {"key": "node.kubernetes.io/instance-type", "values": ["m4"]}
    labels = {"karpenter.sh/nodepool": "general"}
    return manifest("v1", "NodeClaim", name, labels=labels, spec={"requirements": [types]})


def binding(name, replicas, **clusters):
    targets = [{"name": member, "replicas": count} for member, count in clusters.items()]
    return manifest("v1", "ResourceBinding", name, spec={"replicas": replicas, "clusters": targets})


def gone(item):
    return item | {"deleted": True}


def replay(*items):
    checker = HubChecker() if items[0]["kind"] == "ResourceBinding" else MemberChecker({"mine"})
    violations = []
    for item in items:
        stored = {"spec": {}, "status": {}} | patched(
            item, metadata={"uid": item["metadata"]["name"]}
        )
        violations += checker.check(Change(0, "", item["kind"], stored, "deleted" in item))
    return violations, list(checker.overdue())


@pytest.mark.parametrize(
    ("violation", "changes"),
    [
        ("node room granted twice", [N1, pod("a", cpu=3, on="n1"), pod("b", cpu=2, on="n1")]),
        ("node room granted twice", [N1, held(), owner("a"), pod("b", cpu=3, on="n1")]),
        ("node room granted twice", [N1, pod("a", cpu=3, on="n1"), held()]),
        ("reserved room granted twice", [N1, held(), owner("a", cpu=2), owner("b")]),
        ("reserved room granted twice", [N1, held(once=True), owner("a"), owner("b")]),
        ("reserved room misused", [N1, held(), owner("a", app="batch")]),
        ("quota granted twice", [claim(name) for name in "abcde"]),
        ("quota granted twice", [team_pool("a", 8), team_pool("b", 8), team_pool("b", 12)]),
        ("replicas granted twice", [binding("a", 3, east=2), binding("a", 3, east=2, west=2)]),
        ("a member's room granted twice", [binding("a", 9, east=9), binding("b", 2, east=2)]),
        ("lost", [N1, gone(pod("mine", cpu=1)), gone(pod("a", cpu=1, on="n1"))]),
        ("lost", [N1, held(), held({"phase": "Failed"})]),
        ("lost", [binding("a", 5, east=3), binding("a", 5, east=2, west=3)]),
    ],
)
def test_the_last_change_is_the_first_violation(violation, changes):
    assert replay(*changes[:-1])[0] == []
    (found,), _ = replay(*changes)
    assert found.startswith(violation)


def test_only_work_that_fits_is_overdue():
    refused = {"conditions": [{"type": "PodScheduled"}]}
    pods = pod("small", cpu=2, status=refused), pod("large", cpu=3, status=refused)
    assert replay(N1, held(), *pods)[1] == ["Pod/small waits, though it fits a node"]
    assert replay(binding("a", 21, east=10, west=10))[1] == []
    assert len(replay(binding("a", 21, east=10, west=9))[1]) == 1


def test_a_spell_is_idle_only_while_a_ready_leader_writes_nothing():
    samples = [Sample(0, True, 1), Sample(9, True, 2), Sample(80, True, 2), Sample(90), Sample(990)]
    assert max(idle_spells(samples)) == (71, 9)


def test_a_silenced_connection_carries_nothing_but_a_new_one_works():
    with socket.create_server((LOOPBACK, 0)) as listener:
        relay = Relay(listener.getsockname()[1])
        with (
            socket.create_connection((LOOPBACK, relay.port)) as old,
            listener.accept()[0] as server,
        ):
            old.sendall(b"a")
            assert server.recv(9) == b"a"
            relay.silence(unused_for=3600)
            old.sendall(b"a")
            assert server.recv(9) == b"a"
            relay.silence()
            old.sendall(b"b")
            old.shutdown(socket.SHUT_WR)
            assert server.recv(9) == b""
        with (
            socket.create_connection((LOOPBACK, relay.port)) as new,
            listener.accept()[0] as server,
        ):
            server.sendall(b"c")
            assert new.recv(9) == b"c"
