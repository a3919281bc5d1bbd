"""Device claims on a real API server with its controllers, under the chart's permissions."""

import json
import signal
import ssl
import subprocess
from collections import Counter
from contextlib import closing
from http.client import HTTPSConnection

import pytest

import moorage
from moorage.sandbox.devices import FEATURE_GATES
from moorage.sandbox.stand_ins import stand_ins
from tests.support.builders import deployment
from tests.support.devices import (
    ATTRIBUTES,
    DRIVER,
    claim_template,
    device,
    device_class,
    devices_of,
    request,
    resource_claim,
    resource_slice,
    using,
)
from tests.support.live import MOORAGE, LiveCluster, eventually
from tests.support.replicas import (
    condition,
    logged,
    node,
    node_of,
    pod,
    pods_per_node,
    read_pod,
    ready,
    remove_pod,
    why_pending,
)

pytestmark = pytest.mark.live

CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
GPU = "example.com/gpu"
OWN = using(template="gpu")


@pytest.fixture(scope="module")
def with_controllers():
    with LiveCluster(controllers=True, apiserver_args=[FEATURE_GATES]) as whole:  # noqa: SIM117
        with stand_ins(whole.client):
            yield whole


@pytest.fixture
def cluster(with_controllers):
    yield with_controllers
    with_controllers.wipe()


def claims(cluster):
    return cluster.request("GET", CLAIMS)["items"]


def allocated(cluster):
    return Counter(name for claim in claims(cluster) for name in devices_of(claim))


def test_claims_from_templates_are_allocated_bound_and_released(cluster):
    config = [{"opaque": {"driver": DRIVER, "parameters": {"sharing": "TimeSlicing"}}}]
    wanted = claim_template("gpu", request(f"{ATTRIBUTES}.model == 'a'"), config=config)
    devices = [device("gpu-0", model="b"), device("gpu-1", model="a")]
    cluster.create(node("n1"), resource_slice("n1", devices), device_class(), wanted)
    cluster.start_scheduler()
    cluster.create(pod("first", **OWN))
    assert eventually(lambda: node_of(cluster, "first")) == "n1"

    [claim] = claims(cluster)
    assert claim["metadata"]["finalizers"] == ["resource.kubernetes.io/delete-protection"]
    assert [entry["name"] for entry in claim["status"]["reservedFor"]] == ["first"]
    assert devices_of(claim) == ["n1/gpu-1"]
    assert claim["status"]["allocation"]["devices"]["config"] == [
        config[0] | {"source": "FromClaim"}
    ]
    cluster.create(pod("second", **OWN))
    eventually(lambda: "1 cannot allocate all claims" in why_pending(cluster, "second"))

    remove_pod(cluster, "first")
    assert eventually(lambda: node_of(cluster, "second")) == "n1"
    eventually(lambda: len(claims(cluster)) == 1)


def test_no_device_is_given_twice_across_kill_9(cluster):
    names = [f"n{index}" for index in range(20)]
    cluster.create(*(node(name, cpu=64) for name in names), device_class(), claim_template())
    cluster.create(*(resource_slice(name, 8) for name in names))
    cluster.create(deployment("ml", 180, spec=OWN | {"schedulerName": "moorage"}))
    eventually(lambda: len(claims(cluster)) == 180)

    interrupted = 0
    for _ in range(3):
        before = allocated(cluster).total()
        scheduler = cluster.start_scheduler("--no-leader-elect")
        while before < 160 and allocated(cluster).total() == before:
            scheduler.check()
        scheduler.send_signal(signal.SIGKILL)
        scheduler.stop()
        interrupted += allocated(cluster).total() > pods_per_node(cluster).total()
        assert set(allocated(cluster).values()) == {1}
    cluster.start_scheduler("--no-leader-elect")
    eventually(lambda: pods_per_node(cluster).total() == 160)

    assert interrupted, "no kill came between an allocation and its binding"
    assert (allocated(cluster).total(), len(allocated(cluster))) == (160, 160)
    pools = {c["metadata"]["ownerReferences"][0]["uid"]: devices_of(c) for c in claims(cluster)}
    for item in cluster.get("pods"):
        on = [name.split("/")[0] for name in pools[item["metadata"]["uid"]]]
        assert on == list(filter(None, [item["spec"].get("nodeName")]))


