"""`moorage run --fleet`, on a hub and two members that are all real API servers."""

import json
import signal

import pytest

from moorage.sandbox.errors import RequestError
from tests.support.builders import manifest
from tests.support.fleets import policy
from tests.support.live import eventually, upstream_crds
from tests.support.live_fleets import (
    BINDINGS,
    CLUSTERS,
    POLICIES,
    LiveFleet,
    live_hub,
    live_members,
)
from tests.support.replicas import fetch, logged

pytestmark = pytest.mark.live

EXACT = "member is read; its room is exact"
ESTIMATED = "cannot read member; using its summary"
FROZEN = '--patch={"spec": {"validations": [{"expression": "false", "message": "not on Fridays"}]}}'
either_crds = pytest.mark.parametrize("hub", ["our CRDs", "Karmada's CRDs"], indirect=True)


@pytest.fixture(scope="module")
def members():
    with live_members("east", "west") as running:
        yield running


@pytest.fixture(scope="module")
def hub(request, members):
    is_upstream = getattr(request, "param", "") == "Karmada's CRDs"
    with live_hub(members, upstream_crds("karmada.io") if is_upstream else ()) as running:
        yield running


@pytest.fixture
def fleet(hub, members):
    with LiveFleet(hub, members) as playing:
        yield playing


def scheduled(binding):
    conditions = binding.get("status", {}).get("conditions", ())
    return next((condition for condition in conditions if condition["type"] == "Scheduled"), {})


def reason(binding):
    return scheduled(binding).get("reason")


def message(binding):
    return scheduled(binding).get("message", "")


def forbid(hub, name, expression, words):
    """Make the API server refuse bindings for which the expression is false, and wait for that."""
    bindings = {"apiGroups": ["work.karmada.io"], "apiVersions": ["*"], "operations": ["UPDATE"]}
    rules = {
        "matchConstraints": {"resourceRules": [bindings | {"resources": ["resourcebindings"]}]},
        "validations": [{"expression": expression, "message": words}],
    }
    version = "admissionregistration.k8s.io/v1"
    enforced = {"policyName": name, "validationActions": ["Deny"]}
    hub.create(
        manifest(version, "ValidatingAdmissionPolicy", name, spec=rules),
        manifest(version, "ValidatingAdmissionPolicyBinding", name, spec=enforced),
    )

    def is_in_force():
        whole = {"spec": {"clusters": [{"name": "east", "replicas": 8}]}}
        try:
            hub.request("PATCH", f"{BINDINGS}/web-deployment?dryRun=All", whole)
        except RequestError as error:
            return words in str(error)

    eventually(is_in_force)


def pending(binding):
    return binding["metadata"]["annotations"].get("moorage.dev/pending-replicas")


def told(scheduler, words, member):
    return [record for record in logged(scheduler, words) if record["member"] == member]


@either_crds
def test_of_100_more_95_are_delivered_and_a_new_node_gets_the_other_5(fleet):
    # The summaries promise 117, since they add up what is left over on each node.
    for number, member in enumerate(["east", "east", "west", "west"]):
        fleet.add_node(member, f"n{number}", "25500m" if number == 3 else "30500m")
    scheduler = fleet.start_scheduler()
    fleet.deploy("checkout", 20)
    fleet.deploy("theirs", 1, scheduler="default-scheduler")
    eventually(lambda: fleet.running("east", "checkout") + fleet.running("west", "checkout") == 20)

    fleet.scale("checkout", 120)
    eventually(lambda: reason(fleet.binding("checkout")) == "PartiallyScheduled")
    assert fleet.assigned("checkout") == {"east": 60, "west": 55}
    assert pending(fleet.binding("checkout")) == "5"
    eventually(lambda: "moorage_pending_replicas 5.0" in fetch(scheduler, "/metrics")[1])

    fleet.add_node("west", "new", "8")
    eventually(lambda: reason(fleet.binding("checkout")) == "Success")
    eventually(lambda: fleet.running("east", "checkout") == fleet.running("west", "checkout") == 60)

    def is_settled():
        binding = fleet.binding("checkout")
        return binding["status"]["schedulerObservedGeneration"] == binding["metadata"]["generation"]

    eventually(is_settled)
    binding = fleet.binding("checkout")
    applied = binding["metadata"]["annotations"]["policy.karmada.io/applied-placement"]
    assert json.loads(applied) == binding["spec"]["placement"]
    assert binding["status"]["lastScheduledTime"]
    assert pending(binding) is None
    assert (fleet.assigned("theirs"), reason(fleet.binding("theirs"))) == ({}, None)
    assert not logged(scheduler, "write failed")
    eventually(lambda: fleet.events("checkout") == ["PartiallyScheduled", "ScheduleBindingSucceed"])


