"""Borrowing on a real API server. Karpenter's launches within a limit are made by hand."""

import json
import subprocess

import pytest

from moorage.sandbox.stand_ins import stand_ins
from tests.support.builders import manifest, reservation
from tests.support.cohorts import cohort_of, small_catalog, team_pod, team_pool
from tests.support.live import MOORAGE, LiveCluster, eventually, upstream_crds

pytestmark = pytest.mark.live
both_modes = pytest.mark.parametrize("mode", ["karpenter", "full"])

_POOLS = "/apis/karpenter.sh/v1/nodepools"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_OURS = {"schedulerName": "moorage", "terminationGracePeriodSeconds": 0}


@pytest.fixture(scope="module", params=["our CRDs", "upstream CRDs"])
def control_plane(request):
    crds = upstream_crds("karpenter.sh") if request.param == "upstream CRDs" else ()
    with LiveCluster(crds=crds) as cluster:
        cluster.install("provisioner=full")
        with stand_ins(cluster.client):
            yield cluster


@pytest.fixture
def teams(control_plane):
    """Yield the two pools, and check afterwards that the limits never summed above the quotas."""
    teams = Teams(control_plane)
    try:
        yield teams
        assert max(sum(limits.values()) for _, limits in teams.history()) == 12
        assert not [
            scheduler for scheduler in teams.schedulers if "write failed" in scheduler.log()
        ]
    finally:
        control_plane.wipe()


class Teams:
    """`committed` has prepaid for 8 CPUs, and `general` has a quota of 4."""

    def __init__(self, cluster):
        self.cluster, self.schedulers = cluster, []
        general = team_pool("general", 4)
        general["spec"]["template"]["spec"] |= {
            "requirements": [
                {"key": "example.com/tier", "operator": "Exists"},
                {
                    "key": "kubernetes.io/arch",
                    "operator": "In",
                    "values": ["amd64"],
                    "minValues": 1,
                },
            ],
            "taints": [{"key": "example.com/shy", "effect": "PreferNoSchedule"}],
            "startupTaints": [{"key": "example.com/starting", "effect": "NoSchedule"}],
            "terminationGracePeriod": "1h",
        }
        cluster.create(small_catalog(), team_pool("committed", 8, family="m"), general)
        self._first = cluster.request("GET", _POOLS)

    def start(self, mode, **spec):
        if not self.schedulers:
            prepaid = {"nodePool": "committed", "prepaid": True}
            self.cluster.create(cohort_of(prepaid, "general", **spec))
        self.mode = mode
        self.schedulers.append(self.cluster.start_provisioner(mode))

    def add(self, name, team):
        self.cluster.create(team_pod(name, team, spec=_OURS))

    def run_within_quota(self, name, team):
        self.add(name, team)
        if self.mode == "karpenter":
            eventually(lambda: "left to Karpenter" in self.why_pending(name))
            self.launch_as_karpenter(team)
        return self.node_of(name)

    def launch_as_karpenter(self, team):
        def usage():
            return 4 * len(self.cluster.get("nodeclaims", "-l", f"team={team}"))

        eventually(lambda: usage() + 4 <= self.limits()[team])
        spec = self.cluster.get("nodepool", team)["spec"]["template"]["spec"]
        m4 = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m4"]}
        labels = {"team": team, "karpenter.sh/nodepool": team}
        name, spec = f"{team}-k{usage()}", spec | {"requirements": [m4]}
        self.cluster.create(
            manifest("karpenter.sh/v1", "NodeClaim", name, labels=labels, spec=spec)
        )

    def node_of(self, pod):
        return eventually(lambda: self.cluster.get("pod", pod)["spec"].get("nodeName"))

    def why_pending(self, pod):
        conditions = self.cluster.get("pod", pod)["status"].get("conditions", ())
        return " ".join(condition.get("message", "") for condition in conditions)

    def annotations(self, kind, name):
        return self.cluster.get(kind, name)["metadata"].get("annotations", {})

    def limits(self):
        return dict(map(_limit, self.cluster.request("GET", _POOLS)["items"]))

    def expect_limits(self, **limits):
        eventually(lambda: self.limits() == limits)

    def history(self):
        """The limits after each write to a pool, with its resource version."""
        version, limits = self._first["metadata"]["resourceVersion"], {}
        limits.update(map(_limit, self._first["items"]))
        yield int(version), dict(limits)
        watch = f"{_POOLS}?watch=1&timeoutSeconds=1&resourceVersion={version}"
        for line in self.cluster.kubectl("get", "--raw", watch).splitlines():
            pool = json.loads(line)["object"]
            limits.update([_limit(pool)])
            yield int(pool["metadata"]["resourceVersion"]), dict(limits)

    def steps(self):
        """The limits of `committed` and `general`, each time that they changed."""
        pairs = [(limits["committed"], limits["general"]) for _, limits in self.history()]
        return [pair for before, pair in zip([None, *pairs], pairs, strict=False) if pair != before]


