"""What `moorage run` writes."""

import json

import pytest

from tests.support.live import eventually
from tests.support.replicas import (
    LEASES,
    NODES,
    PODS,
    RESERVATIONS,
    add,
    condition,
    events_about,
    fetch,
    logged,
    metric,
    node,
    node_of,
    pod,
    read_pod,
    ready,
    remove_pod,
    reservation,
    why_pending,
)

pytestmark = pytest.mark.live

ALLOCATED = "scheduling.koordinator.sh/reservation-allocated"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"
CRD = "reservations.scheduling.koordinator.sh"


def phase_of(cluster, name):
    return cluster.request("GET", f"{RESERVATIONS}/{name}").get("status", {}).get("phase")


def notes(cluster, name, reason):
    return [event["note"] for event in events_about(cluster, name) if event["reason"] == reason]


def test_it_binds_its_own_pods_counts_others_and_reports_on_itself(cluster):
    add(cluster, node("n1", cpu=3))
    add(cluster, pod("foreign", cpu=2, nodeName="n1", schedulerName="default-scheduler"))
    add(cluster, pod("not-ours", schedulerName="default-scheduler"))
    add(cluster, pod("fits", schedulerName="koord-scheduler"), pod("waits", cpu=2))
    names = "--scheduler-name=koord-scheduler", "--scheduler-name=moorage"
    scheduler = ready(cluster.start_scheduler(*names))

    eventually(lambda: events_about(cluster, "fits") and events_about(cluster, "waits"))
    assert notes(cluster, "fits", "Scheduled") == ["Successfully assigned default/fits to n1"]
    assert events_about(cluster, "fits")[0]["reportingController"] == "koord-scheduler"
    assert notes(cluster, "waits", "FailedScheduling") == [why_pending(cluster, "waits")]
    assert "1 Insufficient cpu" in why_pending(cluster, "waits")
    assert not condition(read_pod(cluster, "not-ours"))
    leases = cluster.request("GET", LEASES)["items"]
    assert [lease["metadata"]["name"] for lease in leases] == ["moorage-koord-scheduler"]
    assert fetch(scheduler, "/healthz") == (200, "ok\n")
    assert metric(scheduler, "moorage_writes_total", action="bind", result="done") == 1
    assert (
        metric(scheduler, "moorage_unschedulable_pods") == metric(scheduler, "moorage_nodes") == 1
    )

    cluster.request("PATCH", f"{PODS}/foreign/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: node_of(cluster, "waits") == "n1")


def test_preemption_nominates_a_node_and_waits_for_the_victim_to_go(cluster):
    high = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10}
    cluster.create(high | {"metadata": {"name": "high"}})
    add(cluster, node("n1", cpu=2), pod("victim", cpu=2, nodeName="n1"))
    (urgent,) = add(cluster, pod("urgent", cpu=2, priorityClassName="high"))
    cluster.start_scheduler()

    eventually(lambda: read_pod(cluster, "urgent")["status"].get("nominatedNodeName") == "n1")
    note = f"Preempted by pod {urgent['metadata']['uid']} on node n1"
    eventually(lambda: notes(cluster, "victim", "Preempted") == [note])
    victim = read_pod(cluster, "victim")
    assert victim["metadata"]["deletionGracePeriodSeconds"] == 30
    assert condition(victim, "DisruptionTarget")["reason"] == "PreemptionByScheduler"
    assert not node_of(cluster, "urgent")

    remove_pod(cluster, "victim")
    eventually(lambda: node_of(cluster, "urgent") == "n1")


def test_a_pod_is_bound_only_after_its_waiting_claims_are(cluster):
    def storage_class(name, provisioner):
        head = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass"}
        mode = {"volumeBindingMode": "WaitForFirstConsumer", "provisioner": provisioner}
        return head | mode | {"metadata": {"name": name}}

    def stored(kind, name, class_name, **spec):
        spec |= {"storageClassName": class_name, "accessModes": ["ReadWriteOnce"]}
        return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}

    def volume(name, class_name, **spec):
        spec |= {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}}
        return stored("PersistentVolume", name, class_name, **spec)

    def claim(name):
        return stored(
            "PersistentVolumeClaim", name, name, resources={"requests": {"storage": "1Gi"}}
        )

    def complete(name):
        annotations = {"pv.kubernetes.io/bind-completed": "yes"}
        patch = {"metadata": {"annotations": annotations}, "spec": {"volumeName": name}}
        cluster.request("PATCH", f"{CLAIMS}/{name}", patch)

    on_n2 = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["n2"]}
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_n2]}]}}
    cluster.create(
        storage_class("local", "kubernetes.io/no-provisioner"),
        storage_class("cloud", "disks.example.com"),
        volume("local", "local", nodeAffinity=affinity),
        claim("local"),
        claim("cloud"),
    )
    cluster.request("PATCH", f"{VOLUMES}/local/status", {"status": {"phase": "Available"}})
    volumes = [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in ("local", "cloud")]
    add(cluster, node("n1"), node("n2"), pod("db", volumes=volumes))
    cluster.start_scheduler()

    taken = eventually(lambda: cluster.request("GET", f"{VOLUMES}/local")["spec"].get("claimRef"))
    marks = eventually(lambda: cluster.get("pvc", "cloud")["metadata"].get("annotations"))
    assert taken["name"] == "local"
    assert marks == {"volume.kubernetes.io/selected-node": "n2"}
    assert not node_of(cluster, "db")

    cluster.create(volume("cloud", "cloud", claimRef={"namespace": "default", "name": "cloud"}))
    complete("local")
    complete("cloud")
    eventually(lambda: node_of(cluster, "db") == "n2")


