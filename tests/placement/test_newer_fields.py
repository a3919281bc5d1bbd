import pytest

import moorage
from moorage.api.core.node import Taint, Toleration
from moorage.api.kinds import REGISTRY
from tests.support.asking import explain
from tests.support.builders import (
    HOSTNAME,
    claim,
    daemon_set,
    deployment,
    manifest,
    node,
    pod,
    reservation,
    storage_class,
)
from tests.support.clouds import CloudStory, catalog, machine, pool
from tests.support.plain_rules import PREFERRED, REQUIRED

RESTART_ALL = "RestartAllContainersOnContainerExits"
RESTARTS = {
    "initContainers": [
        {"name": "watch", "restartPolicyRules": [{"action": "RestartAllContainers"}]}
    ]
}
DRIVER, GPU = "disks.example.com", "nvidia.com/gpu"
REQUIRED_DRIVER = manifest(
    "storage.k8s.io/v1", "CSIDriver", DRIVER, spec={"preventPodSchedulingIfMissing": True}
)
GPU_CLASS = manifest("resource.k8s.io/v1", "DeviceClass", "gpu", spec={"extendedResourceName": GPU})
NEAR = {"key": "a", "operator": "Near", "values": ["b"]}
SPREAD = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule"}


@pytest.fixture
def cloud():
    story = CloudStory()
    story.add(catalog(machine("small", 4, 1)), pool())
    return story


def node_term(**term):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


def apart_from(selector):
    term = {"topologyKey": HOSTNAME, "labelSelector": selector}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}


PREFERENCE = {"weight": 1, "preference": {"matchExpressions": [NEAR]}}
HELD = {
    'tolerations[0].operator: "Near"': {"tolerations": [{"key": "a", "operator": "Near"}]},
    'tolerations[0].effect: "NoRun"': {"tolerations": [{"operator": "Exists", "effect": "NoRun"}]},
    "tolerations[0].operator: must be Exists": {"tolerations": [{"expression": "true"}]},
    'Terms[0].matchExpressions[0].operator: "Near"': node_term(matchExpressions=[NEAR]),
    'matchFields[0].key: "a"': node_term(matchFields=[NEAR | {"operator": "In"}]),
    "preference.matchExpressions[0]": {"affinity": {"nodeAffinity": {PREFERRED: [PREFERENCE]}}},
    "labelSelector.matchExpressions[0]": apart_from({"matchExpressions": [NEAR]}),
    '"Evict" is not': {"topologySpreadConstraints": [SPREAD | {"whenUnsatisfiable": "Evict"}]},
    '"Prefer" is not': {"topologySpreadConstraints": [SPREAD | {"nodeTaintsPolicy": "Prefer"}]},
    'initContainers[0].restartPolicy: "always"': {"initContainers": [{"restartPolicy": "always"}]},
    'ports[0].protocol: "QUIC"': {"initContainers": [{"ports": [{"protocol": "QUIC"}]}]},
}


@pytest.mark.parametrize(
    ("operator", "bound", "value", "tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "950", "950", False),
        ("Lt", "1000", "950", True),
        ("Lt", "0", "-1", True),
        ("Lt", "950", "950", False),
        ("Gt", "900", "0950", False),
        ("Gt", "900", "+950", False),
        ("Gt", "900", str(2**63), False),
        ("Gt", "high", "950", False),
    ],
)
def test_a_taint_is_compared_as_a_number(operator, bound, value, tolerated):
    assert Toleration("sla", operator, bound).covers(Taint("sla", "NoSchedule", value)) is tolerated


@pytest.mark.parametrize(
    ("wanted", "held", "reason", "fits"),
    [(1, 4, "", False), (4, 1, "Deferred", False), (64, 1, "Infeasible", True), (1, 1, "", True)],
)
def test_a_pod_that_is_resized_as_a_whole_takes_the_most_it_may_hold(wanted, held, reason, fits):
    status = {
        "resources": {"requests": {"cpu": "1"}},
        "allocatedResources": {"cpu": str(held)},
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }
    spec = {"resources": {"requests": {"cpu": str(wanted)}}}
    objects = node("n1"), pod("resized", on="n1", spec=spec, status=status), pod("new", cpu=3)

    assert moorage.plan(objects).fits is fits
    assert moorage.plan(snapshot_of(objects)).fits is fits