def _limit(pool):
    return pool["metadata"]["name"], int(pool["spec"]["limits"]["cpu"])


@both_modes
def test_a_pending_pod_borrows_and_the_lender_reclaims(teams, mode):
    cluster = teams.cluster
    teams.start(mode, reclaim="Any")
    teams.run_within_quota("own", "general")
    teams.run_within_quota("first", "committed")

    teams.add("borrower", "general")
    borrowed = teams.node_of("borrower")
    teams.expect_limits(committed=4, general=8)
    assert teams.annotations("node", borrowed)["moorage.dev/borrowed-from"] == "committed"
    eventually(lambda: teams.annotations("node", borrowed)["moorage.dev/price"] == "0")
    eventually(lambda: _DO_NOT_DISRUPT not in teams.annotations("node", borrowed))
    totals = ["shared", "cpu=12", "cpu=4", "cpu=4", "0"]
    eventually(lambda: cluster.kubectl("get", "cohorts", "--no-headers").split()[:5] == totals)

    teams.run_within_quota("second", "committed")
    teams.expect_limits(committed=8, general=4)
    assert {pod["metadata"]["name"] for pod in cluster.get("pods")} == {"own", "first", "second"}
    assert len(cluster.get("nodeclaims")) == 3
    assert teams.steps() == [(8, 4), (4, 4), (4, 8), (4, 4), (8, 4)]
    assert "moorage.dev/quota" not in teams.annotations("nodepool", "committed")


@both_modes
def test_prepaid_quota_is_used_before_karpenter_hears_of_the_pod(teams, mode):
    cluster = teams.cluster
    teams.start(mode, order="PrepaidFirst")
    since = cluster.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]

    teams.add("web", "general")

    node = cluster.get("node", teams.node_of("web"))["metadata"]
    assert node["labels"]["node.kubernetes.io/instance-type"] == "m4"  # Though a c4 lists for less.
    teams.expect_limits(committed=4, general=8)
    watch = f"/api/v1/pods?watch=1&timeoutSeconds=1&resourceVersion={since}"
    seen = cluster.kubectl("get", "--raw", watch)
    assert "nodeName" in seen
    assert "Unschedulable" not in seen


def test_a_reservation_gets_a_node_that_karpenter_must_leave_alone(teams):
    cluster = teams.cluster
    teams.start("karpenter")
    spare = reservation("spare", cpu=4, owners={"app": "db"}, node_selector={"team": "committed"})
    spare["spec"]["template"]["spec"]["schedulerName"] = "moorage"
    cluster.create(spare)
    node = eventually(lambda: cluster.get("reservation", "spare").get("status", {}).get("nodeName"))
    assert teams.annotations("node", node)[_DO_NOT_DISRUPT] == "true"

    teams.add("outsider", "committed")  # Karpenter would see room for it, and launch nothing.
    assert teams.node_of("outsider") != node

    cluster.kubectl("delete", "reservation", "spare")
    eventually(lambda: _DO_NOT_DISRUPT not in cluster.kubectl("get", "nodes,nodeclaims", "-ojson"))


def test_a_loan_that_ended_while_moorage_was_down_is_undone(teams):
    teams.start("karpenter", order="PrepaidFirst")
    teams.add("web", "general")
    node = teams.node_of("web")
    teams.expect_limits(committed=4, general=8)
    teams.schedulers[0].stop()

    teams.cluster.kubectl("delete", "nodeclaim", node)
    teams.start("karpenter")

    teams.expect_limits(committed=8, general=4)


def test_the_limits_are_handed_back_after_moorage_has_gone(teams):
    cluster = teams.cluster
    teams.start("karpenter", order="PrepaidFirst")
    spare = reservation("spare", cpu=4, owners={"app": "db"}, node_selector={"team": "general"})
    spare["spec"]["template"]["spec"]["schedulerName"] = "moorage"
    cluster.create(spare)
    node = eventually(lambda: cluster.get("reservation", "spare").get("status", {}).get("nodeName"))
    teams.expect_limits(committed=4, general=8)
    eventually(lambda: _DO_NOT_DISRUPT not in teams.annotations("nodeclaim", node))
    teams.schedulers[0].stop()

    def handback(*flags):
        command = [MOORAGE, "handback", f"--kubeconfig={cluster.kubeconfig}", *flags]
        return subprocess.check_output(command, text=True).splitlines()

    assert handback("--dry-run")[0] == "NodePool/general: limits set to cpu=4 (dry run)"
    assert teams.limits() == {"committed": 4, "general": 8}
    assert handback() == [
        "NodePool/general: limits set to cpu=4",
        "NodePool/committed: limits set to cpu=8",
        f"Node/{node}: do-not-disrupt lifted",
    ]
    assert teams.limits() == {"committed": 8, "general": 4}
    assert _DO_NOT_DISRUPT not in teams.annotations("node", node)
    assert handback() == ["Nothing to hand back."]