@either_crds
def test_what_fits_moves_off_a_member_that_is_killed_and_tainted(fleet):
    fleet.add_node("east", "n1", "10")
    fleet.add_node("west", "n2", "10")
    scheduler = fleet.start_scheduler()
    fleet.deploy("checkout", 12)
    eventually(lambda: fleet.running("east", "checkout") == fleet.running("west", "checkout") == 6)

    west = fleet.members["west"]
    west.stop_apiserver()
    try:
        eventually(lambda: told(scheduler, ESTIMATED, "west"))
        assert fetch(scheduler, "/readyz")[0] == 200
        assert fleet.assigned("checkout") == {"east": 6, "west": 6}
        taints = [{"key": "outage", "effect": "NoExecute"}]
        fleet.hub.request("PATCH", f"{CLUSTERS}/west", {"spec": {"taints": taints}})
        eventually(lambda: fleet.running("east", "checkout") == 10)
        assert fleet.assigned("checkout") == {"east": 10}
        assert pending(fleet.binding("checkout")) == "2"
        (task,) = fleet.binding("checkout")["spec"]["gracefulEvictionTasks"]
        assert (task["fromCluster"], task["replicas"]) == ("west", 6)
    finally:
        west.start_apiserver()

    eventually(lambda: len(told(scheduler, EXACT, "west")) == 2)
    assert fleet.running("west", "checkout") == 6  # They stay until all of the new assignment runs.
    fleet.add_node("east", "n3", "2")
    eventually(lambda: fleet.running("east", "checkout") == 12)
    eventually(lambda: "gracefulEvictionTasks" not in fleet.binding("checkout")["spec"])
    eventually(lambda: not west.get("deployments"))


