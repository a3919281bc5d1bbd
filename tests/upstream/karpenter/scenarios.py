"""What users do to a cluster that runs both programs, and what they may expect of it."""

import json
import time
from collections import Counter
from functools import partial
from random import Random

from tests.support.builders import HOSTNAME, budget, manifest, patched
from tests.support.clouds import TYPE, neighbours
from tests.upstream.karpenter import gang_scenarios
from tests.upstream.karpenter.objects import (
    BORROWED_FROM,
    DO_NOT_DISRUPT,
    FAMILY,
    ON_DEMAND,
    STOCK,
    TYPES,
    annotation,
    app,
    cohort,
    cpus,
    daemon,
    instance_type,
    is_true,
    label,
    maker,
    on_launch,
    one_of,
    pool,
    reservation,
)


def borrow(lab, scheduler="moorage"):
    """A loan comes and goes, with a DaemonSet, taints, startup taints and a quota of memory."""
    general = pool(
        "general",
        limits={"cpu": "8", "memory": "32Gi"},
        requirements=[{"key": "kubernetes.io/os", "operator": "Exists"}],
        taints=[{"key": "dedicated", "value": "yes", "effect": "NoSchedule"}],
        startupTaints=[{"key": "starting", "effect": "NoSchedule"}],
        terminationGracePeriod="1h",
    )
    lab.start(
        general, pool("committed", limits={"cpu": "16", "memory": "64Gi"}), cohort(), daemon()
    )
    lab.create(app("web", 5, scheduler=scheduler))
    lab.expect_running("web", 5)
    theirs = 0 if (lab.mode, scheduler) == ("lead", "moorage") else 2
    makers = Counter(Karpenter=theirs, Moorage=5 - theirs)
    lab.check(f"Karpenter makes {theirs} of five claims", lab.makers() == makers)

    lab.scale("web", 8)
    lab.expect_running("web", 6)
    time.sleep(40)
    claims, nodes = lab.claims(), lab.nodes()
    lab.check("six claims are made, and none goes", lab.makers().total() == len(claims) == 6)
    lab.check("none has drifted", not any(is_true(claim, "Drifted") for claim in claims))
    lab.check("the claims' guards are lifted", not _any_guarded(claims))
    is_led = not theirs
    guards = [_any_guarded([node]) for node in nodes]
    lab.check(f"{'every' if is_led else 'no'} node is guarded", guards == [is_led] * 6)
    lenders = [annotation(node, BORROWED_FROM) for node in nodes]
    lab.check("four nodes name their lender", lenders.count("committed") == 4)
    ours = list(map(maker, nodes)).count("Moorage")
    lab.check("the claims' annotations reach the nodes", ours == 6 - theirs)

    lab.patch("nodepool/general", spec={"disruption": {"budgets": [{"nodes": "100%"}]}})
    lab.scale("web", 1)
    quotas = {"general": 8, "committed": 16}
    has_returned = lab.wait(lambda: lab.limits() == quotas and len(lab.claims()) == 1, 150)
    lab.check("the loan returns", has_returned)
    lab.audit(24)


def reclaim(lab, scheduler="moorage"):
    """The lender takes back two of three nodes."""
    lab.start(pool("general", 4), pool("committed", 12), cohort(reclaim="Any"))
    lab.create(app("web", 4, scheduler=scheduler))
    lab.expect_running("web", 4)
    lab.create(app("owner", 2, team="committed", scheduler=scheduler))
    lab.expect_running("owner", 2, 150)
    time.sleep(30)
    outcome = lab.evictions(), lab.running("web"), lab.makers().total()
    lab.check("two pods are evicted, two stay, and six claims are made", outcome == (2, 2, 6))
    lab.audit(16)


def prepaid(lab, types=("m5.xlarge",), scheduler="moorage"):
    """With PrepaidFirst, m5 is free. The borrower may also allow c5, which lists for less."""
    members = pool("general", 16, types), pool("committed", 8)
    lab.start(*members, cohort(prepaid=True, order="PrepaidFirst"))
    lab.create(app("web", 2, scheduler=scheduler))
    lab.expect_running("web", 2)
    time.sleep(3)
    if scheduler == STOCK:
        lab.check("the pods are left to Karpenter", lab.makers() == {"Karpenter": 2})
        return

    def bill():
        return sum(float(annotation(node, "moorage.dev/price") or 0) for node in lab.nodes())

    lab.check("the nodes are free", bill() == 0)
    time.sleep(170 if len(types) > 1 else 60)
    lab.check("they stay free, and keep their pods", bill() == lab.evictions() == 0)
    lab.audit(24)


