"""The questions, asked about gangs."""

import pytest

from tests.support.asking import explain, fit, plan
from tests.support.builders import ZONE, deployment, manifest, node, patched, pod, priority_class
from tests.support.fleets import inside, member, policy
from tests.support.gang_jobs import (
    GPU,
    gang_job,
    gpu_catalog,
    gpu_pool,
    kubernetes_group,
    plugins_training,
    training,
)

JOBS = {"apiVersion": "batch/v1", "kind": "Job"}


def gpu_nodes(**by_zone):
    numbered = ((zone, number) for zone, count in by_zone.items() for number in range(count))
    return [node(f"{zone}{n}", cpu=32, zone=zone, resources={GPU: "8"}) for zone, n in numbered]


def bare_gang(size):
    spec = gang_job("train", size)["spec"]["template"]["spec"]
    return kubernetes_group("train", size), *(pod(f"train-{n}", spec=spec) for n in range(size))


def steps(answer):
    return [fix["steps"] for fix in answer["fixes"]]


@pytest.mark.parametrize(
    ("subject", "gang"),
    [
        ("Job/train", training("train", 3)),
        ("Job/train", plugins_training("train", 3)),
        ("PodGroup/train", training("train", 3, minimum=2)),
        ("PodGroup/train", bare_gang(3)),
        ("Pod/train-0", bare_gang(3)),
    ],
)
def test_fit_counts_whole_gangs(subject, gang):
    answer = fit(subject, *gpu_nodes(a=11), *gang)

    assert (answer["replicas"], answer["gangSize"]) == (2, 3)
    assert answer["shares"][0]["onPresentNodes"] == 2
    assert "has room for 2" in answer["stop"]["refusals"][0]["gang"]


def test_the_copies_are_not_taken_for_more_pods_of_the_same_controller():
    template = gang_job("train", 1)["spec"]["template"]
    roles = {"Worker": {"replicas": 3, "template": template}}
    operated = manifest(
        "kubeflow.org/v1", "PyTorchJob", "train", spec={"pytorchReplicaSpecs": roles}
    )

    for workload in (operated, deployment("train", 3, spec=template["spec"])):
        objects = *gpu_nodes(a=10), kubernetes_group("train", 3), workload
        assert fit(f"{workload['kind']}/train", *objects)["replicas"] == 2


def test_fit_counts_each_gang_within_a_domain():
    gang = training("train", 3, within=ZONE)

    assert fit("Job/train", *gpu_nodes(a=5, b=5, c=5), *gang)["replicas"] == 2


def test_fit_counts_every_workload_of_the_gang():
    gang = gang_job("launcher", 1, group="train"), *training("train", 2, minimum=3)
    answer = fit("Job/launcher", *gpu_nodes(a=8), *gang)

    assert (answer["replicas"], answer["gangSize"]) == (1, 3)


@pytest.mark.parametrize(
    ("limit", "within", "gangs"), [(88, None, 2), (None, ZONE, None), (None, "rack", 0)]
)
def test_fit_counts_the_gangs_that_a_pool_would_launch_for(limit, within, gangs):
    objects = gpu_catalog(), gpu_pool(gpus=limit), *training("train", 3, within=within)

    assert fit("Job/train", *objects)["replicas"] == gangs


def test_no_gang_fits_past_a_resource_quota():
    quota = manifest("v1", "ResourceQuota", "team", spec={"hard": {"pods": "8"}})

    assert fit("Job/train", *gpu_nodes(a=12), quota, *training("train", 3))["replicas"] == 1


def test_fit_counts_whole_gangs_in_each_member_of_a_fleet():
    planned = member("a"), *inside("a", *gpu_nodes(x=5), kubernetes_group("train", 3))
    summarised = patched(
        member("b", 99), status={"resourceSummary": {"allocatable": {GPU: str(5 * 8)}}}
    )
    by_name = policy(selects=JOBS | {"name": "train"})
    answer = fit("Job/train", *planned, summarised, *training("train", 3), by_name)

    assert (answer["replicas"], answer["gangSize"]) == (1, 3)
    assert "none holds 3 replicas" in answer["stop"]["message"]


@pytest.mark.parametrize("subject", ["Job/train", "PodGroup/train"])
def test_explain_names_the_member_that_failed_and_the_nodes_that_are_missing(subject):
    answer = explain(subject, *gpu_nodes(a=2), *training("train", 4))

    (refusal,) = answer["refusals"]
    assert refusal["gang"] == "gang default/train needs 4 members at once, and has room for 2."
    assert refusal["member"].startswith("train-")
    assert refusal["rules"][0]["shortfall"]["free"] == "0"
    assert any(step.startswith("Add 2 nodes like a0") for (step,) in steps(answer))


