"""A hub and its members on real API servers, for tests and benchmarks."""

from contextlib import ExitStack, contextmanager

from moorage.api.moorage.crds import KARMADA, custom_resource_definitions
from moorage.sandbox.karmada import karmada
from moorage.sandbox.stand_ins import stand_ins
from tests.support.live import CHART, LiveCluster, eventually

BINDINGS = "/apis/work.karmada.io/v1alpha2/namespaces/default/resourcebindings"
CLUSTERS = "/apis/cluster.karmada.io/v1alpha1/clusters"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
POLICIES = "/apis/policy.karmada.io/v1alpha1/namespaces/default/propagationpolicies"


@contextmanager
def live_members(*names):
    """Run members with controllers and kubelets. Each one's `reader` is a read-only kubeconfig."""
    with ExitStack() as stack:
        members = {}
        for name in names:
            first = next(iter(members.values()), None)
            member = stack.enter_context(LiveCluster(controllers=True, etcd_of=first))
            stack.enter_context(stand_ins(member.client))
            member.kubectl("create", "-f", CHART / "files" / "member-rbac.yaml")
            token = member.service_account_token("kube-system", "moorage-fleet")
            member.reader = member.write_kubeconfig("reader", token)
            members[name] = member
        yield members


@contextmanager
def live_hub(members, crds=()):
    """Run a hub with the CRDs in the files `crds`, and our own for Karmada's other kinds."""
    with LiveCluster(crds=crds, etcd_of=next(iter(members.values()))) as hub:
        for crd in custom_resource_definitions([KARMADA]):
            hub.client.create_if_absent(
                "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd
            )
        hub.install("fleet.enabled=true")
        yield hub


class LiveFleet:
    """Runs Karmada's stand-ins in a `with` block, and empties the hub and members after it."""

    def __init__(self, hub, members):
        self.hub, self.members = hub, members
        self._stack = ExitStack()

    def __enter__(self):
        for name, member in self.members.items():
            self._stack.callback(member.wipe)
            member.scheduler = member.start_scheduler("--no-leader-elect")
            self.hub.create(_object("cluster.karmada.io/v1alpha1", "Cluster", name, {}))
        self._stack.callback(self.hub.wipe)
        clients = {name: member.client for name, member in self.members.items()}
        self._stack.enter_context(karmada(self.hub.client, clients))
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start_scheduler(self, *flags, watching=None):
        """Start `moorage run --fleet` with only the chart's permissions on hub and members."""
        everyone = {name: member.reader for name, member in self.members.items()}
        readers = everyone if watching is None else watching
        watched = (f"--member={name}={kubeconfig}" for name, kubeconfig in readers.items())
        kubeconfig = self.hub.install("fleet.enabled=true")
        return self.hub.start_scheduler("--fleet", *watched, *flags, kubeconfig=kubeconfig)

    def add_node(self, member, name, cpu):
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        status = {"capacity": {"cpu": cpu, "memory": "64Gi", "pods": "250"}}
        self.members[member].request(
            "POST", "/api/v1/nodes", {"metadata": metadata, "status": status}
        )

    def deploy(self, name, replicas, *, scheduler="moorage", cpu="1", marks=None, **pod_spec):
        """Create a Deployment, with an incremental policy that divides it by free capacity.

        `marks` are its pods' annotations.
        """
        container = {"name": "main", "image": name, "resources": {"requests": {"cpu": cpu}}}
        template = {
            "metadata": {"labels": {"app": name}, "annotations": marks},
            "spec": {"schedulerName": "moorage", "containers": [container], **pod_spec},
        }
        spec = {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template,
        }
        self.hub.request("POST", DEPLOYMENTS, _object("apps/v1", "Deployment", name, spec))
        division = {
            "replicaSchedulingType": "Divided",
            "replicaDivisionPreference": "Weighted",
            "weightPreference": {"dynamicWeight": "AvailableReplicas"},
        }
        spec = {
            "schedulerName": scheduler,
            "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}],
            "placement": {"replicaScheduling": division},
        }
        policy = _object("policy.karmada.io/v1alpha1", "PropagationPolicy", name, spec)
        policy["metadata"]["annotations"] = {"moorage.dev/incremental": "true"}
        self.hub.request("POST", POLICIES, policy)
        eventually(lambda: self.hub.client.find(f"{BINDINGS}/{name}-deployment"))

    def scale(self, name, replicas):
        self.hub.request("PATCH", f"{DEPLOYMENTS}/{name}", {"spec": {"replicas": replicas}})

    def binding(self, name):
        return self.hub.request("GET", f"{BINDINGS}/{name}-deployment")

    def assigned(self, name):
        return {
            cluster["name"]: cluster["replicas"]
            for cluster in self.binding(name)["spec"].get("clusters", ())
        }

    def events(self, name):
        """Return the reasons of the Events on a Deployment of the hub."""
        uid = self.hub.request("GET", f"{DEPLOYMENTS}/{name}")["metadata"]["uid"]
        events = self.hub.request("GET", f"/api/v1/events?fieldSelector=involvedObject.uid={uid}")
        return sorted(event["reason"] for event in events["items"])

    def running(self, member, name):
        chosen = f"labelSelector=app={name}&fieldSelector=status.phase=Running"
        return len(self.members[member].request("GET", f"/api/v1/pods?{chosen}")["items"])


def _object(api_version, kind, name, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