def reserve(lab):
    """A Pending reservation gets a node on loan, and keeps it."""
    lab.start(pool("general", 4), pool("committed", 8), cohort())
    lab.create(reservation("sale", 3), reservation("promo", 3))

    def are_available():
        return lab.reservation_phases() == ["Available"] * 2

    lab.check("both are Available", lab.wait(are_available, 90))
    time.sleep(75)
    have_stayed = lab.makers().total() == len(lab.claims()) == 2
    lab.check("the empty nodes stay", have_stayed and are_available())
    lab.create(app("sale", 1))
    lab.expect_running("sale", 1, 10)
    lab.cluster.kubectl("delete", "reservation/promo")
    lab.check("a node goes with its reservation", lab.wait(lambda: len(lab.claims()) == 1, 90))
    lab.audit(12)


def reserve_churn(lab):
    """A pod on a node of its own would fit in reserved room, which Karpenter takes for free."""
    lab.start(pool("general", 16), pool("committed", 8), cohort())
    lab.create(reservation("sale", 3))
    lab.wait(lambda: lab.reservation_phases() == ["Available"], 90)
    lab.create(app("web", 1, cpu=2))
    lab.expect_running("web", 1)
    time.sleep(200)
    lab.check("the pod is left alone for 200 seconds", not lab.evictions())


def crash(lab):
    """Moorage is killed on a debit and with a claim in flight, and then hands the limits back."""
    lab.start(pool("general", 4), pool("committed", 16), cohort())
    lab.create(app("web", 1))
    lab.expect_running("web", 1)

    def kill_on_debit(seen):
        if seen["metadata"]["name"] == "committed" and cpus(seen["spec"]["limits"]) < 16:
            lab.record.listeners.remove(kill_on_debit)
            lab.kill_moorage()

    lab.record.listeners.append(kill_on_debit)
    lab.scale("web", 3)
    time.sleep(12)
    lab.start_moorage()
    lab.expect_running("web", 3)

    lab.scale("web", 4)
    lab.wait(lambda: lab.makers().total() == 4, 30)
    lab.kill_moorage()
    time.sleep(45)
    lab.start_moorage()
    lab.expect_running("web", 4, 40)
    lab.check(
        "there are four nodes, and no eviction", len(lab.claims()) == 4 and not lab.evictions()
    )

    lab.create(reservation("sale", "500m"))
    lab.wait(lambda: _any_guarded(lab.nodes()), 20)
    time.sleep(2)
    lab.kill_moorage()
    lab.run_moorage("handback")
    time.sleep(2)
    lab.check("handback restores the limits", lab.limits() == {"general": 4, "committed": 16})
    lab.check("handback lifts the guards", not _any_guarded(lab.nodes()))
    lab.audit(20)
    lab.create(app("owner", 1, team="committed", scheduler=STOCK))
    lab.expect_running("owner", 1)


def drift(lab, *, own=4, lent=16, nodes=3, lenders_nodes=0, change=None, seconds=260, moorage=True):
    """The borrower's template changes while it is exactly at its limit."""
    members = pool("general", own), pool("committed", lent)
    lab.start(*members, cohort(), boot_seconds=25, moorage=moorage)
    owner = app("owner", lenders_nodes, team="committed", scheduler=STOCK)
    lab.create(app("web", nodes, scheduler=STOCK), owner)
    lab.expect_running(None, nodes + lenders_nodes)
    old = lab.claim_names("general")
    change = change or {"metadata": {"labels": {"image": "v2"}}}
    lab.patch("nodepool/general", spec={"template": change})
    lab.check("the drifted nodes are replaced", _are_replaced(lab, old, nodes, seconds))
    lab.audit(own + lent, allows_surge=True)


def consolidate(lab, lent=16):
    """Borrowed nodes become too large for their pods."""
    general = pool("general", 4, ("m5.large", "m5.xlarge"))
    lab.start(general, pool("committed", lent), cohort(), boot_seconds=25)
    lab.create(app("big", 3))
    lab.expect_running("big", 3)
    lab.create(
        app("solo", 3, cpu="200m", spec=neighbours("solo", HOSTNAME, kind="podAntiAffinity"))
    )
    lab.expect_running("solo", 3)
    lab.scale("big", 0)

    def have_shrunk():
        types = [label(claim, TYPE) for claim in lab.claims()]
        return types == ["m5.large"] * 3 and lab.running("solo") == 3

    lab.check("each node is replaced by a smaller one", lab.wait(have_shrunk, 260))
    lab.audit(4 + lent, allows_surge=True)


