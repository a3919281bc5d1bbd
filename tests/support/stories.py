"""A simulated cluster that tests talk to in a user's words.

A subject is `Kind/name` or `Kind/namespace/name`. A bare name is that of a pod.
"""

from collections import Counter

from moorage.api.core.node import Node
from moorage.api.core.pod import EXTENDED_RESOURCES, Pod
from moorage.api.meta.times import parse_duration, parse_time
from moorage.engine import Settings
from moorage.simulation import Cluster, Simulation, add_documents, find_subject, load
from tests.support.builders import documents

START = parse_time("2026-01-01T00:00:00Z", "")


class Story:
    def __init__(self, **settings):
        self.settings = Settings(**settings)
        self.state = Cluster(START)
        self.restart()

    def restart(self):
        """Carry on with a new engine, which knows only what the objects say."""
        self.simulation = Simulation(self.state, self.settings)

    def add(self, *objects):
        """Create objects, or apply them on top of those of the same name."""
        add_documents(self.state, documents(*objects))

    def patch(self, subject, **patch):
        self.state.patch(self._find(subject), patch)

    def finish(self, pod, phase="Succeeded"):
        self.patch(pod, status={"phase": phase})

    def delete(self, *subjects):
        for subject in subjects:
            self.state.delete(self._find(subject))

    def wait(self, duration):
        """Move the clock by seconds, or by a duration like `2h`."""
        is_text = isinstance(duration, str)
        self.state.now += parse_duration(duration, "") if is_text else duration

    def settle(self):
        """Run until nothing changes, then check that a fresh plan of the result agrees."""
        self.simulation.settle()
        result = list(self.state.documents())
        again = load(documents(*result), now=self.state.now)
        Simulation(again, self.settings).settle()
        assert list(again.documents()) == result, "planning the result again changed it"
        self._check_no_overcommit()

    def get(self, subject):
        """Return an object as JSON."""
        return self._find(subject).document()

    def all(self, kind):
        return [document for document in self.state.documents() if document["kind"] == kind]

    def names(self, kind="Pod"):
        return [document["metadata"]["name"] for document in self.all(kind)]

    def pods(self, **labels):
        """Return the typed records of the pods that have these labels."""
        pods = self.state.objects(Pod)
        return [pod for pod in pods if labels.items() <= pod.shape.labels.items()]

    def pending(self, **labels):
        return [pod.name for pod in self.pods(**labels) if not (pod.node or pod.finished)]

    def placement(self, **labels):
        """Count the unfinished pods with these labels on each node."""
        return Counter(pod.node for pod in self.pods(**labels) if pod.node and not pod.finished)

    def node_of(self, subject):
        """Return the node of a pod or of an Available reservation, or None."""
        return self._find(subject).record.node or None

    def why_pending(self, pod):
        record = self._find(pod).pod
        assert not record.node, f"{pod} is not pending: it is on {record.node}"
        return record.condition.message

    def reservation_of(self, pod):
        """Return the name of the reservation that a pod is allocated to, or None."""
        allocation = self._find(pod).pod.allocation
        return allocation.name if allocation else None

    def removed(self, cause=None):
        """Return the names of the pods that are gone, as in `removed("preempted")`."""
        return [
            removal.stored.record.name
            for removal in self.state.removed
            if isinstance(removal.stored.record, Pod) and cause in (None, removal.cause)
        ]

    def notes(self):
        return "\n".join(note.text for note in self.state.notes)

    def _find(self, subject):
        return find_subject(self.state, subject if "/" in subject else f"Pod/{subject}")

    def _check_no_overcommit(self):
        """Check that the pods which the plan bound fit. Those that a test binds need not."""
        used = Counter()
        for pod in self.pods():
            if pod.uid in self.state.bound and not pod.finished:
                requests = {**pod.shape.needs.requests, "pods": 1}
                if pod.claim_name(EXTENDED_RESOURCES):  # A claim gives it these, not the node.
                    status = self.state.document(pod)["status"]["extendedResourceClaimStatus"]
                    for mapping in status["requestMappings"]:
                        requests.pop(mapping["resourceName"], None)
                used.update({(pod.node, name): amount for name, amount in requests.items()})
        for (name, resource), amount in used.items():
            node = self.state.get(Node, ("", name))
            assert amount <= node.allocatable.get(resource, 0), f"{name} has too little {resource}"
