"""Plans of the shared trees and dumps, which are not part of the repository."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import moorage
from moorage.api.errors import InputError
from moorage.api.meta.quantity import parse_resources
from moorage.simulation.karmada.run import EVERY_API
from tests.support.fleets import member
from tests.support.plain_rules import requests_of

SHARED = Path(os.environ["MOORAGE_SHARED"])
INPUTS = SHARED / "inputs"
LOAD = SHARED / "data" / "manifests" / "load"
EXPECTED = json.loads((LOAD / "expected.json").read_text())


@pytest.mark.parametrize("path", [path for path in EXPECTED if path.startswith("podinfo")])
@pytest.mark.parametrize("peak", [False, True])
def test_podinfo_is_rendered_from_its_overlays(path, peak):
    result = moorage.plan(LOAD / path, pool="example", peak=peak)
    expected = EXPECTED[path]["peak"] if peak else EXPECTED[path]

    pods = (found for found in result.objects() if found["kind"] == "Pod")
    total = sum(map(requests_of, pods), Counter())
    assert (result.fits, len(result.placed)) == (True, expected["pods"])
    assert total == parse_resources({key: expected[key] for key in ("cpu", "memory")}, "")


def test_overlays_are_planned_one_at_a_time():
    with pytest.raises(InputError, match=r"overlays/prod and .*overlays/staging"):
        moorage.plan(INPUTS / "overlays")
    assert len(moorage.plan(INPUTS / "overlays/overlays/prod").pending) == 40
    assert len(moorage.plan(INPUTS / "overlays-changed/overlays/prod").pending) == 400


@pytest.mark.parametrize(
    ("path", "pods", "verdict", "note"),
    [
        ("helm-release.yaml", 0, "notCounted", "downloaded"),
        ("old-dump.yaml", 1, "fits", "as of 2026-11-01T00:05:00Z"),
        ("cluster-info-dump.json", 2, "fits", "logs"),
        ("support-bundle/discovery", 1, "fits", "resources.json"),
        ("support-bundle/redacted", 1, "fits", "gadgets.example.com"),
        ("truncated-list", 1, "notCounted", "753 pods"),
    ],
)
def test_dumps_are_read_as_people_have_them(path, pods, verdict, note):
    result = moorage.plan(INPUTS / path)

    assert len(result.placed) == pods
    assert result.verdict == verdict
    assert any(note in text for text in result.notes)
    again = moorage.plan(result.objects())
    assert (again.objects(), again.verdict) == (result.objects(), verdict)


@pytest.mark.parametrize(
    ("name", "placed", "pending", "reason"),
    [
        ("k135-gt-toleration", {"running": "a", "strict": "a"}, 1, "untolerated taint"),
        ("k136-declared-features-and-gang", {"restarts": "new"}, 4, "gang"),
        ("k136-dra-extended", {"p": "a"}, 0, ""),
        (
            "k136-pod-level-resize",
            {"shrinking": "a", "infeasible": "b", "new-b": "b"},
            1,
            "Insufficient cpu",
        ),
    ],
)
def test_newer_fields_are_honoured_or_hold_their_pods(name, placed, pending, reason):
    objects = moorage.plan(INPUTS / "upstream" / f"{name}.yaml").objects()

    pods = [found for found in objects if found["kind"] == "Pod"]
    nodes = {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}
    waiting = [pod["status"]["conditions"] for pod in pods if not pod["spec"].get("nodeName")]
    assert {pod: node for pod, node in nodes.items() if node} == placed
    assert [reason in conditions[0]["message"] for conditions in waiting] == [True] * pending


def command(*arguments):
    words = [sys.executable, "-m", "moorage", *arguments, "--require-fit"]
    return subprocess.run(words, cwd=INPUTS, capture_output=True, encoding="utf-8", check=False)


def test_operators_wait_and_releases_are_not_counted():
    done = command("plan", "operators.yaml", "--nodes", "m5.large")

    assert done.returncode == 1
    assert done.stdout.splitlines()[0] == (
        "✗ 62 of 64 pods stay pending on 1 node. Some load is not counted: "
        "Application/argocd/search and HelmRelease/default/cache."
    )


def test_a_pull_request_shows_its_gpus_and_replicas():
    sides = "diff-ray/before.yaml", "diff-ray/after.yaml"

    comment = command("diff", *sides, "--pool", "example", "-o", "markdown").stdout

    assert "nvidia.com/gpu 16 → 512" in comment
    assert "| `Deployment/default/web` | 2 → 64 |" in comment


def test_overlays_are_compared_one_at_a_time():
    assert command("diff", "overlays", "overlays-changed").returncode == 2
    done = command("diff", "overlays/overlays/prod", "overlays-changed/overlays/prod")
    assert "40 → 400" in done.stdout


def test_a_daemon_that_is_sized_by_a_limit_range_shares_one_node_with_the_pod():
    result = moorage.plan(INPUTS / "daemon-loop.yaml", pool="example")

    assert result.fits
    assert Counter(found["kind"] for found in result.objects())["Node"] == 1


def test_a_node_drifts_when_its_pools_template_loses_a_label():
    folder = INPUTS / "drift-on-removed-label"
    result = moorage.plan(folder / "cluster.yaml", folder / "change.yaml")

    nodes = [found["metadata"]["name"] for found in result.objects() if found["kind"] == "Node"]
    assert result.fits
    assert len(nodes) == 1
    assert nodes != ["n1"]


ALL_THAT_FIT = {"east": 6, "west": 5}


def bindings_under_karmada(path, *changes):
    """Plan an input on members of 60 and 55 CPUs, and return its bindings by name."""
    every_kind = {"apiEnablements": EVERY_API}
    members = member("east", 60, status=every_kind), member("west", 55, status=every_kind)
    result = moorage.plan(list(members), INPUTS / "karmada" / path)
    for change in changes:
        result = moorage.plan(result.objects(), [change])
    found = (item for item in result.objects() if item["kind"].endswith("ResourceBinding"))
    return {binding["metadata"]["name"]: binding for binding in found}


def tainted(name, effect):
    metadata, taints = {"name": name}, [{"key": "closed", "effect": effect}]
    kind = {"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster"}
    return kind | {"metadata": metadata, "spec": {"taints": taints}}


def scaled(name, replicas):
    kind = {"apiVersion": "apps/v1", "kind": "Deployment"}
    return kind | {"metadata": {"name": name}, "spec": {"replicas": replicas}}


@pytest.mark.parametrize(
    ("path", "changes", "binding", "reason", "clusters"),
    [
        ("2-job-in-parts.yaml", [], "parts-job", "Success", {"east": 5, "west": 5}),
        (
            "3-quota.yaml",
            [scaled("m-quota", 8)],
            "m-quota-deployment",
            "QuotaExceeded",
            {"east": 1, "west": 1},
        ),
        (
            "3-quota.yaml",
            [scaled("m-new", 6)],
            "m-new-deployment",
            "QuotaExceeded",
            {"east": 3, "west": 2},
        ),
        ("5-scheduler-name.yaml", [], "handover-deployment", "Success", {"east": 2, "west": 2}),
        ("6-anti-affinity.yaml", [], "m-a-deployment", "Success", {"east": 1}),
        ("6-anti-affinity.yaml", [], "m-b-deployment", "Success", {"west": 1}),
        ("7-components.yaml", [], "m-train-50-job", "SchedulerError", {}),
        ("8-hpa-syncer.yaml", [], "scaled-deployment", "PartiallyScheduled", ALL_THAT_FIT),
        ("9-cluster-wide.yaml", [], "wide-deployment", "PartiallyScheduled", ALL_THAT_FIT),
        ("9-cluster-wide.yaml", [], "reader-clusterrole", "Success", {"east": 0, "west": 0}),
    ],
)
def test_karmadas_inputs_are_assigned(path, changes, binding, reason, clusters):
    found = bindings_under_karmada(path, *changes)[binding]

    targets = found["spec"].get("clusters", ())
    assert {target["name"]: target.get("replicas", 0) for target in targets} == clusters
    assert found["status"]["conditions"][0]["reason"] == reason


def test_a_job_is_not_delivered_in_parts():
    objects = moorage.plan([member("east", 60)], INPUTS / "karmada/2-job-in-parts.yaml").objects()

    (binding,) = (item for item in objects if item["kind"] == "ResourceBinding")
    assert "clusters" not in binding["spec"]


def test_a_singleton_is_purged_directly():
    changes = tainted("west", "NoSchedule"), tainted("east", "NoExecute")

    binding = bindings_under_karmada("4-purge-directly.yaml", *changes)["m-1-deployment"]

    assert [task["purgeMode"] for task in binding["spec"]["gracefulEvictionTasks"]] == ["Directly"]
