"""Price a plan's nodes, and find two figures to hold that against, without Moorage's own code."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import highspy
import numpy as np
from workloads.machines import CATEGORIES, OLD_GENERATION, room_of
from workloads.objects import INSTANCE_TYPE, Json

from moorage.api.meta.quantity import parse_resources

PodSize = tuple[int, int]  # Millicores and MiB.


def size_of(pod_spec: Json) -> PodSize:
    """Return the requests of a pod's first container."""
    requests = parse_resources(pod_spec["containers"][0]["resources"]["requests"], "requests")
    return requests["cpu"], requests["memory"] >> 20


class AllowedTypes:
    """The instance types that the benchmarks' pool allows, with their room and on-demand prices.

    `daemons` is the millicores, MiB and pods that DaemonSets take on every node.
    """

    def __init__(self, catalog: Json, daemons: tuple[int, int, int] = (0, 0, 0)) -> None:
        types = [
            entry
            for entry in catalog["spec"]["instanceTypes"]
            if _is_allowed(entry["labels"]) and _prices_of(entry)
            if np.greater(room_of(entry), daemons).all()
        ]
        self._rows = {entry["name"]: row for row, entry in enumerate(types)}
        self._room = np.array([room_of(entry) for entry in types], dtype=float) - daemons
        self._prices = np.array([min(_prices_of(entry)) for entry in types])

    def rows(self) -> Iterator[tuple[str, list[float], float]]:
        """Yield each type's name, its room in millicores, MiB and pods, and its price."""
        return zip(self._rows, self._room.tolist(), self._prices.tolist(), strict=True)

    def lower_bound(self, pods: Sequence[PodSize]) -> float:
        """Return what the pods would cost if they and the nodes could be cut up at will."""
        model = highspy.Highs()
        model.silent()
        nodes = model.addVariables(len(self._prices), lb=0)
        demands = np.array([(*size, 1.0) for size in pods]).sum(axis=0)
        for room, demand in zip(self._room.T, demands, strict=True):
            model.addConstr((nodes * room).sum() >= demand)
        model.minimize((nodes * self._prices).sum())
        return float(model.getObjectiveValue())

    def first_fit(self, pods: Sequence[PodSize]) -> float:
        """Return the price of packing as Karpenter does, before any consolidation.

        The largest pod goes first, to the claim with the fewest pods that some type can still hold.
        """
        claims: list[np.ndarray] = []
        for size in sorted(pods, reverse=True):
            request = np.array([*size, 1.0])
            claims.sort(key=lambda claim: claim[2])
            for claim in claims:
                if self._holding(claim + request).any():
                    claim += request
                    break
            else:
                claims.append(request)
        return float(sum(self._prices[self._holding(claim)].min() for claim in claims))

    def price_paid(self, nodes: Sequence[Json], pods: Sequence[Json]) -> float:
        """Return the nodes' price. Raise `ValueError` unless they really hold all these pods."""
        used: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
        for pod in pods:
            used[pod["spec"].get("nodeName")] += (*size_of(pod["spec"]), 1)
        total = 0.0
        for metadata in (node["metadata"] for node in nodes):
            name, instance_type = metadata["name"], metadata["labels"][INSTANCE_TYPE]
            if (row := self._rows.get(instance_type)) is None:
                raise ValueError(f"{name} is a {instance_type}, which the pool does not allow")
            if (used.pop(name, 0) > self._room[row]).any():
                raise ValueError(f"{name} holds more than a {instance_type} has room for")
            total += self._prices[row]
        if used:
            raise ValueError(f"{sum(left[2] for left in used.values()):.0f} pods are on no node")
        return float(total)

    def _holding(self, amounts: np.ndarray) -> np.ndarray:
        return (self._room >= amounts).all(axis=1)


def _is_allowed(labels: Json) -> bool:
    return (
        labels["kubernetes.io/arch"] == "amd64"
        and labels.get("karpenter.k8s.aws/instance-category") in CATEGORIES
        and int(labels["karpenter.k8s.aws/instance-generation"]) > OLD_GENERATION
    )


def _prices_of(instance_type: Json) -> list[float]:
    offerings = instance_type["offerings"]
    return [offering["price"] for offering in offerings if offering["capacityType"] == "on-demand"]
