"""The soak's three control planes, and what is in them before any work arrives."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from moorage.api.moorage.crds import KARMADA, custom_resource_definitions
from moorage.sandbox.stand_ins import stand_ins
from tests.support.builders import deployment, manifest, node, priority_class
from tests.support.cohorts import cohort_of, small_catalog, team_pool
from tests.support.live import CHART, LiveCluster

HUB = "hub"
MEMBERS = ("east", "west")
QUOTAS = {"committed": 8, "general": 8}  # These are in CPUs, and every node has 2 or 4.
SHARED = "shared"  # Pods and reservations compete for the fixed nodes of this team.
# Only the fleet's replicas use this resource, so even a member's summary tells their true room.
SLOT = "example.com/slot"
SLOTS = 10  # In each member.
FLEET_WORKLOADS = {"cart": 9, "search": 7, "feed": 6}  # Each starts with so many replicas.
OURS = {"schedulerName": "moorage"}
URGENT = "urgent"

_CONTROLLERS = ",".join(
    f"{name}-controller"
    for name in ("deployment", "replicaset", "garbage-collector", "serviceaccount")
)


@contextmanager
def running_clusters() -> Iterator[dict[str, LiveCluster]]:
    """Yield the clusters by name. They share an etcd, and so one order of resource versions."""
    with ExitStack() as stack:
        hub = stack.enter_context(LiveCluster())
        hub.create(*custom_resource_definitions([KARMADA]))
        hub.install("fleet.enabled=true")
        hub.create(*_hub_objects())
        clusters = {HUB: hub}
        for name in MEMBERS:
            member = stack.enter_context(LiveCluster(controllers=_CONTROLLERS, etcd_of=hub))
            member.install("provisioner=full")
            member.kubectl("create", "-f", CHART / "files" / "member-rbac.yaml")
            member.create(*_member_objects())
            stack.enter_context(stand_ins(member.client))
            clusters[name] = member
        yield clusters


def _member_objects() -> Iterator[dict]:
    yield from (node(f"shared-{index}", cpu=6, team=SHARED) for index in range(3))
    yield from (node(f"fleet-{index}", resources={SLOT: str(SLOTS // 2)}) for index in range(2))
    yield priority_class(URGENT, 100)
    yield small_catalog()
    for name, cpu in QUOTAS.items():
        yield team_pool(name, cpu, family="m", consolidate_after="15s")
    yield cohort_of({"nodePool": "committed", "prepaid": True}, "general", reclaim="Any")


def _hub_objects() -> Iterator[dict]:
    for name in MEMBERS:
        yield manifest("cluster.karmada.io/v1alpha1", "Cluster", name, spec={"syncMode": "Push"})
    slot = {"requests": {SLOT: "1"}, "limits": {SLOT: "1"}}
    containers = [{"name": "app", "image": "app", "resources": slot}]
    for name, replicas in FLEET_WORKLOADS.items():
        yield deployment(name, replicas, spec=OURS | {"containers": containers})
    division = {
        "replicaSchedulingType": "Divided",
        "replicaDivisionPreference": "Weighted",
        "weightPreference": {"dynamicWeight": "AvailableReplicas"},
    }
    selectors = [{"apiVersion": "apps/v1", "kind": "Deployment"}]
    yield manifest(
        "policy.karmada.io/v1alpha1",
        "PropagationPolicy",
        "all",
        annotations={"moorage.dev/incremental": "true"},
        spec=OURS | {"resourceSelectors": selectors, "placement": {"replicaScheduling": division}},
    )