def expire(lab):
    """Borrowed nodes expire, under a budget that lets one pod go at a time."""
    members = pool("general", 4, expireAfter="100s"), pool("committed", 8)
    lab.start(*members, cohort(), budget("web", max_unavailable=1, app="web"))
    lab.create(app("web", 3, scheduler=STOCK))
    lab.expect_running("web", 3)
    lab.check("all are replaced", _are_replaced(lab, lab.claim_names(), 3, 180))
    lab.audit(12, allows_surge=True)


def ghost_type(lab):
    """The catalog lists a cheap type that the provider lacks."""
    members = pool("general", 4, ("m5.xlarge", "m9.xlarge")), pool("committed", 16)
    lab.start(*members, cohort(), listed=[*TYPES, instance_type("m9.xlarge", 4, "16Gi", 0.1)])
    lab.create(app("web", 2))
    lab.wait(lambda: lab.makers()["Moorage"], 60)
    lab.create(app("owner", 1, team="committed", scheduler=STOCK))
    lab.check("Karpenter is not stalled for good", lab.wait(lambda: lab.claims("committed"), 200))
    lab.expect_running("web", 2, 150)
    lab.audit(20)


def understated(lab):
    """The catalog gives 4 CPUs to a type that has 8."""
    members = pool("general", 8, ("m5.2xlarge",)), pool("committed", 4, ("m5.2xlarge",))
    lab.start(*members, cohort(), listed=[instance_type("m5.2xlarge", 4, "32Gi", 0.384)])
    lab.create(app("web", 3))
    time.sleep(120)
    lab.check("at most three claims are made", lab.makers().total() <= 3)
    lab.audit(12, allows_surge=True)


def missing_label(lab):
    """A pool asks for a label of the provider's that the catalog does not carry."""
    members = pool("general", 4, (), requirements=[one_of(FAMILY, "m5")]), pool("committed", 16)
    lab.start(*members, cohort(), listed=[entry | {"labels": {}} for entry in TYPES])
    lab.create(app("web", 2))
    lab.expect_running("web", 1)
    time.sleep(60)
    lab.check("only m5 is launched", all(label(node, TYPE)[:2] == "m5" for node in lab.nodes()))


def readiness_taint(lab):
    """New nodes have a taint for 20 seconds, which Karpenter knows to be passing."""
    key = "readiness.k8s.io/network"
    policy = on_launch("readiness", "/spec/taints/-", {"key": key, "effect": "NoSchedule"})
    lab.kubelets.passing_taints[key] = 20
    lab.start(*policy, pool("general", 4), pool("committed", 40), cohort(), boot_seconds=5)
    lab.create(app("web", 2))
    lab.expect_running("web", 2)
    lab.check("two pods get two claims", lab.makers().total() == 2)


def static_pool(lab):
    """The lender is a static pool, and a NodeOverlay makes c5 dear."""
    static = pool("committed", limits={"nodes": "4"})
    static = patched(static, spec={"replicas": 1, "disruption": None})
    general = pool("general", types=("m5.xlarge", "c5.xlarge"), limits={"nodes": "1"})
    # kwok launches by list price, so Karpenter would soon replace its own c5, and evict a pod.
    general = patched(general, spec={"disruption": {"consolidateAfter": "Never"}})
    dear = {"requirements": [one_of(FAMILY, "c5")], "price": "9.0"}
    overlay = manifest("karpenter.sh/v1alpha1", "NodeOverlay", "dear", spec=dear)
    lab.start(general, static, cohort(), overlay, gates="StaticCapacity=true,NodeOverlay=true")
    lab.create(app("web", 1))
    lab.expect_running("web", 1)
    lab.scale("web", 3)
    lab.expect_running("web", 3)
    lab.check("the limits sum to at most 5 nodes", sum(lab.limits("nodes").values()) <= 5)
    ours = {label(claim, TYPE) for claim in lab.claims() if maker(claim) == "Moorage"}
    lab.check("Moorage buys by the overlay's price", ours == {"m5.xlarge"})
    lab.patch("nodepool/committed", spec={"replicas": 4})
    time.sleep(60)
    lab.check("there are at most 5 nodes", len(lab.claims()) <= 5)
    lab.check("nobody is evicted, since reclaim is Never", not lab.evictions())