def snapshot_of(objects):
    trim = {info.kind.name: info.snapshot_fields for info in REGISTRY}
    return [trim[item["kind"]](item) for item in objects]


@pytest.mark.parametrize(
    ("spec", "feature"),
    [
        (RESTARTS, RESTART_ALL),
        ({"hostNetwork": True, "hostUsers": False}, "UserNamespacesHostNetworkSupport"),
    ],
)
def test_a_pod_waits_for_a_node_that_declares_its_feature(cluster, spec, feature):
    cluster.add(*snapshot_of([node("old"), pod("a", spec=spec)]))
    cluster.settle()
    assert "1 node(s) didn't match Pod's required features" in cluster.why_pending("a")

    cluster.add(*snapshot_of([node("new", cpu=1, status={"declaredFeatures": [feature]})]))
    cluster.settle()
    assert cluster.node_of("a") == "new"


def test_a_pools_first_node_is_taken_to_declare_what_pods_need(cloud):
    cloud.add(deployment("web", 2, cpu=3, spec=RESTARTS))
    cloud.settle()

    assert (cloud.pending(), len(cloud.names("Node"))) == ([], 2)


def test_no_node_is_launched_for_a_feature_that_the_pools_nodes_lack(cloud):
    cloud.add(pod("first", cpu=1))
    cloud.settle()
    cloud.add(pod("a", cpu=1, spec=RESTARTS))
    cloud.settle()

    assert len(cloud.names("Node")) == 1
    assert "suits the pod (didn't match Pod's required features)" in cloud.why_pending("a")


def needing_the_driver(**more):
    data = storage_class("disks"), claim("data", of_class="disks")
    return REQUIRED_DRIVER, *data, pod("db", claims=["data"], **more)


def test_a_pod_waits_for_a_required_driver_to_register(cluster):
    cluster.add(*snapshot_of([node("n1"), pod("stateless"), *needing_the_driver()]))
    cluster.settle()
    assert cluster.pending() == ["db"]
    assert f"1 {DRIVER} CSI driver is not installed on the node" in cluster.why_pending("db")

    drivers = {"drivers": [{"name": DRIVER, "nodeID": "n1"}]}
    cluster.add(manifest("storage.k8s.io/v1", "CSINode", "n1", spec=drivers))
    cluster.settle()
    assert cluster.node_of("db") == "n1"


@pytest.mark.parametrize("capacity", [{"pool": "example"}, {"nodes": ["m5.large"]}])
def test_added_nodes_get_the_drivers_and_features_that_pods_need(capacity):
    result = moorage.plan(needing_the_driver(spec=RESTARTS), **capacity)

    assert result.fits
    assert sum(item["kind"] == "Node" for item in result.objects()) == 1
    assert any(f"taken to declare {RESTART_ALL}" in note for note in result.notes)


def test_a_resource_that_only_a_device_class_backs_gets_no_new_node():
    objects = snapshot_of([GPU_CLASS, pod("train", resources={GPU: 1})])

    held = moorage.plan(objects, pool="example")
    assert not any(item["kind"] == "Node" for item in held.objects())
    assert f"only DeviceClass/gpu backs {GPU}" in str(held.objects())
    assert moorage.plan([*objects, node("plugin", resources={GPU: "1"})]).fits


def test_a_pod_is_tried_again_when_the_device_class_goes(cluster):
    cluster.add(node("n1"), GPU_CLASS, pod("train", resources={GPU: 1}))
    cluster.settle()
    cluster.delete("DeviceClass/gpu")
    cluster.settle()

    assert f"Insufficient {GPU}" in cluster.why_pending("train")


@pytest.mark.parametrize("reason", HELD)
def test_what_is_not_honoured_holds_only_the_work_that_has_it(cluster, reason):
    spec = HELD[reason]
    held = reservation("held", cpu=1, owners={"app": "none"})
    held["spec"]["template"]["spec"] |= spec
    pods = pod("bound", cpu=3, on="n1", spec=spec), pod("small", cpu=1), pod("large", cpu=2)
    cluster.add(*snapshot_of([node("n1"), *pods, held, deployment("web", spec=spec, app="web")]))
    cluster.settle()

    (replica,) = cluster.pending(app="web")
    assert set(cluster.pending()) == {replica, "large"}
    assert reason in cluster.why_pending(replica)
    assert reason in cluster.get("Reservation/held")["status"]["conditions"][0]["message"]


