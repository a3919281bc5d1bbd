import json

import pytest

from tests.cli.test_plan import moorage
from tests.support.asking import on_sale, plan
from tests.support.builders import budget, deployment, node, pod

NODES = [node("a1"), node("b1")]
HOSTILE = "[red]x\x1b[2J\u202e"


@pytest.mark.parametrize(
    ("flags", "more", "status", "verdict"),
    [
        (["--lose=Node/a1"], [], 0, "The work survives losing Node/a1."),
        (["--lose=Node/a1", "--lose=Node/b1"], [], 1, "Node/a1 and Node/b1 leaves 2 pending."),
        (["--lose=Node/a1"], [pod("bare", on="a1")], 1, "leaves 1 lost."),
        (["--drain=Node/a1"], [budget("web", min_available=2, app="web")], 1, "needs 2 healthy"),
        (["--lose=Node/c1"], [], 2, ""),
        (["--keep-nodes", "--consolidate"], [], 2, ""),
    ],
)
def test_an_outage_gates_a_pipeline(flags, more, status, verdict):
    done = moorage(
        "plan", "-", "--require-fit", *flags, given=[*NODES, deployment("web", 2), *more]
    )

    assert done.returncode == status
    assert verdict in done.stdout


def test_a_question_keeps_nodes_unless_told_to_consolidate():
    bought = plan(*on_sale(2), deployment("web", 1, cpu=2)).objects()
    given = [*bought, *NODES, deployment("web", 0, cpu=2)]

    def present(*flags):
        done = moorage("fit", "deploy/web", "-", "-o", "json", *flags, given=given)
        return json.loads(done.stdout)["shares"][0]["onPresentNodes"]

    assert (present(), present("--consolidate")) == (5, 4)


def test_fixes_are_tried_though_standard_input_is_read_once():
    done = moorage("explain", "pod/big", "-", given=[*NODES, pod("big", cpu=5)])

    assert (done.returncode, done.stderr) == (0, "")
    assert "1. Lower the request for cpu from 5 to 4." in done.stdout


@pytest.mark.parametrize("command", ["explain", "fit"])
@pytest.mark.parametrize("output", ["table", "json"])
def test_text_from_the_input_never_acts_on_the_terminal(command, output):
    given = [
        node("a1", taints=[{"key": "k", "value": HOSTILE, "effect": "NoSchedule"}]),
        pod("web"),
    ]

    shown = moorage(command, "pod/web", "-", "-o", output, given=given).stdout

    assert "[red]x" in shown
    assert not {"\x1b", "\u202e"} & set(shown)
