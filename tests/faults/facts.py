"""What the stored JSON says, read without the ledger and without the product's parsers."""

import json
import math
from collections import Counter
from datetime import datetime

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from moorage.api.moorage.reservation_set import ReservationSet

RESOURCES = ("cpu", "memory")
SET_LABEL = "moorage.dev/reservation-set"
_KOORDINATOR = "scheduling.koordinator.sh"


def amounts(quantities):
    """Scenarios use whole CPUs and whole Gi."""
    return Counter({name: int(text.removesuffix("Gi")) for name, text in quantities.items()})


class Facts:
    def __init__(self, document):
        self.metadata, self.spec = document["metadata"], document.get("spec", {})
        self.status = document.get("status", {})
        self.name, self.uid = self.metadata["name"], self.metadata["uid"]
        self.labels = self.metadata.get("labels", {})
        self.annotations = self.metadata.get("annotations", {})
        self.conditions = {
            condition["type"]: condition for condition in self.status.get("conditions", ())
        }

    def __repr__(self):
        return self.name


class NodeFacts(Facts):
    def __init__(self, document):
        super().__init__(document)
        self.size = amounts(self.status["allocatable"])


class _Tenant(Facts):
    """A pod, or the invisible pod of a reservation."""

    def _read_needs(self, spec):
        (container,) = spec["containers"]
        self.requests = amounts(container["resources"]["requests"])
        self.ports = {port["hostPort"] for port in container.get("ports", ())}
        self.node_selector = spec.get("nodeSelector", {})
        self.claims = [volume["name"] for volume in spec.get("volumes", ())]
        anti_affinity = spec.get("affinity", {}).get("podAntiAffinity", {})
        terms = anti_affinity.get("requiredDuringSchedulingIgnoredDuringExecution", ())
        self._avoided = [term["labelSelector"]["matchLabels"] for term in terms]

    def clashes_with(self, other):
        return bool(self.ports & other.ports) or self._avoids(other) or other._avoids(self)

    def _avoids(self, other):
        return any(labels.items() <= other.labels.items() for labels in self._avoided)


class PodFacts(_Tenant):
    def __init__(self, document):
        super().__init__(document)
        self._read_needs(self.spec)
        self.node = self.spec.get("nodeName")
        self.finished = self.status.get("phase") in ("Succeeded", "Failed")
        self.terminating = "deletionTimestamp" in self.metadata
        mark = self.annotations.get(f"{_KOORDINATOR}/reservation-allocated")
        self.mark = json.loads(mark)["uid"] if mark else None
        self.adopted = self.annotations.get("moorage.dev/adopted") == "true"
        self.scheduler = self.spec.get("schedulerName", "default-scheduler")
        self.priority = self.spec.get("priority", 0)
        self.nominated_node = self.status.get("nominatedNodeName")
        self.placeholder_of = self.labels.get("moorage.dev/placeholder")
        self.insists = f"{_KOORDINATOR}/reservation-affinity" in self.annotations


class ReservationFacts(_Tenant):
    def __init__(self, document):
        super().__init__(document)
        template = self.spec["template"]["spec"]
        self._read_needs(template)
        self.pinned_node = template.get("nodeName")
        self.phase = self.status.get("phase", "Pending")
        self.node = self.status["nodeName"] if self.phase == "Available" else None
        self.once = self.spec["allocateOnce"]
        self.policy = self.spec.get("allocatePolicy")
        self.shut = self.spec.get("unschedulable", False)
        self.adopts = self.annotations.get("moorage.dev/bind-scheduled-pods") == "true"
        self.set_name = self.labels.get(SET_LABEL)
        self.is_exposed = "Protected" in self.conditions
        created = datetime.fromisoformat(self.metadata["creationTimestamp"]).timestamp()
        self.deadline = created + (int(self.spec["ttl"].removesuffix("s")) or math.inf)

    def is_for(self, pod):
        selectors = (owner["labelSelector"]["matchLabels"] for owner in self.spec["owners"])
        return any(labels.items() <= pod.labels.items() for labels in selectors)


class Snapshot:
    """A cluster at one moment. Facts are carried over from `earlier` where nothing changed."""

    def __init__(self, cluster, earlier=None):
        self.cluster, self.now = cluster, cluster.now
        self._known = earlier._known if earlier else {}
        self.nodes = {node.name: node for node in self._read(Node, NodeFacts)}
        pods = self._read(Pod, PodFacts)
        self.pods = {pod.uid: pod for pod in pods if not pod.placeholder_of}
        self.placeholders = {pod.uid: pod for pod in pods if pod.placeholder_of}
        self.reservations = {
            facts.uid: facts for facts in self._read(Reservation, ReservationFacts)
        }
        self.sets = self._read(ReservationSet, Facts)
        self.running = [pod for pod in self.pods.values() if pod.node and not pod.finished]
        self.available = [facts for facts in self.reservations.values() if facts.node]

    def pods_on(self, node):
        return [pod for pod in self.running if pod.node == node]

    def reservations_on(self, node):
        return [reservation for reservation in self.available if reservation.node == node]

    def reservation_of(self, pod):
        reservation = self.reservations.get(pod.mark)
        is_member = reservation and pod.node and reservation.node == pod.node and not pod.finished
        return reservation if is_member else None

    def members(self, reservation):
        return [p for p in self.running if p.mark == reservation.uid and p.node == reservation.node]

    def standing(self, reservation):
        """The reservation's placeholders that are nominated to its node."""
        own = (pod for pod in self.placeholders.values() if pod.placeholder_of == reservation.uid)
        return [pod for pod in own if pod.nominated_node == reservation.node]

    def used(self, reservation, resource):
        return sum(pod.requests[resource] for pod in self.members(reservation))

    def left(self, reservation, resource):
        return max(0, reservation.requests[resource] - self.used(reservation, resource))

    def free(self, node, resource):
        taken = sum(pod.requests[resource] for pod in self.pods_on(node))
        held = sum(self.left(reservation, resource) for reservation in self.reservations_on(node))
        return self.nodes[node].size[resource] - taken - held

    def _read(self, of, facts):
        known, found = self._known, []
        for stored in self.cluster.table(of).values():
            version = id(stored.record)  # The event log keeps every record alive.
            if version not in known:
                known[version] = facts(stored.document())
            found.append(known[version])
        return found


class Snapshots:
    """Takes snapshots of one cluster, and reuses the last one while nothing has changed."""

    def __init__(self, cluster, of=Snapshot):
        self._cluster, self._of = cluster, of
        self._latest, self._events = None, -1

    def take(self):
        cluster = self._cluster
        if self._events != len(cluster.events):
            self._latest, self._events = self._of(cluster, self._latest), len(cluster.events)
        self._latest.now = cluster.now
        return self._latest