def test_no_node_is_launched_for_a_held_pod(cloud):
    cloud.add(pod("a", spec={"tolerations": [NEAR]}))
    cloud.settle()

    assert cloud.names("Node") == []


def test_a_bound_pod_keeps_the_rules_that_are_understood():
    spec = apart_from({"matchLabels": {"app": "web"}}) | {"preemptionPolicy": "Sometimes"}
    result = moorage.plan([node("n1"), pod("bound", on="n1", spec=spec), pod("web", app="web")])

    assert not result.fits
    assert any('spec.preemptionPolicy: "Sometimes" is not known' in note for note in result.notes)


def test_a_daemon_with_an_unknown_node_rule_takes_room_on_every_node(cloud):
    agent = daemon_set("agent", cpu=2, spec=node_term(matchExpressions=[NEAR]))
    cloud.add(agent, deployment("web", 2, cpu=2))
    cloud.settle()

    assert (cloud.pending(), len(cloud.names("Node")), len(cloud.names())) == ([], 2, 4)


def test_any_other_unknown_field_holds_nothing():
    spec = {"future": {"a": 1}, "affinity": {"rackAffinity": {}}, "hostUsers": False}

    assert moorage.plan([node("n1"), pod("a", spec=spec)]).fits


def test_a_bound_pods_init_container_with_an_unknown_policy_takes_room_as_a_sidecar():
    init = {"name": "a", "restartPolicy": "Often", "resources": {"requests": {"cpu": "2"}}}
    bound = pod("bound", cpu=2, on="n1", spec={"initContainers": [init]})

    assert not moorage.plan([node("n1"), bound, pod("new", cpu=1)]).fits


@pytest.mark.parametrize("has_other_term", [False, True])
def test_a_volumes_term_with_an_unknown_operator_matches_no_node(has_other_term):
    known = {"key": HOSTNAME, "operator": "Exists"}
    terms = [{"matchExpressions": [rule]} for rule in [NEAR] + [known] * has_other_term]
    spec = {
        "capacity": {"storage": "100Gi"},
        "accessModes": ["ReadWriteOnce"],
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }
    data = claim("data")
    data["spec"]["volumeName"] = "disk"
    disk = manifest("v1", "PersistentVolume", "disk", spec=spec)
    result = moorage.plan([node("n1"), disk, data, pod("db", claims=["data"])])

    assert result.fits is has_other_term
    assert any("That term matches no node" in note for note in result.notes)


def test_a_runtime_class_gives_only_the_tolerations_that_are_understood():
    scheduling = {"tolerations": [NEAR, {"key": "vm", "operator": "Exists"}]}
    runtime = manifest("node.k8s.io/v1", "RuntimeClass", "vm") | {"scheduling": scheduling}
    tainted = node("n1", taints=[{"key": "vm", "effect": "NoSchedule"}])
    result = moorage.plan([tainted, runtime, pod("a", spec={"runtimeClassName": "vm"})])

    assert result.fits
    assert any('scheduling.tolerations[0].operator: "Near"' in note for note in result.notes)


def test_a_priority_class_with_an_unknown_policy_holds_only_its_pods(cluster):
    odd = manifest("scheduling.k8s.io/v1", "PriorityClass", "odd") | {"preemptionPolicy": "Rarely"}
    cluster.add(node("n1"), odd, pod("a", spec={"priorityClassName": "odd"}), pod("b"))
    cluster.settle()

    assert cluster.pending() == ["a"]
    assert 'preemptionPolicy: "Rarely" is not known' in cluster.why_pending("a")


def test_a_taint_with_an_unknown_effect_keeps_off_only_new_pods_that_do_not_tolerate_it(cluster):
    tainted = node("n1", taints=[{"key": "k", "effect": "NoEntry"}])
    tolerations = {
        "plain": [],
        "other-effect": [{"key": "k", "effect": "NoSchedule"}],
        "any-effect": [{"key": "k"}],
    }
    pods = [pod(name, spec={"tolerations": given}) for name, given in tolerations.items()]
    cluster.add(tainted, pod("bound", on="n1"), *pods)
    cluster.settle()

    assert set(cluster.pending()) == {"plain", "other-effect"}
    assert cluster.node_of("bound") == cluster.node_of("any-effect") == "n1"
    assert any('effect: "NoEntry" is not known' in note for note in moorage.plan([tainted]).notes)
    assert "Tolerate k:NoEntry." in str(explain("Pod/plain", tainted, pods[0]))