def test_a_malformed_reservation_is_reported_once_and_keeps_its_room(cluster):
    add(cluster, node("n1", cpu=3), reservation("held", cpu=2))
    scheduler = cluster.start_scheduler()
    eventually(lambda: notes(cluster, "held", "Scheduled"))

    for touch in ("1", "2"):
        patch = {"metadata": {"labels": {"touch": touch}}, "spec": {"expires": None, "ttl": "3d"}}
        cluster.request("PATCH", f"{RESERVATIONS}/held", patch)
    (note,) = eventually(lambda: notes(cluster, "held", "Malformed"))
    add(cluster, pod("too-big", cpu=2), pod("fits"))

    eventually(lambda: node_of(cluster, "fits") and why_pending(cluster, "too-big"))
    assert note.startswith('spec.ttl: "3d" is not a duration')
    assert [record["object"] for record in logged(scheduler, "malformed object")] == [
        "Reservation/held"
    ]
    assert phase_of(cluster, "held") == "Available"

    cluster.request("PATCH", f"{RESERVATIONS}/held", {"spec": {"ttl": "72h"}})
    add(cluster, pod("owner", cpu=2, app="web"))
    eventually(lambda: node_of(cluster, "owner") == "n1")


def test_a_malformed_pod_is_told_why_it_waits_and_stops_no_other(cluster):
    greedy = pod("greedy")
    greedy["spec"]["containers"][0]["resources"]["requests"]["memory"] = "2Ei"
    add(cluster, node("n1"), greedy, pod("plain"))
    cluster.start_scheduler()

    eventually(lambda: node_of(cluster, "plain"))
    assert "more memory than the limit" in eventually(lambda: why_pending(cluster, "greedy"))


def test_a_dry_run_logs_each_decision_once_and_writes_nothing(cluster):
    def versions():
        lists = (cluster.request("GET", path) for path in (PODS, NODES, RESERVATIONS, LEASES))
        return [item["metadata"]["resourceVersion"] for one in lists for item in one["items"]]

    def would_write():
        return sorted((record["action"], record["object"]) for record in logged(dry, "would write"))

    add(cluster, node("n1"), pod("fits"), pod("waits", cpu=9), reservation("r"))
    add(cluster, reservation("malformed", ttl="3d"))
    dry = cluster.start_scheduler("--dry-run", "--log-format=json")
    eventually(lambda: len(would_write()) == 3)
    cluster.request("PATCH", f"{PODS}/fits", {"metadata": {"annotations": {"touched": "yes"}}})
    add(cluster, pod("later"))
    before = versions()

    eventually(lambda: len(would_write()) >= 4)
    dry.terminate()
    assert dry.wait(30) == 0
    assert would_write() == [
        ("bind", "Pod/default/fits"),
        ("bind", "Pod/default/later"),
        ("patch", "Reservation/r"),
        ("refuse", "Pod/default/waits"),
    ]
    assert versions() == before
    assert not node_of(cluster, "fits")
    assert not why_pending(cluster, "waits")
    assert not phase_of(cluster, "r")
    assert not cluster.request("GET", LEASES)["items"]
    assert not cluster.request("GET", "/apis/events.k8s.io/v1/namespaces/default/events")["items"]


def test_reservations_work_once_their_api_appears(cluster):
    definition = cluster.get("crd", CRD)
    cluster.kubectl("delete", "crd", CRD)
    try:
        add(cluster, node("n1"), pod("early"))
        ready(cluster.start_scheduler())
        eventually(lambda: node_of(cluster, "early"))
    finally:
        cluster.create(definition | {"metadata": {"name": CRD}})
        cluster.kubectl("wait", "--for=condition=Established", "crd", CRD)

    add(cluster, reservation("web"))
    eventually(lambda: phase_of(cluster, "web") == "Available")
    add(cluster, pod("owner", app="web"))

    eventually(lambda: node_of(cluster, "owner"))
    marks = read_pod(cluster, "owner")["metadata"]["annotations"]
    assert json.loads(marks[ALLOCATED])["name"] == "web"
