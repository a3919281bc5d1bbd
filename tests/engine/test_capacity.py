"""Room on nodes that a member's pools have yet to launch."""

import random

import moorage
from tests.support.builders import deployment, manifest, node
from tests.support.fleets import member, policy

APP = {"matchLabels": {"app": "web"}}
APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": APP}
EVEN = {
    "maxSkew": 1,
    "topologyKey": "topology.kubernetes.io/zone",
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": APP,
}
RULES = [
    None,
    {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}},
    {"topologySpreadConstraints": [EVEN]},
]


def pool(name, limits=None, **spec):
    node_class = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
    template = {"spec": {"nodeClassRef": node_class, "requirements": [], **spec}}
    return manifest(
        "karpenter.sh/v1", "NodePool", name, spec={"limits": limits, "template": template}
    )


def catalog(prices):
    types = [
        {
            "name": f"c{cpus}",
            "capacity": {"cpu": str(cpus), "memory": "64Gi", "pods": "110"},
            "offerings": [
                {"zone": zone, "capacityType": "on-demand", "price": price} for zone in "xy"
            ],
        }
        for cpus, price in prices.items()
    ]
    return manifest("moorage.dev/v1alpha1", "InstanceCatalog", "all", spec={"instanceTypes": types})


def plan(objects, *hub):
    return moorage.plan(
        hub, policy(incremental=True), clusters={"a": objects}, now="2026-01-01T00:00:00Z"
    )


def test_a_limited_pool_weighs_all_that_it_can_launch():
    result = plan(
        [pool("p", {"cpu": "40"}), catalog({4: 1})], member("b", 10), deployment("web", 5, cpu=1)
    )
    assert result.assigned == {"Deployment/default/web": {"a": 4, "b": 1}}


def test_an_unlimited_pool_weighs_the_replicas_wanted():
    for limits in (None, {"nvidia.com/gpu": "1"}):
        result = plan(
            [pool("p", limits), catalog({4: 1})], member("b", 18), deployment("web", 6, cpu=1)
        )
        assert result.assigned == {"Deployment/default/web": {"a": 2, "b": 4}}


def test_what_is_delivered_on_new_nodes_is_bound_and_leaves_no_quota_that_would_do():
    for seed in range(40):
        rng = random.Random(seed)
        prices = {cpus: cpus * rng.uniform(0.8, 1.2) for cpus in rng.sample([2, 4, 8, 16], 2)}
        own, lent, size = rng.randint(0, 40), rng.choice([0, 12]), rng.randint(1, 3)
        members = [{"nodePool": "own"}, {"nodePool": "idle"}]
        objects = [
            node("n", cpu=rng.randint(1, 6), zone="x"),
            pool("own", {"cpu": str(own)}),
            pool("idle", {"cpu": str(lent)}, taints=[{"key": "idle", "effect": "NoSchedule"}]),
            manifest("moorage.dev/v1alpha1", "Cohort", "all", spec={"members": members}),
            catalog(prices),
        ]
        result = plan(objects, deployment("web", 99, cpu=size, spec=RULES[seed % 3]))
        assert result.members["a"].pending == {}, seed
        again = moorage.plan(result.objects(), now="2026-01-01T00:00:00Z")
        assert again.objects() == result.objects(), seed
        if RULES[seed % 3] is None:
            bought = [each for each in result.objects() if each["kind"] == "NodeClaim"]
            left = own + lent - sum(int(each["status"]["capacity"]["cpu"]) for each in bought)
            assert not any(size <= cpus <= left for cpus in prices), seed