def test_a_claim_whose_parameters_were_stored_with_spaces_gets_its_finalizer(cluster):
    config = [{"opaque": {"driver": DRIVER, "parameters": {"z": "<1>", "a": [1, 2]}}}]
    body = json.dumps(resource_claim("spaced", config=config), indent=1)
    tls = ssl.create_default_context(cafile=cluster.certificate)
    with closing(HTTPSConnection(cluster.url.removeprefix("https://"), context=tls)) as server:
        headers = {"Authorization": f"Bearer {cluster.token}", "Content-Type": "application/json"}
        server.request("POST", CLAIMS, body, headers)
        assert server.getresponse().status == 201
    with pytest.raises(Exception, match="immutable"):
        cluster.request("PATCH", f"{CLAIMS}/spaced", {"metadata": {"finalizers": ["a.io/b"]}})
    cluster.create(node("n1"), resource_slice("n1"), device_class(), pod("ml", **using("spaced")))

    cluster.start_scheduler()

    assert eventually(lambda: node_of(cluster, "ml")) == "n1"
    remove_pod(cluster, "ml")
    eventually(lambda: not allocated(cluster))


def test_the_api_server_accepts_shares_tolerations_and_binding_conditions(cluster):
    fields = {"allowMultipleAllocations": True, "bindsToNode": True}
    fields |= {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
    link = device("link", capacity={"bandwidth": "100G"}, taints=["new"], fields=fields)
    wanted = request(
        capacity={"requests": {"bandwidth": "40G"}}, tolerations=[{"operator": "Exists"}]
    )
    cluster.create(node("n1"), resource_slice(None, [link], pool="net"), device_class())
    cluster.create(claim_template("gpu", wanted), *(pod(name, **OWN) for name in "abc"))

    cluster.start_scheduler()

    eventually(lambda: pods_per_node(cluster) == {"n1": 2})
    eventually(lambda: any("cannot allocate" in why_pending(cluster, name) for name in "abc"))
    served = [claim["status"] for claim in claims(cluster) if devices_of(claim)]
    results = [status["allocation"]["devices"]["results"][0] for status in served]
    assert [result["consumedCapacity"] for result in results] == [{"bandwidth": "40G"}] * 2
    assert all(status["devices"] for status in served)


def test_an_extended_resource_gets_a_claim_of_the_schedulers_making(cluster):
    first, second, with_plugin = pod("first"), pod("second"), node("plugin")
    for train in (first, second):
        train["spec"]["containers"][0]["resources"]["limits"] = {GPU: "2"}
    with_plugin["status"]["capacity"][GPU] = "2"
    cluster.create(
        node("n1"), resource_slice("n1", 3), device_class(extendedResourceName=GPU), first
    )
    cluster.start_scheduler()
    assert eventually(lambda: node_of(cluster, "first")) == "n1"

    [claim] = claims(cluster)
    status = read_pod(cluster, "first")["status"]["extendedResourceClaimStatus"]
    assert (status["resourceClaimName"], len(devices_of(claim))) == (claim["metadata"]["name"], 2)
    cluster.create(second, with_plugin)
    assert eventually(lambda: node_of(cluster, "second")) == "plugin"
    remove_pod(cluster, "first")
    eventually(lambda: not claims(cluster))


def test_a_selector_that_fails_is_a_scheduler_error(cluster):
    broken = resource_claim("typo", request(f"{ATTRIBUTES}.modle == 'a'"))
    cluster.create(node("n1"), resource_slice("n1", model="a"), device_class(), broken)
    cluster.create(pod("ml", **using("typo")))
    cluster.start_scheduler()

    refusal = eventually(lambda: condition(read_pod(cluster, "ml")))

    assert refusal["reason"] == "SchedulerError"
    assert refusal["message"].endswith("typo: selector #0: CEL runtime error: no such key: modle")


def test_a_dry_run_and_a_snapshot_agree_with_what_is_then_done(cluster, tmp_path):
    cluster.create(node("n1"), resource_slice("n1", 2), device_class(), claim_template())
    cluster.create(*(pod(name, **OWN) for name in "abc"))
    eventually(lambda: len(claims(cluster)) == 3)

    dry = ready(cluster.start_scheduler("--dry-run"))
    eventually(lambda: len(logged(dry, "would write")) >= 3)
    written = Counter(record["action"] for record in logged(dry, "would write"))
    assert (written, allocated(cluster)) == ({"patch": 2, "refuse": 1}, {})
    dry.stop()
    cluster.start_scheduler()
    eventually(lambda: pods_per_node(cluster) == {"n1": 2})

    snapshot = tmp_path / "cluster.json"
    command = [MOORAGE, "snapshot", f"--kubeconfig={cluster.kubeconfig}"]
    snapshot.write_bytes(subprocess.check_output(command))
    assert not moorage.plan(snapshot).fits
    assert moorage.plan([snapshot, node("n2"), resource_slice("n2")]).fits
