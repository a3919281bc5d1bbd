"""Karmada's objects, and a simulated fleet that tests talk to in a user's words."""

from moorage.engine import Settings
from moorage.simulation import add_documents, find_subject
from moorage.simulation.karmada import FleetSimulation, load_fleet
from tests.support.builders import documents, manifest, patched
from tests.support.stories import START

DYNAMIC = {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}
AGGREGATED = {"replicaDivisionPreference": "Aggregated"}
DUPLICATED = {"replicaSchedulingType": "Duplicated"}
NOT_READY = {"conditions": [{"type": "Ready", "status": "False"}]}
DOWN = {"key": "down", "effect": "NoExecute"}


def static(**weights):
    entries = [{"targetCluster": {"clusterNames": [k]}, "weight": n} for k, n in weights.items()]
    return {"weightPreference": {"staticWeightList": entries}}


def member(name, cpu=0, *, labels=None, status=None, **spec):
    """Build a Ready cluster whose resource summary has `cpu` CPUs free."""
    apps = ["Deployment", "DaemonSet", "StatefulSet"]
    served = {"apps/v1": apps, "batch/v1": ["Job"], "v1": ["ConfigMap"]}
    served |= {"batch.volcano.sh/v1alpha1": ["Job"], "scheduling.k8s.io/v1": ["PriorityClass"]}
    healthy = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "apiEnablements": [
            {"groupVersion": version, "resources": [{"kind": kind} for kind in kinds]}
            for version, kinds in served.items()
        ],
        "resourceSummary": {"allocatable": {"cpu": str(cpu), "pods": "1000"}},
    }
    status = patched(healthy, **(status or {}))
    version = "cluster.karmada.io/v1alpha1"
    return manifest(version, "Cluster", name, labels=labels, spec=spec, status=status)


def policy(name="all", scheduling=DYNAMIC, *, incremental=False, selects=None, spec=None, **rules):
    """Build a policy for all Deployments, or for `selects`. Other keywords are its placement."""
    selector = {"apiVersion": "apps/v1", "kind": "Deployment"} | (selects or {})
    own = {"resourceSelectors": [selector], "placement": {"replicaScheduling": scheduling, **rules}}
    return manifest(
        "policy.karmada.io/v1alpha1",
        "PropagationPolicy",
        name,
        annotations={"moorage.dev/incremental": "true"} if incremental else None,
        spec=own | (spec or {}),
    )


def federated_quota(name="team", **overall):
    limits = {resource: str(amount) for resource, amount in overall.items()}
    version = "policy.karmada.io/v1alpha1"
    return manifest(version, "FederatedResourceQuota", name, spec={"overall": limits})


def spread(**bounds):
    """Build spread constraints from the least and most groups, as in `spread(cluster=(1, 2))`."""
    return [
        {"spreadByField": field, "minGroups": least, "maxGroups": most}
        for field, (least, most) in bounds.items()
    ]


def groups(**clusters):
    return [{"affinityName": name, "clusterNames": names} for name, names in clusters.items()]


def inside(cluster, *objects):
    metadata = {"annotations": {"moorage.dev/cluster": cluster}}
    return [patched(body, metadata=metadata) for body in objects]


class FleetStory:
    """Simulates a fleet. Workloads go by name, and a member's objects by `MEMBER:Kind/name`."""

    def __init__(self, *objects):
        self.simulation = _load(objects, START)
        self.settle()

    def add(self, *objects, to=""):
        add_documents(self._cluster(to), documents(*objects))
        self.settle()

    def patch(self, subject, **patch):
        cluster, stored = self._find(subject)
        cluster.patch(stored, patch)
        self.settle()

    def delete(self, subject):
        cluster, stored = self._find(subject)
        cluster.delete(stored)
        self.settle()

    def scale(self, name, replicas):
        self.patch(f"Deployment/{name}", spec={"replicas": replicas})

    def wait(self, seconds):
        for name in ("", *self.simulation.members):
            self._cluster(name).now += seconds
        self.settle()

    def settle(self):
        """Run until nothing changes, then check that a fresh plan of the result agrees."""
        self.simulation.settle()
        result = list(self.simulation.documents())
        again = _load(result, self.simulation.cluster.now)
        again.settle()
        assert list(again.documents()) == result, "planning the result again changed it"

    def get(self, subject):
        return self._find(subject)[1].document()

    def binding(self, name, kind="deployment"):
        return self._find(f"ResourceBinding/{name}-{kind}")[1].record

    def assigned(self, name, kind="deployment"):
        return self.binding(name, kind).clusters

    def reason(self, name, kind="deployment"):
        return self.binding(name, kind).scheduled.reason

    def message(self, name, kind="deployment"):
        return self.binding(name, kind).scheduled.message

    def pods(self, cluster):
        """Return how many pods run in a member, and how many are pending there."""
        pods = [
            document for document in self._cluster(cluster).documents() if document["kind"] == "Pod"
        ]
        running = sum("nodeName" in pod["spec"] for pod in pods)
        return running, len(pods) - running

    def _cluster(self, name):
        return self.simulation.members[name] if name else self.simulation.cluster

    def _find(self, subject):
        name, _, rest = subject.rpartition(":")
        return self._cluster(name), find_subject(self._cluster(name), rest)


def _load(objects, now):
    return FleetSimulation(*load_fleet(documents(*objects), {}, now=now), Settings())
