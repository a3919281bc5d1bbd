"""Run `moorage run` on a live cluster, give it work, and look at what it did."""

import json
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from tests.support.live import NAMESPACE, eventually

NODES = "/api/v1/nodes"
PODS = "/api/v1/namespaces/default/pods"
RESERVATIONS = "/apis/scheduling.koordinator.sh/v1alpha1/reservations"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
_COLLECTIONS = {"Node": NODES, "Pod": PODS, "Reservation": RESERVATIONS}


def node(name, cpu=4):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": {"cpu": str(cpu), "memory": "64Gi", "pods": "110"}},
    }


def pod(name, cpu=1, app="any", **spec):
    container = {"name": "main", "image": "main", "resources": {"requests": {"cpu": str(cpu)}}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": app}},
        "spec": {"schedulerName": "moorage", "containers": [container], **spec},
    }


def reservation(name, cpu=1, app="web", **spec):
    owners = [{"labelSelector": {"matchLabels": {"app": app}}}]
    return {
        "apiVersion": "scheduling.koordinator.sh/v1alpha1",
        "kind": "Reservation",
        "metadata": {"name": name},
        "spec": {"template": {"spec": pod(name, cpu)["spec"]}, "owners": owners, **spec},
    }


def add(cluster, *objects):
    """Create nodes, pods and reservations, faster than kubectl would."""
    with ThreadPoolExecutor(8) as pool:
        return list(
            pool.map(lambda obj: cluster.request("POST", _COLLECTIONS[obj["kind"]], obj), objects)
        )


def remove_pod(cluster, name):
    cluster.request("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})


def read_pod(cluster, name):
    return cluster.request("GET", f"{PODS}/{name}")


def node_of(cluster, name):
    return read_pod(cluster, name)["spec"].get("nodeName")


def condition(item, name="PodScheduled"):
    conditions = item.get("status", {}).get("conditions", [])
    return next((entry for entry in conditions if entry["type"] == name), {})


def why_pending(cluster, name):
    return condition(read_pod(cluster, name)).get("message", "")


def events_about(cluster, name):
    events = cluster.request("GET", "/apis/events.k8s.io/v1/events")["items"]
    return [event for event in events if event["regarding"]["name"] == name]


def pods_per_node(cluster):
    bound = cluster.request("GET", f"{PODS}?fieldSelector=spec.nodeName!%3D")["items"]
    return Counter(pod["spec"]["nodeName"] for pod in bound)


def fetch(scheduler, path):
    """Return the status and text of a scheduler's endpoint. The status is 0 until it listens."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(scheduler.url + path, timeout=30) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        scheduler.check()
        return 0, ""


def ready(scheduler):
    eventually(lambda: fetch(scheduler, "/readyz")[0] == 200)
    return scheduler


def metric(scheduler, name, **labels):
    families = text_string_to_metric_families(fetch(scheduler, "/metrics")[1])
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def logged(scheduler, message):
    """Return the scheduler's log records with this message. Every whole line must be JSON."""
    records = map(json.loads, scheduler.log().split("\n")[:-1])
    return [record for record in records if record["message"] == message]
