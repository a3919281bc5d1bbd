"""On random clouds, a plan ends, keeps to every limit and is a fixed point."""

from collections import Counter, defaultdict

import pytest

from tests.support.asking import plan
from tests.support.builders import budget, daemon_set, deployment, priority_class, reservation
from tests.support.clouds import FAMILY, POOL, catalog, cohort, machine, pool
from tests.support.plain_rules import allocatable, labels_of, requests_of
from tests.support.random_clusters import RandomCluster

POOLS = ("p", "q", "r")


class RandomCloud(RandomCluster):
    def __init__(self, seed):
        super().__init__(seed)
        self.node_names = ["n0"]
        self.quotas = {name: self.choice((0, 4, 8, 12, 24)) for name in POOLS}
        self.is_shared = self.chance(0.7)
        self.templates = [self._workload() for _ in range(self.randint(1, 5))]

    def setting(self):
        types = [self._type(family, cpu) for family in "mc" for cpu in (2, 4, 8)]
        objects = [catalog(*types), *map(self._pool, POOLS), priority_class("high", 100)]
        if self.is_shared:
            order = self.choice(("OwnQuotaFirst", "PrepaidFirst"))
            reclaim = self.choice(("Never", "LowerPriority", "Any"))
            objects.append(cohort(*map(self._member, POOLS), order=order, reclaim=reclaim))
        extras = (
            daemon_set("logs", cpu="100m"),
            reservation("spare", cpu=2, owners={"app": "web"}, adopts=self.chance(0.5)),
            budget("db", max_unavailable=self.choice((0, 1)), app="db"),
            self._node("n0"),
        )
        return objects + [each for each in extras if self.chance(0.3)]

    def workloads(self):
        """The same ones each time, with other numbers of replicas."""
        return [
            deployment(f"w{number}", self.choice((0, 1, 3, 6, 12)), **template)
            for number, template in enumerate(self.templates)
        ]

    def _type(self, family, cpu):
        price = round(cpu * self.uniform(0.04, 0.06), 3)
        return machine(
            f"{family}.{cpu}",
            cpu,
            price,
            zones=self.choice(("abc", "abc", "ab")),
            spot=price / 2 if self.chance(0.2) else None,
            reserved=1 if self.chance(0.1) else None,
            labels={FAMILY: family, "size": self.choice("123")},
        )

    def _pool(self, name):
        taints = [{"key": "team", "value": "x", "effect": "NoSchedule"}] * self.chance(0.15)
        return pool(
            name,
            limits={"cpu": str(self.quotas[name])},
            weight=self.choice((None, None, 10)),
            only={FAMILY: ["m"]} if self.chance(0.4) else None,
            template={"taints": taints},
        )

    def _member(self, name):
        limits = {
            field: {"cpu": str(min(4, self.quotas[name]))}
            for field in ("lendingLimit", "borrowingLimit")
            if self.chance(0.15)
        }
        return {"nodePool": name, "prepaid": self.chance(0.35), **limits}

    def _workload(self):
        template = self._template(priorities=(None,)) | {"namespace": "default", "claims": ()}
        spec = template["spec"]
        if self.chance(0.5):
            spec = {"containers": spec["containers"]}
        spec["containers"][0]["resources"] = {"requests": {"cpu": self.choice(("300m", 1, 3))}}
        if self.chance(0.5):
            spec["nodeSelector"] = {POOL: self.choice(POOLS)}
        return template | {"spec": spec, "priority_class": "high" if self.chance(0.3) else None}


def assert_within_limits(cloud, objects):
    nodes = {each["metadata"]["name"]: each for each in objects if each["kind"] == "Node"}
    usage, requested = Counter(), defaultdict(Counter)
    for each in nodes.values():
        if name := labels_of(each).get(POOL):
            usage[name] += int(each["status"]["capacity"]["cpu"])
    assert usage.total() <= sum(cloud.quotas.values())
    assert cloud.is_shared or all(usage[name] <= most for name, most in cloud.quotas.items())
    for each in objects:
        if each["kind"] == "Pod" and "nodeName" in each["spec"]:
            requested[each["spec"]["nodeName"]] += requests_of(each)
    for name, amounts in requested.items():
        assert all(n <= allocatable(nodes[name], resource) for resource, n in amounts.items())


@pytest.mark.parametrize("seed", range(60))
def test_as_workloads_grow_and_shrink(seed):
    cloud = RandomCloud(seed)
    objects = cloud.setting()
    for _ in range(3):
        objects = plan(*objects, *cloud.workloads(), keep_nodes=False).objects()

        assert_within_limits(cloud, objects)
        assert plan(*objects, keep_nodes=False).objects() == objects
