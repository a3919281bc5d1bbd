"""The summary that a dry run ends in."""

import json
import subprocess
import time

import pytest

from moorage.api.kinds import ObjectParser, all_kinds
from moorage.api.meta.times import format_time
from moorage.api.pool_policy import PoolPolicy
from moorage.engine import Settings
from moorage.kube.dry_run import DryRun
from moorage.report.dry_run import draw_dry_run
from moorage.report.screen import Screen
from moorage.simulation.json_values import to_raw
from tests.support.builders import deployment, manifest, node, patched, pod, reservation
from tests.support.clouds import CloudStory
from tests.support.cohorts import cohort_of, small_catalog, team_pod, team_pool
from tests.support.live import MOORAGE, eventually
from tests.support.replicas import PODS, logged

OURS = {"schedulerName": "moorage"}
REFUSAL = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "No."}
REFUSED = {"conditions": [REFUSAL]}


def summary_of(*objects, names=("moorage",), **settings):
    pools = PoolPolicy(batch_seconds=1, pause_seconds=10)
    settings = Settings(scheduler_names=frozenset(names), pools=pools, **settings)
    dry_run, parser = DryRun(settings, is_fleet=False), ObjectParser()
    kinds = {(kind.api_version, kind.name): kind for kind in all_kinds()}
    for number, item in enumerate(objects):
        stored = patched(item, metadata={"uid": f"uid-{number}", "resourceVersion": "1"})
        dry_run.observe([parser.parse(kinds[item["apiVersion"], item["kind"]], to_raw(stored))])
    return draw_dry_run(dry_run.summary([], time.time()), Screen())


def words(text):
    return " ".join(text.split())


def test_it_says_what_would_be_placed_evicted_and_refused():
    web = {"owner": "ReplicaSet/web-5d", "labels": {"pod-template-hash": "5d"}, "cpu": 1}
    text = summary_of(
        node("n1", cpu=4, disk="ssd"),
        node("n2", cpu=4),
        pod("batch", cpu=4, on="n1", priority=0),
        pod("web-1", **web, status=REFUSED),
        pod("web-2", **web),
        pod("urgent", cpu=4, priority=9, node_selector={"disk": "ssd"}),
        pod("huge", cpu=64),
        pod("theirs", cpu=1, spec={"schedulerName": "volcano"}),
        reservation("spare", cpu=1, owners={"app": "x"}),
        reservation("vast", cpu=64, owners={"app": "x"}),
        names=["default-scheduler"],
    )
    for expected in (
        "would place 3 of 4 pending pods and 1 of 2 pending reservations.",
        "Of those that it would place, 1 cannot be scheduled today. It would evict 1 pod.",
        "Deployment/default/web 2 1 on present nodes",
        "Pod/default/urgent 1 - after preemption",
        "Reservation/spare 1 - on present nodes",
        "Pod/default/batch 1 preempted by Pod/default/urgent",
        "Pod/default/huge (1) 0/2 nodes are available: 2 Insufficient cpu.",
        "Reservation/vast (1) 0/2 nodes are available: 2 Insufficient cpu.",
        "1 for volcano. To try Moorage on them, add --scheduler-name volcano",
    ):
        assert expected in words(text)


@pytest.mark.parametrize(("prepaid", "price"), [(False, "$0.38"), (True, "$0.19")])
def test_it_prices_what_would_be_launched_and_names_the_lender(prepaid, price):
    text = summary_of(
        small_catalog(),
        team_pool("committed", 4, family="m"),
        team_pool("general", 4, family="m"),
        cohort_of({"nodePool": "committed", "prepaid": prepaid}, "general"),
        *(team_pod(f"web-{n}", "general", owner="Job/web", spec=OURS) for n in range(3)),
        provisioner="full",
    )
    assert f"would place 2 of 3 pending pods. It would launch 2 nodes, at {price} an" in words(text)
    assert "Job/default/web 2 - on new nodes" in words(text)
    assert f"general m4 on-demand a 1 {'$0.00' if prepaid else '$0.19'} committed" in words(text)
    assert "NodePool/general is at its cpu limit" in text


