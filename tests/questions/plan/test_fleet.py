import json
import subprocess
import sys
from pathlib import Path

import pytest

import moorage
from tests.support.builders import deployment, manifest, node
from tests.support.fleets import DUPLICATED, inside, member, policy

EXAMPLES = Path(__file__).parents[3] / "examples" / "fleets"
NOW = "2026-01-01T00:00:00Z"
WEB = deployment("web", 5, cpu=1)


def run(*arguments):
    command = [sys.executable, "-m", "moorage", "plan", "--now", NOW, *arguments]
    return subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True)


def test_a_member_needs_no_cluster_object_and_the_result_plans_to_itself():
    result = moorage.plan(WEB, policy(incremental=True), clusters={"eu": node("n")}, now=NOW)
    assert result.assigned == {"Deployment/default/web": {"eu": 4}}
    assert list(result.members["eu"].placed.values()) == ["n"] * 4
    assert (result.fits, list(result.pending)) == (False, ["Deployment/default/web"])
    assert moorage.plan(result.objects(), now=NOW).objects() == result.objects()


def test_pods_that_wait_in_a_member_fail_the_plan():
    result = moorage.plan(WEB, policy(scheduling=DUPLICATED), clusters={"eu": node("n")})
    assert (result.fits, result.pending, len(result.members["eu"].pending)) == (False, {}, 1)


def test_a_members_object_is_deleted_by_its_prefix():
    nodes = inside("eu", node("n1"), node("n2"))
    result = moorage.plan(member("eu"), nodes, WEB, policy(incremental=True), delete="eu:Node/n2")
    assert result.assigned == {"Deployment/default/web": {"eu": 4}}


def test_a_policy_that_can_do_nothing_is_pointed_out():
    notes = moorage.plan(member("eu"), policy(scheduling=DUPLICATED, incremental=True)).notes
    assert "propagates nothing" in notes[0]
    assert "needs a strategy that checks room" in notes[1]


def test_a_policys_suspension_is_said_to_be_passed_over():
    paused = policy(spec={"suspension": {"dispatching": True}})
    (note,) = moorage.plan(member("eu", 9), WEB, paused).notes
    assert "suspension is not followed" in note


def binding(name, kind, **spec):
    spec["resource"] = {"apiVersion": "v1", "kind": kind, "name": name}
    return manifest("work.karmada.io/v1alpha2", "ResourceBinding", name, spec=spec)


def test_the_binding_of_a_dependency_does_not_count_as_unscheduled():
    attached = binding("settings", "ConfigMap", requiredBy=[{"name": "web-deployment"}])
    assert moorage.plan(member("eu", 9), WEB, policy(), attached).fits


@pytest.mark.parametrize(
    ("requirements", "field"),
    [
        ({"nodeClaim": []}, "nodeClaim"),
        ({"nodeClaim": {"tolerations": [{"key": 1}]}}, "nodeClaim.tolerations[0].key"),
        ({"nodeClaim": {"hardNodeAffinity": "ssd"}}, "nodeClaim.hardNodeAffinity"),
        ({"resourceRequest": {"memory": "8P"}}, "resourceRequest"),
    ],
)
def test_a_binding_whose_replica_would_be_a_bad_pod_is_bad_input(requirements, field):
    bad = binding("x", "Pod", replicas=1, replicaRequirements=requirements)
    with pytest.raises(moorage.InputError) as raised:
        moorage.plan(bad, clusters={"eu": node("n")})
    assert f"ResourceBinding/default/x: spec.replicaRequirements.{field}: " in str(raised.value)


def test_a_members_name_must_be_one_that_karmada_allows():
    with pytest.raises(moorage.InputError, match="is not a cluster's name"):
        moorage.plan(WEB, clusters={"EU west": node("n")})


def test_a_refused_workload_is_told_what_would_fit_and_how_to_get_it():
    done = run("scale-up/1-fleet.yaml", "scale-up/2-surge.yaml", "--require-fit")
    text = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert "Deployment/default/checkout 120 20 100 10 10" in text
    assert "95 of them would fit" in text
    assert 'PropagationPolicy/default/checkout with moorage.dev/incremental: "true"' in text


@pytest.mark.parametrize(
    ("story", "steps", "expected"),
    [
        ("scale-up", 3, {"east": 70, "west": 45}),
        ("scale-up", 4, {"east": 70, "west": 45, "burst": 5}),
        ("crash", 1, {"east": 30, "west": 30, "south": 30}),
        ("crash", 2, {"east": 42, "west": 38}),
    ],
)
def test_the_examples_tell_their_stories(story, steps, expected):
    result = moorage.plan(sorted((EXAMPLES / story).iterdir())[:steps], now=NOW)
    assert (list(result.assigned.values()), result.notes) == ([expected], [])


def test_a_failed_clusters_replicas_land_in_a_reservation_and_on_borrowed_quota():
    story = EXAMPLES / "three-levels"
    hub = story / "hub.yaml", story / "south-fails.yaml"
    result = moorage.plan(hub, clusters={"east": story / "east.yaml"}, now=NOW)
    status = {document["kind"]: document.get("status") for document in result.objects()}
    assert result.assigned == {"Deployment/default/checkout": {"east": 18}}
    assert result.pending["Deployment/default/checkout"].startswith("18 of 24 replicas")
    assert status["Reservation"]["allocated"]["cpu"] == "6"
    assert status["Cohort"]["members"][0]["borrowed"] == {"cpu": "8"}
    assert result.members["east"].fits


def test_a_plan_with_no_fleet_imports_nothing_of_one():
    script = (
        f"import moorage, sys; moorage.plan({json.dumps(node('n'))}); "
        "print([name for name in sys.modules if 'fleet' in name or 'karmada' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
