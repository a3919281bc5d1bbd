"""The features that the real Karmada has only behind its gates and flags."""

import json

import pytest

from tests.upstream.karmada.lab import until
from tests.upstream.karmada.objects import (
    CLOSED,
    CLUSTERS,
    CPUS,
    DEPLOYMENTS,
    ONE_CLUSTER,
    deployment,
    plain,
    pod_template,
    policy,
)

pytestmark = [pytest.mark.live, pytest.mark.parametrize("lab", ["all gates"], indirect=True)]

POLICY_API = "policy.karmada.io/v1alpha1"


def test_a_singleton_that_is_purged_directly_never_runs_twice_and_keeps_its_state(lab):
    names = [f"single-{number}" for number in range(3)]
    rules = [{"aliasLabelName": "example.com/was-ready", "jsonPath": "{.readyReplicas}"}]
    failover = {"cluster": {"purgeMode": "Directly", "statePreservation": {"rules": rules}}}
    lab.taint("west", CLOSED)
    for name in names:
        app = deployment(name, 1, cpu=1)
        app["spec"]["minReadySeconds"] = 8
        lab.create(app, policy(name, app, failover=failover))
    for name in names:
        lab.expect(name, 1)
    lab.taint("west", None)
    lab.taint("east")
    most, states = dict.fromkeys(names, 0), {}

    def have_moved():
        running = {name: lab.running(name) for name in names}
        for name in names:
            most[name] = max(most[name], sum(running[name].values()))
            if copy := lab.copies(f"{DEPLOYMENTS}/{name}").get("west"):
                states.setdefault(name, copy["metadata"]["labels"].get("example.com/was-ready"))
        return all(running[name] == {"west": 1} for name in names)

    until(have_moved)
    assert (set(most.values()), set(states.values())) == ({1}, {"1"})


def test_what_a_quota_allows_is_delivered_and_the_rest_once_it_is_raised(lab):
    lab.create(plain("FederatedResourceQuota", "team", POLICY_API, spec={"overall": {"cpu": "70"}}))
    path = f"/apis/{POLICY_API}/namespaces/default/federatedresourcequotas/team"
    until(lambda: lab.get(path)["status"]["overall"])
    lab.deploy("old", 2)
    lab.expect("old", 2)
    lab.scale("old", 8)
    lab.expect("old", 7, "QuotaExceeded")
    lab.deploy("new", 3)
    lab.expect("new", 0, "QuotaExceeded")

    lab.patch(path, overall={"cpu": "200"})
    lab.expect("old", 8)
    lab.expect("new", 3)


def test_workloads_of_an_anti_affinity_group_are_kept_apart(lab):
    apart = {"antiAffinity": {"groupByLabelKey": "pair"}}
    placement = {"workloadAffinity": apart, "spreadConstraints": ONE_CLUSTER}
    apps = [deployment(name, 1, cpu=1, labels={"pair": "db"}) for name in ("one", "two")]
    lab.create(policy("pair", *apps, placement=placement), *apps)
    lab.expect("one", 1)
    lab.expect("two", 1)

    assert lab.assigned("one") != lab.assigned("two")


def test_a_workload_with_components_is_placed_only_if_all_of_them_fit(lab):
    """Karmada's built-in interpreter reads a Volcano Job as one component for each task."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "batch.volcano.sh",
        "scope": "Namespaced",
        "names": {"kind": "Job", "plural": "jobs"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    version = "apiextensions.k8s.io/v1"
    crd = plain("CustomResourceDefinition", "jobs.batch.volcano.sh", version, spec=spec)
    for cluster in (None, *CPUS):
        lab.create(crd, cluster=cluster)
    until(lambda: json.dumps(lab.get(CLUSTERS)).count('"batch.volcano.sh/v1alpha1"') > 1)
    lab.hub.start_controllers()  # Its detector looks for new kinds only every 30 s.

    for name, workers in (("small", 1), ("large", 50)):
        template = pod_template(name, 10)
        tasks = [
            {"name": task, "replicas": count, "minAvailable": count, "template": template}
            for task, count in (("master", 1), ("worker", workers))
        ]
        job = plain("Job", name, "batch.volcano.sh/v1alpha1", spec={"tasks": tasks})
        lab.create(job, policy(name, job, placement={"spreadConstraints": ONE_CLUSTER}))
    assert until(lambda: lab.reason("small", "job")) == "Success"
    assert until(lambda: lab.reason("large", "job")) == "SchedulerError"
    until(lambda: lab.copies("/apis/batch.volcano.sh/v1alpha1/namespaces/default/jobs/small"))


def test_a_workload_leaves_a_member_in_which_karmada_finds_it_unhealthy(lab):
    """West's node has no such label, and only Karmada's override asks for it."""
    app = deployment("unwell", 4)
    failover = {"application": {"decisionConditions": {"tolerationSeconds": 5}}}
    its_policy = policy("unwell", app, propagateDeps=True, failover=failover)
    change = {
        "path": "/spec/template/spec/nodeSelector",
        "operator": "add",
        "value": {"no": "such"},
    }
    rule = {"targetCluster": {"clusterNames": ["west"]}, "overriders": {"plaintext": [change]}}
    spec = {"resourceSelectors": its_policy["spec"]["resourceSelectors"], "overrideRules": [rule]}
    lab.create(plain("OverridePolicy", "unwell", POLICY_API, spec=spec), app, its_policy)

    until(lambda: lab.running("unwell") == {"east": 4})
