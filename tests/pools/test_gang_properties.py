"""On random clouds, no node is launched and nobody is evicted for a gang that does not start."""

from collections import Counter
from random import Random

import pytest

from tests.support.builders import ZONE, node
from tests.support.clouds import CloudStory, cohort, machine
from tests.support.gang_jobs import GPU, gang_job, gpu_catalog, gpu_pool, kubernetes_group


def random_gang(random, name):
    """Return a gang's minimum, its topology key and its objects. It may have two kinds of pod."""
    team, sizes = random.choice(["red", "blue", None]), [random.randint(1, 4), random.randint(0, 1)]
    minimum, key = random.randint(1, sum(sizes)), random.choice([None, ZONE])
    jobs = (
        gang_job(f"{name}-{role}", size, group=name, team=team, gpus=random.choice([2, 4, 8]))
        for role, size in enumerate(sizes)
        if size
    )
    return minimum, key, [kubernetes_group(name, minimum, within=key, whole=True), *jobs]


@pytest.mark.parametrize("seed", range(40))
def test_a_gang_starts_whole_or_costs_nothing(seed):
    random, cluster, terms = Random(seed), CloudStory(), {}
    stock = {zone: (random.randint(10, 30), random.choice([None, 1, 2, 3])) for zone in "abc"}
    small = machine("gpu4", 16, random.randint(5, 20), zones="ab", resources={GPU: "4"})
    cluster.add(gpu_catalog(*[small] * random.randint(0, 1), **stock))
    cluster.add(*(gpu_pool(name, 8 * random.randint(0, 6)) for name in ("red", "blue")))
    cluster.add(cohort("red", "blue", reclaim=random.choice(["Never", "Any"])))
    for number in range(random.randint(0, 3)):
        own = {"zone": random.choice("abc"), "team": random.choice(["red", "blue"])}
        cluster.add(node(f"own-{number}", cpu=32, resources={GPU: "8"}, **own))

    for name in ("first", "second", "third", "fourth"):
        *terms[name], objects = random_gang(random, name)
        nodes, evicted = set(cluster.names("Node")), len(cluster.removed())
        running = {pod.uid for pod in cluster.pods() if pod.node}
        cluster.add(*objects)
        cluster.settle()
        cluster.wait("10m")

        zone_of = {
            n["metadata"]["name"]: n["metadata"]["labels"][ZONE] for n in cluster.all("Node")
        }
        bound = [pod for pod in cluster.pods() if pod.node]
        for gang, count in Counter(pod.shape.gang.key.name for pod in bound).items():
            minimum, key = terms[gang]
            zones = {zone_of[pod.node] for pod in bound if pod.shape.gang.key.name == gang}
            assert count >= minimum
            assert len(zones) == 1 or not key
        assert set(zone_of) - nodes <= {pod.node for pod in bound}
        if len(cluster.removed()) > evicted:
            assert any(pod.uid not in running for pod in bound)
