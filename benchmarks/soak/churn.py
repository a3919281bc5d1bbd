"""The work that comes and goes: pods, reservations, and the fleet's replicas."""

import heapq
import itertools
import math
import random
import time
from collections import Counter

from benchmarks.soak.clusters import FLEET_WORKLOADS, HUB, MEMBERS, OURS, SHARED, URGENT
from moorage.sandbox.errors import carrying_on
from moorage.sandbox.karmada import WorkApplier, reconcile_hub, report_status
from tests.support.builders import pod, reservation
from tests.support.live import LiveCluster
from tests.support.live_fleets import DEPLOYMENTS
from tests.support.replicas import PODS, RESERVATIONS

_APPS = ("web", "api", "batch")
_WAVE_SECONDS = 300  # The two pools are busy by turns, so that quota is lent and reclaimed.


class Churn:
    """Each cluster is offered a little more than it can hold, so that any spare room is taken."""

    def __init__(self, clusters: dict[str, LiveCluster], seed: int) -> None:
        self.created = Counter[str]()
        self.deleted: set[str] = set()  # The uids of what the churn itself has removed.
        self._clusters, self._random = clusters, random.Random(seed)
        self._endings: list[tuple[float, str, str, str]] = []
        self._numbers, self._steps = itertools.count(), itertools.count()
        self._replicas = dict(FLEET_WORKLOADS)
        self._began = time.monotonic()
        hub = clusters[HUB].client
        self._appliers = [WorkApplier(hub, name, clusters[name].client) for name in MEMBERS]

    def step(self) -> None:
        """Make about five seconds' worth of changes."""
        while self._endings and self._endings[0][0] <= time.monotonic():
            _, member, path, uid = heapq.heappop(self._endings)
            self.deleted.add(uid)
            self._clusters[member].client.delete_if_present(path)
        for member in MEMBERS:
            self._add_shared_pod(member)
            if self._random.random() < 0.15:
                self._add_reservation(member)
            if self._random.random() < 0.35:
                self._add_pool_pod(member)
        if next(self._steps) % 2:  # This is never left to chance, so the hub always has work.
            self._scale()

    def play_karmada(self) -> None:
        """Run the stand-ins once. Left to follow every change, they would take most of a core."""
        hub = self._clusters[HUB].client
        with carrying_on("Karmada's stand-in"):
            reconcile_hub(hub, MEMBERS)
            for name, applier in zip(MEMBERS, self._appliers, strict=True):
                applier.deliver()
                report_status(hub, name, self._clusters[name].client)

    def _add_shared_pod(self, member: str) -> None:
        choose, number = self._random.choice, next(self._numbers)
        built = pod(
            f"pod-{number}",
            cpu=choose((1, 1, 2)),
            memory=f"{100_000 + number}Ki",  # No two pods are equal, so caches must let them go.
            app=choose(_APPS),
            priority_class=URGENT if self._random.random() < 0.1 else None,
            node_selector={"team": SHARED},
            spec=OURS,
        )
        self._add(member, PODS, built, self._random.uniform(20, 90))

    def _add_pool_pod(self, member: str) -> None:
        wave = math.sin(2 * math.pi * (time.monotonic() - self._began) / _WAVE_SECONDS)
        team = "general" if self._random.random() < (1 + wave) / 2 else "committed"
        name, cpu = f"pod-{next(self._numbers)}", self._random.choice((1, 2, 3))
        built = pod(name, cpu=cpu, node_selector={"team": team}, spec=OURS)
        self._add(member, PODS, built, self._random.uniform(40, 200))

    def _add_reservation(self, member: str) -> None:
        built = reservation(
            f"reservation-{next(self._numbers)}",
            cpu=self._random.choice((2, 3)),
            memory="1Gi",
            owners={"app": self._random.choice(_APPS[:2])},
            once=self._random.random() < 0.3,
            policy="Restricted",
            node_selector={"team": SHARED},
        )
        built["spec"]["template"]["spec"] |= OURS
        self._add(member, RESERVATIONS, built, self._random.uniform(30, 150))

    def _add(self, member: str, collection: str, built: dict, seconds: float) -> None:
        metadata = self._clusters[member].request("POST", collection, built)["metadata"]
        path = f"{collection}/{metadata['name']}"
        heapq.heappush(self._endings, (time.monotonic() + seconds, member, path, metadata["uid"]))
        self.created[f"{built['kind'].lower()}s"] += 1

    def _scale(self) -> None:
        name = self._random.choice(list(FLEET_WORKLOADS))
        near = [count for count in range(3, 12) if 0 < abs(count - self._replicas[name]) <= 3]
        replicas = self._replicas[name] = self._random.choice(near)
        patch = {"spec": {"replicas": replicas}}
        self._clusters[HUB].request("PATCH", f"{DEPLOYMENTS}/{name}", patch)
        self.created["changes of scale"] += 1
