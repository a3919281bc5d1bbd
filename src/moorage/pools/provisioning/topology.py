"""One empty node, on which the usual rules say which pods may share a machine."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod, RequiredNodeAffinity, Shape
from moorage.api.core.pod_affinity import AffinityTerm, PodSelector, SpreadConstraint
from moorage.api.meta.indexes import SelectorIndex
from moorage.api.meta.selectors import HOSTNAME
from moorage.ledger.arrays import Mask, Points, Rows, as_rows
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.filter import Fit
from moorage.placement.framework import IncomingPod
from moorage.pools.offerings.offerings import Offerings
from moorage.pools.provisioning.binpack import UNCAPPED

# Another node can always be bought, so an empty one is there for spread to count.
_NEW, _EMPTY, _ELSEWHERE = range(3)


class HostnameTopology:
    """It knows nothing of resources, and only the rules that stop at one node."""

    def __init__(self, cluster: Ledger, shapes: Sequence[Shape]) -> None:
        self._ledger = ledger = Ledger(beside=cluster)
        for name in map(str, (_NEW, _EMPTY, _ELSEWHERE)):
            ledger.set_node(name, Node(name, labels={HOSTNAME: name}, allocatable={}))
        self._uids = map(str, count())
        local = {shape: _local(shape) for shape in shapes}
        selectors = [rule.pods for each in local.values() for rule in each.terms + each.spreads]
        watched = selected_by(cluster, selectors, shapes)
        self._local = {k: v for k, v in local.items() if k in watched or any(_rules(v))}
        with ledger.trial():  # So that each fit knows of every term.
            for shape in self._local.values():
                self._put(shape, _ELSEWHERE)
        self._fits = {k: Fit(IncomingPod(ledger, v)) for k, v in self._local.items()}
        attractions = {
            t: None
            for each in local.values()
            for t in each.terms
            if not t.is_required_anti_affinity
        }
        self.has_attractions = bool(attractions)
        for term in attractions:
            for population in cluster.topology.with_labels(term.pods.labels):
                if population.rows:
                    self._put(replace(_local(population.shape), terms=()), _ELSEWHERE)

    def is_attracted(self, shape: Shape) -> bool:
        return shape in self._local and any(
            not term.is_required_anti_affinity for term in self._local[shape].terms
        )

    def family_of(self, shape: Shape) -> Hashable:
        return _rules(self._local[shape])

    def cap_of(self, shape: Shape) -> int:
        """How many such pods a node can hold alone."""
        if shape not in self._local:
            return UNCAPPED
        enough = 1 + min(1000, max((s.max_skew for s in self._local[shape].spreads), default=1))
        with self.cleared():
            added = self.add(shape, enough)
        return UNCAPPED if added == enough else added

    @contextmanager
    def cleared(self) -> Iterator[None]:
        with self._ledger.trial():
            yield

    def add(self, shape: Shape, wanted: int) -> int:
        """Returns how many the node took."""
        if shape not in self._local:
            return wanted
        for added in range(wanted):
            if not self._fits[shape].admits_given_room(_NEW):
                return added
            self._put(self._local[shape], _NEW)
        return wanted

    def note_placed(self, shapes: Iterable[Shape]) -> None:
        """Pods that must join their like can no longer be the first."""
        for shape in shapes:
            if shape in self._local:
                self._put(self._local[shape], _ELSEWHERE)

    def _put(self, shape: Shape, row: int) -> None:
        self._ledger.add(PodInfo(Pod("", uid=next(self._uids), shape=shape), shape, row))


def selected_by(
    ledger: Ledger, selectors: Iterable[PodSelector], shapes: Iterable[Shape]
) -> set[Shape]:
    index: SelectorIndex[PodSelector] = SelectorIndex()
    for each in dict.fromkeys(selectors):
        index.add(each, each.labels)
    return {
        shape
        for shape in shapes
        if any(ledger.selectors.selects(each, shape) for each in index.candidates(shape.labels))
    }


def _rules(shape: Shape) -> tuple[Hashable, ...]:
    return shape.terms, shape.spreads, shape.needs.ports, shape.needs.disks


def _local(shape: Shape) -> Shape:
    return replace(
        shape,
        needs=replace(shape.needs, nodes=RequiredNodeAffinity()),
        terms=tuple(t for t in shape.terms if t.required and t.topology_key == HOSTNAME),
        spreads=tuple(
            each._replace(min_domains=1)
            for each in shape.spreads
            if each.required and each.topology_key == HOSTNAME
        ),
        claims=(),
    )


class NodeRequirements(NamedTuple):
    """What pods of one shape ask of a new node."""

    shape: Shape  # With the preferences that are being insisted on as requirements.
    offers: Mask


class Batch(NamedTuple):
    want: NodeRequirements
    pods: list[Pod]


class DomainTopology:
    def __init__(self, ledger: Ledger, offerings: Offerings, ranks: Points, usable: Rows) -> None:
        """Offers of lower rank are preferred. Pods may also go to the `usable` nodes."""
        self._ledger, self._offerings, self._ranks, self._usable = ledger, offerings, ranks, usable
        self.batches: dict[tuple[Shape, int], Batch] = {}
        self.order: list[Pod] = []  # The pods with a domain, in an order that their rules allow.
        self.seats: dict[str, int] = {}  # By uid: those for which another's new node made way.
        self._probes: dict[int, list[int]] = {}  # The offers that stand in each domain.

    def settle(self, pods: Sequence[Pod], wants: Mapping[Shape, NodeRequirements]) -> None:
        keys, wide = self._wide_shapes([want.shape for want in wants.values()])
        waiting = []
        for pod in pods:
            want = wants[pod.shape]
            if want.shape in wide:
                waiting.append(pod)
            else:
                self._add(pod, want, -1)
        if waiting:
            codes = np.array([self._offerings.label(key) for key in keys])
            self._domains = np.unique(codes, axis=1, return_inverse=True)[1].ravel()
            with self._ledger.trial():
                self._place(waiting, {pod.shape: wants[pod.shape] for pod in waiting})

    def _wide_shapes(self, shapes: list[Shape]) -> tuple[list[str], set[Shape]]:
        keys, wide, repelling = set(), set(), []
        for shape in shapes:
            repelling += [
                t.pods
                for t in shape.terms
                if t.is_required_anti_affinity and t.topology_key != HOSTNAME
            ]
            objections = [
                term
                for term in self._ledger.topology.terms_about(shape)
                if term.is_required_anti_affinity
            ]
            rules: list[AffinityTerm | SpreadConstraint] = [
                *shape.terms,
                *shape.spreads,
                *objections,
            ]
            if own := {each.topology_key for each in rules if each.required} - {HOSTNAME}:
                keys |= own
                wide.add(shape)
        return sorted(keys), wide | selected_by(self._ledger, repelling, shapes)

    def _place(self, pods: list[Pod], wants: Mapping[Shape, NodeRequirements]) -> None:
        ledger = self._ledger
        by_offers: dict[bytes, dict[int, int]] = {}
        for want in wants.values():
            if (key := want.offers.tobytes()) not in by_offers:
                by_offers[key] = self._open_probes(want.offers)
        wide = {shape: _wide_only(want.shape) for shape, want in wants.items()}
        with ledger.trial():  # So that each fit knows of every term.
            for pod in {pod.shape: pod for pod in pods}.values():
                ledger.add(PodInfo(pod, wide[pod.shape], int(ledger.nodes.rows[0])))
        choosers = {
            shape: _Chooser(
                ledger, want.shape, wide[shape], by_offers[want.offers.tobytes()], self._usable
            )
            for shape, want in wants.items()
        }
        for pod in pods:
            chooser, want = choosers[pod.shape], wants[pod.shape]
            if (row := chooser.existing_node()) is not None:
                ledger.add(PodInfo(pod, pod.shape, row))
                self.seats[pod.uid] = row
            elif (row := chooser.probe()) is not None:
                ledger.add(PodInfo(pod, wide[pod.shape], row))
                self._add(pod, want, chooser.domain_at[row])
            else:
                continue
            self.order.append(pod)

    def _open_probes(self, offers: Mask) -> dict[int, int]:
        """The domain of each probe that stands for these offers, by row and best first."""
        rows = np.flatnonzero(offers)
        rows = rows[np.argsort(self._ranks[rows], kind="stable")]
        firsts = np.sort(np.unique(self._domains[rows], return_index=True)[1])
        probes = {}
        for best in rows[firsts].tolist():
            domain = int(self._domains[best])
            known = self._probes.setdefault(domain, [])
            chosen = next((each for each in known if offers[each]), best)
            name, offer = f"offer/{chosen}", self._offerings.items[chosen]
            if chosen not in known:
                known.append(chosen)
                self._ledger.set_node(name, replace(offer.as_node(name), allocatable={}))
            probes[self._ledger.row_of(name)] = domain
        return probes

    def _add(self, pod: Pod, want: NodeRequirements, domain: int) -> None:
        batch = self.batches.get((pod.shape, domain))
        if batch is None:
            if domain >= 0:
                want = NodeRequirements(want.shape, want.offers & (self._domains == domain))
            batch = self.batches[pod.shape, domain] = Batch(want, [])
        batch.pods.append(pod)


class _Chooser:
    def __init__(
        self, ledger: Ledger, whole: Shape, wide: Shape, domain_at: dict[int, int], usable: Rows
    ) -> None:
        self.domain_at = domain_at
        self._probes = as_rows(list(domain_at))
        self._wide = Fit(IncomingPod(ledger, wide))
        self._roomy = usable[self._wide.demand.fits(usable)]
        if len(self._roomy):
            self._whole = Fit(IncomingPod(ledger, whole))
            self._roomy = self._roomy[np.isin(self._roomy, self._whole.allowed.rows)]

    def existing_node(self) -> int | None:
        rows = self._whole.feasible(self._roomy) if len(self._roomy) else self._roomy
        return int(rows[0]) if len(rows) else None

    def probe(self) -> int | None:
        rows = self._wide.feasible_given_room(self._probes)
        return int(rows[0]) if len(rows) else None


def _wide_only(shape: Shape) -> Shape:
    return replace(
        shape,
        needs=replace(shape.needs, ports=(), disks=()),
        terms=tuple(t for t in shape.terms if t.required and t.topology_key != HOSTNAME),
        spreads=tuple(each for each in shape.spreads if each.topology_key != HOSTNAME),
        claims=(),
    )
