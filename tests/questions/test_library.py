import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import moorage
from tests.support.builders import deployment, node, pod, reservation

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def test_a_plan_says_what_is_placed_and_why_the_rest_waits():
    held = reservation("r", cpu=1, owners={"app": "web"})
    plan = moorage.plan(node("n1"), [pod("a", cpu=3), pod("b", cpu=3), held])
    assert not plan.fits
    assert plan.placed == {"Reservation/r": "n1", "Pod/default/a": "n1"}
    assert list(plan.pending) == ["Pod/default/b"]
    assert "Insufficient cpu" in plan.pending["Pod/default/b"]


def test_paths_and_objects_are_laid_over_each_other_in_the_order_given(tmp_path):
    file = tmp_path / "web.json"
    file.write_text(json.dumps(deployment("web", 2)))
    assert len(moorage.plan(node("n1"), file, deployment("web", 3)).placed) == 3
    assert len(moorage.plan(node("n1"), deployment("web", 3), str(file)).placed) == 2


def test_the_objects_of_a_plan_plan_to_themselves():
    objects = moorage.plan(node("n1"), deployment("web", 5, cpu=1), now=NOW).objects()
    assert objects[0]["metadata"]["creationTimestamp"] == "2026-01-01T00:00:00Z"
    assert moorage.plan(objects, now=NOW).objects() == objects


def test_the_options_are_those_of_the_command():
    nodes = [node(name) for name in ("n1", "n2", "n3")]
    web = deployment("web", 2, cpu=1)
    plan = moorage.plan(nodes, web, namespace="shop", delete=["Node/n1"], strategy="pack")
    assert set(plan.placed.values()) in ({"n2"}, {"n3"})
    assert all(subject.startswith("Pod/shop/") for subject in plan.placed)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ((), {}, "nothing to plan"),
        (("missing.yaml",), {}, "missing.yaml"),
        ((pod("a", cpu="1 core"),), {}, "Pod/default/a.*not a quantity"),
        ((node("n1") | {"spec": object()},), {}, "only what JSON can"),
        (({"kind": "Pod", "metadata": {}},), {}, "apiVersion"),
        ((node("n1"),), {"strategy": "tight"}, "spread or pack"),
        ((node("n1"),), {"now": "noon"}, "not a time"),
    ],
)
def test_bad_input_raises_an_input_error(inputs, options, message):
    with pytest.raises(moorage.InputError, match=message):
        moorage.plan(*inputs, **options)


def test_importing_the_package_does_not_load_the_planner():
    code = "import sys, moorage; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