def test_in_a_fleet_explain_tries_the_whole_gang_in_each_member():
    planned = member("a"), *inside("a", *gpu_nodes(x=2), kubernetes_group("train", 4))
    answer = explain("Job/train", *planned, *training("train", 4), policy(selects=JOBS))

    assert answer["refusals"][0]["gang"].endswith("needs 4 members at once, and has room for 2.")
    assert any(step.startswith("In Cluster/a, add 2 nodes") for (step,) in steps(answer))


def test_a_member_that_would_fit_is_told_of_the_one_that_does_not():
    launcher = gang_job("launcher", 1, group="train", gpus=0)
    answer = explain("Job/launcher", *gpu_nodes(a=1), launcher, *training("train", 2, minimum=3))

    (refusal,) = answer["refusals"]
    assert (refusal["member"][:6], refusal["requests"][GPU]) == ("train-", "8")
    assert [step[:10] for (step,) in steps(answer)] == ["Add 1 node"]


def test_a_bare_pod_is_explained_with_its_gang():
    answer = explain("Pod/train-0", *gpu_nodes(a=2), *bare_gang(3))

    assert (answer["pending"], answer["refusals"][0]["member"]) == (1, "train-2")
    assert any(step.startswith("Add 1 node") for (step,) in steps(answer))


def test_nodes_are_added_to_the_best_domain_or_the_domain_is_given_up():
    answer = explain("Job/train", *gpu_nodes(a=1, b=2), *training("train", 3, within=ZONE))

    assert steps(answer)[0] == [f"Let PodGroup/default/train span several values of {ZONE}."]
    assert steps(answer)[1][0].startswith("Add 1 node like b0")


def test_a_limit_is_raised_by_what_the_whole_gang_needs():
    answer = explain("Job/train", gpu_catalog(), gpu_pool(gpus=24), *training("train", 4))

    assert steps(answer)[0] == [f"Raise the limit of NodePool/gpu from {GPU} 24 to 32."]
    assert "would still lack 1 member" in answer["refusals"][0]["pools"][0]


def test_a_group_and_its_pods_get_a_higher_priority_together():
    busy = pod("low", on="a0", resources={GPU: "8"}, spec={"containers": None})
    busy["spec"]["containers"] = gang_job("low", 1)["spec"]["template"]["spec"]["containers"]
    objects = *gpu_nodes(a=2), busy, priority_class("high", 9), *training("train", 2)

    assert ["Give PodGroup/default/train and its pods PriorityClass/high, to preempt."] in steps(
        explain("Job/train", *objects)
    )


@pytest.mark.parametrize(
    ("gang", "step"),
    [
        (
            [gang_job("train", 2)],
            "Create PodGroup.scheduling.k8s.io/default/train, with a minimum of 2.",
        ),
        (
            plugins_training("train", 2, minimum=3),
            "Lower the minimum of PodGroup/default/train from 3 to 2.",
        ),
    ],
)
def test_a_gang_that_lacks_its_group_or_its_pods_is_told_no_more_than_that(gang, step):
    answer = explain("Job/train", *gpu_nodes(a=2), *gang)

    assert (answer["refusals"][0]["rules"], steps(answer)) == ([], [[step]])


@pytest.mark.parametrize("outage", ["lose", "drain"])
def test_a_replacement_keeps_to_the_domain_and_the_rest_are_said_to_be_short(outage):
    objects = *gpu_nodes(a=3, b=2), *training("train", 3, within=ZONE)
    result = plan(*objects, **{outage: ["Node/a0"]})

    assert not result.fits
    assert "Gang default/train is left with 2 of the 3 members" in str(result.notes)


@pytest.mark.parametrize("outage", ["lose", "drain"])
@pytest.mark.parametrize(("spare", "survives"), [(2, False), (3, True)])
def test_a_gang_that_loses_its_domain_returns_whole_or_not_at_all(outage, spare, survives):
    objects = *gpu_nodes(a=3, b=spare), *training("train", 3, within=ZONE)
    result = plan(*objects, **{outage: [f"{ZONE}=a"]})

    nodes = [item["spec"].get("nodeName") for item in result.objects() if item["kind"] == "Pod"]
    assert result.fits == survives
    assert sorted(filter(None, nodes)) == (["b0", "b1", "b2"] if survives else [])
