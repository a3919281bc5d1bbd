"""Put prices on the parts of one cluster's nodes, and add them up into named shares."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from moorage.api.core.gpus import counts_gpus
from moorage.api.moorage.reservation_set import SET_LABEL
from moorage.questions.cost.grouping import Grouping, GroupNames
from moorage.questions.cost.node_parts import (
    Amounts,
    NodeParts,
    Parts,
    Rows,
    amounts_of,
    ratio,
    sum_by,
)
from moorage.questions.cost.result import NO_NAME, Share, make_share
from moorage.questions.plan.bill import Commitment
from moorage.questions.plan.plan import Answer
from moorage.questions.plan.usage import PodSet, pool_of

# These are OpenCost's default hourly prices of a core, a GiB and a GPU, here for a millicore, a
# byte and a GPU. Only their ratio matters, since they are scaled to sum to each node's price.
_BASE_RATES = np.array([0.031611 / 1000, 0.004237 / 2**30, 0.95])


class ClusterAllocation:
    """Works out the shares of one cluster's bill. All work on pods is done on arrays."""

    def __init__(self, name: str, answer: Answer) -> None:
        self._name, self._answer = name, answer
        self.parts = NodeParts(answer)
        self._pools = [*(pool_of(node) or NO_NAME for node in answer.pod_index.nodes), NO_NAME]
        self._splits = _price_splits(self.parts.sizes)

        bill, count = answer.summary.bill, len(self._pools)
        priced = bill.nodes if bill else []
        rows = self.parts.rows(node.name for node in priced)
        # A node costs what it adds to the bill, plus its parts of the commitments.
        self._prices = np.zeros(count)
        self._prices[rows] = [node.price or 0 for node in priced]
        self._is_unpriced = np.ones(count, bool)
        self._is_unpriced[rows] = [node.price is None for node in priced]
        self._is_partly_known = np.zeros(count, bool)
        self._commitments: list[tuple[Commitment, Amounts]] = []
        for commitment in bill.commitments if bill else ():
            taken = np.zeros(count)
            taken[rows] = [node.prepaid_by.get(commitment.pool, 0) for node in priced]
            # Pools whose quotas name different resources may together take more than the whole.
            self._prices += (commitment.price or 0) * taken / max(1, taken.sum())
            self._is_partly_known |= (taken > 0) & (commitment.price is None)
            self._commitments.append((commitment, taken))

    def groups(self, grouping: Grouping) -> list[Share]:
        pod_sets, pods, set_of_pod = self._pods(daemons=False)
        if grouping.kind == "pool":
            return self._shares(pods, pods.rows, self._pools, are_pods=True)
        names = map(GroupNames(self._answer.simulation.cluster, grouping).of_pods, pod_sets)
        return self._shares(pods, set_of_pod, list(names), are_pods=True)

    def daemons(self) -> list[Share]:
        pod_sets, pods, set_of_pod = self._pods(daemons=True)
        return self._shares(pods, set_of_pod, list(map(_daemon_name, pod_sets)), are_pods=True)

    def reserved_idle(self) -> list[Share]:
        sets = {one.name: one.labels.get(SET_LABEL) for one in self._answer.pod_index.reservations}
        names = [
            f"ReservationSet/{owner}" if (owner := sets[use.name]) else f"Reservation/{use.name}"
            for use in self.parts.reservations
        ]
        return self._shares(self.parts.reserved, np.arange(len(names)), names)

    def unrequested(self) -> list[Share]:
        return self._shares(self.parts.free, self.parts.free.rows, self._pools)

    def prepaid_idle(self) -> list[Share]:
        return [self._idle_part(one, taken) for one, taken in self._commitments if one.used < 1]

    def _idle_part(self, commitment: Commitment, taken: Amounts) -> Share:
        """Return what is idle of a commitment, of which each node takes the part in `taken`."""
        # Its nodes show what hardware it pays for. A quota often names only CPUs, or sets a limit
        # on memory that is never reached, so it is used only if there is no node.
        if taken.any():
            split = np.average(self._splits, axis=0, weights=taken)
        else:
            gpus = sum(amount for name, amount in commitment.quota.items() if counts_gpus(name))
            [split] = _price_splits(amounts_of([(commitment.quota, gpus)]))
        prices = ((commitment.price or 0) * (1 - commitment.used) * split).tolist()
        is_unknown = commitment.price is None
        return make_share(commitment.pool, prices, cluster=self._name, has_unknown=is_unknown)

    def _pods(self, *, daemons: bool) -> tuple[list[PodSet], Parts, Rows]:
        """Return the sets and parts of the daemons or of the other pods, and each pod's set."""
        pod_sets, counts, pods = self.parts.pod_sets, self.parts.pod_counts, self.parts.pods
        chosen = [one for one in pod_sets if one.shape.is_daemon_or_static == daemons]
        is_chosen = np.array([one.shape.is_daemon_or_static == daemons for one in pod_sets], bool)
        mask = np.repeat(is_chosen, counts)
        set_of_pod = np.repeat(np.arange(len(chosen)), counts[is_chosen])
        return chosen, Parts(pods.rows[mask], pods.fractions[mask]), set_of_pod

    def _shares(
        self, parts: Parts, keys: Rows, names: Sequence[str], *, are_pods: bool = False
    ) -> list[Share]:
        """Add up the prices of parts by name. The name of part `i` is `names[keys[i]]`."""
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        groups = np.fromiter(map(numbers.__getitem__, names), np.intp)[keys]
        rows, of_price = parts.rows, parts.fractions * self._splits[parts.rows]
        takes_some = of_price.sum(axis=1) > 0
        prices = sum_by(groups, of_price * self._prices[rows, np.newaxis], len(numbers))

        def count(chosen: NDArray[np.bool_]) -> list[int]:
            counts: list[int] = np.bincount(groups[chosen], minlength=len(numbers)).tolist()
            return counts

        # A group is listed even if its pods take nothing, but idle room is not.
        members = count(takes_some | are_pods)
        unpriced = count(takes_some & self._is_unpriced[rows])
        partly_known = count(takes_some & self._is_partly_known[rows])
        return [
            make_share(
                name,
                by_resource,
                cluster=self._name,
                pods=members[number] if are_pods else 0,
                has_unpriced_node=unpriced[number] > 0,
                has_unknown=partly_known[number] > 0,
            )
            for (name, number), by_resource in zip(numbers.items(), prices.tolist(), strict=True)
            if members[number]
        ]


def _daemon_name(pod_set: PodSet) -> str:
    """Name a daemon by its workload. Static pods are named after their nodes, so go together."""
    is_static = pod_set.workload.kind == "Pod"
    return f"static pods in {pod_set.shape.namespace}" if is_static else str(pod_set.workload)


def _price_splits(sizes: Amounts) -> Amounts:
    """Return for each size which part of its price is for CPU, for memory and for GPUs."""
    weighted = sizes * _BASE_RATES
    weighted[~weighted.any(axis=1), 0] = 1  # A node that offers nothing must still be paid for.
    return ratio(weighted, weighted.sum(axis=1, keepdims=True))