def test_it_says_which_nodes_consolidation_would_drain_and_whom_that_evicts():
    story = CloudStory()
    story.add(small_catalog(), team_pool("general", 16, family="m", consolidate_after="Never"))
    story.add(team_pod("big", "general", cpu=2.5), deployment("web", cpu=1))
    story.settle()
    kept = [item for kind in ("InstanceCatalog", "Node", "NodeClaim") for item in story.all(kind)]
    (web,) = (item for item in story.all("Pod") if item["metadata"]["name"] != "big")
    pool = team_pool("general", 16, family="m", consolidate_after="0s")
    text = summary_of(*kept, web, pool, provisioner="full")
    assert "launch 1 node, at $0.10 an hour. It would drain 1 node, at $0.19 an" in words(text)
    assert "Deployment/default/web 1 its node is drained as Underutilized" in words(text)


def test_it_takes_no_credit_for_what_others_are_about_to_do():
    types = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m4"]}
    pool = team_pool("general", 4, family="m")
    claim = manifest(
        "karpenter.sh/v1",
        "NodeClaim",
        "theirs",
        labels={"karpenter.sh/nodepool": "general", "team": "general"},
        spec=pool["spec"]["template"]["spec"] | {"requirements": [types]},
    )
    text = summary_of(
        node("n1"),
        small_catalog(),
        pool,
        patched(claim, metadata={"creationTimestamp": format_time(time.time())}),
        team_pod("ours", "general", spec=OURS, status=REFUSED),
        pod("fits", cpu=1, status=REFUSED),
        pod("preempts", cpu=1, status=REFUSED | {"nominatedNodeName": "n1"}),
        provisioner="lead",
    )
    assert "would place 1 of 1 pending pod. It would evict no pod." in words(text)
    assert "Pod/default/ours 1 1 on nodes that are already launching" in words(text)
    assert "2 for default-scheduler." in text


def test_a_name_cannot_control_the_terminal():
    text = summary_of(node("n1"), pod("p", owner="Job/a\x1b[2J\nforged", spec=OURS))
    assert "Job/default/a\\x1b[2J\\nforged" in text


def test_it_decides_nothing_from_a_view_that_is_not_current():
    summary = DryRun(Settings(), is_fleet=False).summary(["Pod", "Node"], 0)
    assert "There is no summary: Pod and Node not read." in draw_dry_run(summary, Screen())


@pytest.mark.live
def test_once_ends_by_itself_with_only_the_summary_on_stdout(cluster):
    cluster.create(node("n1"), pod("web", cpu=1), pod("huge", cpu=9))
    cluster.request("PATCH", f"{PODS}/web/status", {"status": REFUSED})
    flags = ["--dry-run", "--once", "--scheduler-name=default-scheduler", "--listen=127.0.0.1:0"]
    command = [MOORAGE, "run", f"--kubeconfig={cluster.install('dryRun=true')}", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert "would place 1 of 2 pending pods." in done.stdout.splitlines()[0]
    assert "Pod/default/web 1 1 on present nodes" in words(done.stdout)
    assert "Logged during the run: 1 bind, 1 refuse." in done.stdout
    assert json.loads(done.stderr.splitlines()[-1])["message"] == "stopped"


@pytest.mark.live
def test_sigterm_sums_up_the_cluster_as_it_is_by_then(cluster):
    cluster.create(node("n1"), pod("taken", cpu=3, spec=OURS))
    dry = cluster.start_scheduler("--dry-run", "--log-format=json")
    eventually(lambda: logged(dry, "would write"))
    binding = {"metadata": {"name": "taken"}, "target": {"kind": "Node", "name": "n1"}}
    cluster.request("POST", f"{PODS}/taken/binding", binding)
    cluster.create(pod("late", cpu=1, spec=OURS))
    eventually(lambda: len(logged(dry, "would write")) == 2)
    dry.terminate()
    assert dry.wait(30) == 0
    (summary,) = logged(dry, "summary")
    assert summary["logged"] == {"bind": 2}
    assert [(row["subject"], row["decision"]) for row in summary["pods"]] == [
        ("Pod/default/late", "bind")
    ]