@pytest.mark.parametrize("hub", ["our CRDs"], indirect=True)
class TestWithOurCrds:
    def test_room_follows_the_template_and_what_pools_can_launch(self, fleet):
        fleet.add_node("east", "n1", "10")
        fleet.add_node("east", "n2", "10")
        west = fleet.members["west"]
        west.install("provisioner=full")
        west.kubectl("create", "-f", "-", stdin=POOL_OF_TWO_NODES)
        fleet.start_scheduler()
        apart = {
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": {"app": "db"}},
        }
        rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
        fleet.deploy("db", 6, affinity=rule)
        eventually(lambda: fleet.assigned("db") == {"east": 2, "west": 2})
        assert not west.get("nodeclaims")  # The hub only reads its members.

        west.scheduler.stop()
        west.start_provisioner("full")
        eventually(lambda: fleet.running("west", "db") == 2)
        assert (fleet.assigned("db"), pending(fleet.binding("db"))) == ({"east": 2, "west": 2}, "2")

    def test_a_member_that_hangs_or_refuses_is_known_by_its_summary(self, fleet):
        for member in fleet.members:
            fleet.add_node(member, "n1", "1500m")
            fleet.add_node(member, "n2", "1500m")
        east, west = fleet.members.values()
        stranger = east.write_kubeconfig(
            "stranger", east.service_account_token("default", "default")
        )
        scheduler = fleet.start_scheduler(watching={"east": stranger, "west": west.reader})
        fleet.deploy("web", 10)
        eventually(lambda: fleet.assigned("web") == {"east": 3, "west": 2})
        assert "forbidden" in told(scheduler, ESTIMATED, "east")[0]["error"]

        west.apiserver.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: 'member_exact{member="west"} 0.0' in fetch(scheduler, "/metrics")[1])
            fleet.add_node("east", "n3", "20")
            eventually(lambda: reason(fleet.binding("web")) == "Success")
        finally:
            west.apiserver.send_signal(signal.SIGCONT)
        eventually(lambda: 'member_exact{member="west"} 1.0' in fetch(scheduler, "/metrics")[1])

    def test_a_dry_run_writes_nothing_and_a_standby_takes_over(self, fleet):
        fleet.add_node("east", "n1", "10")
        fleet.deploy("web", 3)
        dry = fleet.start_scheduler("--dry-run")
        (record,) = eventually(lambda: logged(dry, "would write"))
        assert record["patch"]["spec"]["clusters"] == [{"name": "east", "replicas": 3}]
        dry.terminate()
        assert dry.wait(30) == 0
        assert "ResourceBinding/default/web-deployment 3 - east 3" in " ".join(dry.log().split())
        assert not fleet.assigned("web")

        leader = fleet.start_scheduler()
        eventually(lambda: fleet.assigned("web") == {"east": 3})
        standby = fleet.start_scheduler()
        eventually(lambda: fetch(standby, "/readyz")[0] == 200)
        assert not logged(standby, "leading")
        leader.terminate()
        assert leader.wait(30) == 0
        fleet.scale("web", 12)
        eventually(lambda: fleet.assigned("web") == {"east": 10})
        assert logged(standby, "leading")[0]["lease"].endswith("/moorage-fleet")

    def test_a_cluster_that_cannot_be_read_keeps_its_replicas(self, fleet):
        fleet.add_node("east", "n1", "10")
        fleet.deploy("web", 3)
        first = fleet.start_scheduler("--no-leader-elect")
        eventually(lambda: reason(fleet.binding("web")) == "Success")
        first.stop()
        taints = [{"key": "a", "effect": "NoSchedule", "timeAdded": "yesterday"}]
        fleet.hub.request("PATCH", f"{CLUSTERS}/east", {"spec": {"taints": taints}})
        fleet.scale("web", 5)

        second = fleet.start_scheduler("--no-leader-elect")
        eventually(lambda: reason(fleet.binding("web")) == "PartiallyScheduled")
        assert fleet.assigned("web") == {"east": 3}
        assert logged(second, "malformed object")[0]["object"] == "Cluster/east"

    def test_a_refusal_shows_in_the_condition_and_what_a_quota_allows_is_delivered(self, fleet):
        fleet.add_node("east", "n1", "10")
        fleet.deploy("web", 8)
        over = "FederatedResourceQuota(default/team) exceeded for resource cpu: "
        at_most_7 = "!has(object.spec.clusters) || object.spec.clusters[0].replicas <= 7"
        try:
            forbid(fleet.hub, "quota", at_most_7, f"{over}requested sum 8, limit 7.")
            fleet.start_scheduler("--no-leader-elect")
            eventually(lambda: reason(fleet.binding("web")) == "QuotaExceeded")
            assert (fleet.assigned("web"), pending(fleet.binding("web"))) == ({"east": 7}, "1")

            fleet.hub.kubectl("patch", "validatingadmissionpolicy/quota", "--type=merge", FROZEN)
            eventually(lambda: "not on Fridays" in message(fleet.binding("web")))
        finally:
            fleet.hub.kubectl("delete", "validatingadmissionpolicybindings", "--all")
        eventually(lambda: reason(fleet.binding("web")) == "Success")

    def test_a_cluster_wide_object_is_delivered(self, fleet):
        selected = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "name": "urgent"}
        wide = policy(selects=selected, spec={"schedulerName": "moorage"})
        urgent = manifest(*selected.values(), value=100)
        fleet.hub.create(urgent, wide | {"kind": "ClusterPropagationPolicy"})
        fleet.start_scheduler("--no-leader-elect")

        path = "/apis/scheduling.k8s.io/v1/priorityclasses/urgent"
        eventually(lambda: all(member.client.find(path) for member in fleet.members.values()))

    def test_a_binding_that_cannot_be_honoured_or_read_is_refused_by_name(self, fleet):
        fleet.add_node("east", "n1", "10")
        fleet.deploy("web", 3)
        fleet.start_scheduler("--no-leader-elect")
        eventually(lambda: reason(fleet.binding("web")) == "Success")
        fleet.hub.request("PATCH", f"{POLICIES}/web", {"spec": {"placement": {"canary": "east"}}})
        eventually(lambda: "spec.placement.canary" in message(fleet.binding("web")))

        invalid = {"spec": {"rescheduleTriggeredAt": "yesterday"}}
        fleet.hub.request("PATCH", f"{BINDINGS}/web-deployment", invalid)
        eventually(lambda: "spec.rescheduleTriggeredAt" in message(fleet.binding("web")))
        assert fleet.assigned("web") == {"east": 3}

    def test_it_schedules_under_the_role_of_the_first_release(self, fleet):
        fleet.add_node("east", "n1", "10")
        fleet.deploy("web", 3)
        known = "clusters propagationpolicies clusterpropagationpolicies resourcebindings"
        resources = [*known.split(), "resourcebindings/status"]
        rule = {"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}
        version = "rbac.authorization.k8s.io/v1"
        fleet.hub.create(manifest(version, "ClusterRole", "first", rules=[rule]))
        grant = "--clusterrole=first", "--serviceaccount=default:default"
        fleet.hub.kubectl("create", "clusterrolebinding", "first", *grant)
        token = fleet.hub.service_account_token("default", "default")

        kubeconfig = fleet.hub.write_kubeconfig("first", token)
        fleet.hub.start_scheduler("--fleet", "--no-leader-elect", kubeconfig=kubeconfig)
        eventually(lambda: fleet.assigned("web") == {"east": 3})

    def test_it_is_not_ready_where_there_is_no_karmada(self, fleet):
        east = fleet.members["east"]
        scheduler = east.start_scheduler("--fleet", "--no-leader-elect", kubeconfig=east.kubeconfig)
        eventually(lambda: logged(scheduler, "watch interrupted"))
        status, text = fetch(scheduler, "/readyz")
        assert (status, text.split(",")[0]) == (503, "not synced: Cluster")


POOL_OF_TWO_NODES = """
apiVersion: moorage.dev/v1alpha1
kind: InstanceCatalog
metadata: {name: small}
spec:
  instanceTypes:
    - {name: four, capacity: {cpu: 4}, offerings: [{zone: a, capacityType: on-demand, price: 1}]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  limits: {cpu: 8}
  template:
    spec: {nodeClassRef: {group: example.com, kind: Class, name: default}, requirements: []}
"""


@pytest.mark.parametrize("watching", [None, {}], ids=["exact room", "summaries"])
def test_a_gang_waits_until_one_member_holds_it_whole(fleet, watching):
    for member in ("east", "west"):
        fleet.add_node(member, "n1", "3")
    fleet.start_scheduler(watching=watching)
    gang = "gang.scheduling.koordinator.sh"
    fleet.deploy("train", 4, marks={f"{gang}/name": "train", f"{gang}/min-available": "4"})
    eventually(lambda: "The nearest, east, holds 3." in message(fleet.binding("train")))
    assert fleet.assigned("train") == {}

    fleet.add_node("west", "n2", "1")
    eventually(lambda: fleet.running("west", "train") == 4)
    assert fleet.assigned("train") == {"west": 4}