def counts_as_room(lab):
    """Karpenter has quota to spare, but a pod fits on a claim of Moorage's that is in flight."""
    lab.start(pool("general", 16), pool("committed", 8), cohort(), boot_seconds=30)
    lab.create(reservation("sale", 1))
    lab.wait(lab.makers, 30)
    lab.create(app("web", 1, cpu=2, scheduler=STOCK))
    lab.expect_running("web", 1)
    lab.check("one claim is made", lab.makers().total() == 1)


def predict(lab):
    """A change is planned on a snapshot, and then made to the cluster."""
    lab.start(pool("general", 16, ()), pool("committed", 32, ()), cohort(), boot_seconds=10)
    change = (
        app("web", 12, 1, "3Gi", scheduler=STOCK),
        app("api", 6, "1500m", "1Gi", scheduler=STOCK),
    )
    files = lab.folder / "snapshot.json", lab.folder / "change.json"
    files[0].write_text(lab.run_moorage("snapshot"))
    files[1].write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": change}))
    lab.check("the plan launches nodes", "Launched" in lab.run_moorage("plan", *files))
    lab.create(*change)
    lab.expect_running(None, 18)
    time.sleep(120)
    lab.audit(48, allows_surge=True)


def storm(lab):
    """Both teams and both schedulers scale at random, on any type."""
    members = pool("general", 16, ()), pool("committed", 32, ())
    lab.start(*members, cohort(reclaim="Any"), daemon(), boot_seconds=12)
    random, final_replicas = Random(1), {}
    for team, replicas in (("general", 4), ("committed", 2)):
        for scheduler, cpu in (("moorage", "700m"), (STOCK, "1500m"), ("moorage", "3")):
            final_replicas[f"{team}-{cpu}"] = replicas
            lab.create(app(f"{team}-{cpu}", 0, cpu, "1Gi", team=team, scheduler=scheduler))
    for _ in range(30):
        lab.scale(random.choice(list(final_replicas)), random.randrange(9))
        time.sleep(6)
    for name, replicas in final_replicas.items():
        lab.scale(name, replicas)
    lab.expect_running(None, 18, 120)
    lab.check("nothing waits", lab.wait(lambda: not lab.why_pending(), 120))
    lab.audit(48, allows_surge=True)


def _any_guarded(documents):
    return any(annotation(document, DO_NOT_DISRUPT) for document in documents)


def _are_replaced(lab, old, pods, seconds):
    return lab.wait(lambda: not old & lab.claim_names() and lab.running("web") == pods, seconds)


_BIGGER = {"spec": {"requirements": [ON_DEMAND, one_of(TYPE, "m5.2xlarge")]}}
_drift_without_a_loan = partial(drift, own=8, lent=4, nodes=2, lenders_nodes=1, seconds=180)
SCENARIOS = {
    "borrow": borrow,
    "borrow-stock": partial(borrow, scheduler=STOCK),
    "reclaim": reclaim,
    "reclaim-stock": partial(reclaim, scheduler=STOCK),
    "prepaid": partial(prepaid, types=("m5.xlarge", "c5.xlarge")),
    "prepaid-same-hardware": prepaid,
    "prepaid-stock": partial(prepaid, scheduler=STOCK),
    "reserve": reserve,
    "reserve-churn": reserve_churn,
    "crash": crash,
    "drift": drift,
    "drift-full": partial(drift, lent=8),
    "drift-full-no-loan": _drift_without_a_loan,
    "drift-full-no-moorage": partial(_drift_without_a_loan, moorage=False),
    "drift-bigger": partial(drift, lent=32, change=_BIGGER),
    "consolidate": consolidate,
    "consolidate-full": partial(consolidate, lent=8),
    "expire": expire,
    "ghost-type": ghost_type,
    "understated": understated,
    "missing-label": missing_label,
    "readiness-taint": readiness_taint,
    "static-pool": static_pool,
    "counts-as-room": counts_as_room,
    "predict": predict,
    "storm": storm,
    "gang": gang_scenarios.gets_all,
    "gang-limit": gang_scenarios.short_of_limit,
    "gang-failed-launch": gang_scenarios.failed_launch,
}
