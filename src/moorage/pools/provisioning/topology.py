"""Apply pod affinity, spread and host ports to nodes that do not exist yet.

`DomainTopology` first gives each pod a domain, such as a zone. `HostnameTopology` then says which
pods may share one node.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod, PodSelector, RequiredNodeAffinity, Shape
from moorage.api.meta.selectors import HOSTNAME, SelectorIndex
from moorage.ledger.arrays import Mask, Points, Rows, as_rows
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.filter import Fit
from moorage.placement.framework import IncomingPod
from moorage.pools.offerings import Offerings
from moorage.pools.provisioning.binpack import UNCAPPED

# These are the rows of the node being filled, an empty node, and one that stands for all others.
# Spread constraints count the empty one, because another node can always be launched.
_NEW, _EMPTY, _ELSEWHERE = range(3)
# These stand for the domain of a batch whose pods have no rules about domains.
_ANY_DOMAIN, _WITH_FOLLOWERS = -1, -2


class HostnameTopology:
    """Tries pods on one new node, by the rules that concern a single node, ignoring resources."""

    def __init__(self, cluster: Ledger, shapes: Sequence[Shape], offerings: Offerings) -> None:
        self._ledger = ledger = Ledger(beside=cluster)
        for name in map(str, (_NEW, _EMPTY, _ELSEWHERE)):
            ledger.set_node(name, Node(name, labels={HOSTNAME: name}, allocatable={}))
        self._uids = map(str, count())
        local = {shape: _local(shape) for shape in shapes}
        # A pod that follows a daemon has only offerings that run it, so any new node will do.
        for shape in filter(offerings.daemons.is_followed_by, shapes):
            repelling = (term for term in local[shape].terms if term.is_required_anti_affinity)
            local[shape] = replace(local[shape], terms=tuple(repelling))
        selectors = [rule.pods for shape in local.values() for rule in shape.terms + shape.spreads]
        watched = selected_by(cluster, selectors, shapes)
        relevant = [shape for shape in local if shape in watched or any(_rules(local[shape]))]
        self._local = {shape: local[shape] for shape in relevant}
        with ledger.trial():  # A fit knows only the terms that the ledger has seen.
            for shape in self._local.values():
                self._put(shape, _ELSEWHERE)
        self._fits = {shape: Fit(IncomingPod(ledger, local[shape])) for shape in relevant}
        terms = dict.fromkeys(term for shape in local.values() for term in shape.terms)
        attractions = [term for term in terms if not term.is_required_anti_affinity]
        self.has_attractions = bool(attractions)
        for term in attractions:
            for placed in cluster.topology.with_labels(term.pods.labels):
                if placed.rows:
                    self._put(replace(_local(placed.shape), terms=()), _ELSEWHERE)

    def is_attracted(self, shape: Shape) -> bool:
        """Say whether the pod must share its node with some other pod."""
        terms = self._local[shape].terms if shape in self._local else ()
        return any(not term.is_required_anti_affinity for term in terms)

    def groups(self) -> dict[Shape, PodSelector]:
        """Map the pods that affinity ties together, even indirectly, to one key for them all."""
        index: SelectorIndex[PodSelector] = SelectorIndex()
        wanted = {
            shape: [term.pods for term in local.terms if term.weight > 0]
            for shape, local in self._local.items()
        }
        parents = {pods: pods for selectors in wanted.values() for pods in selectors}
        for pods in parents:
            index.add(pods, pods.labels)

        def root(pods: PodSelector) -> PodSelector:
            while parents[pods] != pods:
                pods = parents[pods]
            return pods

        selects = self._ledger.selectors.selects
        for shape, ties in wanted.items():
            ties += (pods for pods in index.candidates(shape.labels) if selects(pods, shape))
            for pods in ties[1:]:
                parents[root(pods)] = root(ties[0])
        return {shape: root(ties[0]) for shape, ties in wanted.items() if ties}

    def family_of(self, shape: Shape) -> Hashable:
        """Return a key that is equal for pods with the same single-node rules."""
        return _rules(self._local[shape])

    def cap_of(self, shape: Shape) -> int:
        """Return how many such pods the rules allow on an otherwise empty node."""
        if shape not in self._local:
            return UNCAPPED
        skew = max((spread.max_skew for spread in self._local[shape].spreads), default=1)
        enough = 1 + min(1000, skew)
        with self.trial():
            added = self.add(shape, enough)
        return UNCAPPED if added == enough else added

    def trial(self) -> AbstractContextManager[None]:
        """Take the pods that were added in this context off the new node again at its end."""
        return self._ledger.trial()

    def add(self, shape: Shape, wanted: int) -> int:
        """Put up to `wanted` such pods on the new node, and return how many it took."""
        if shape not in self._local:
            return wanted
        for added in range(wanted):
            if not self._fits[shape].admits_given_room(_NEW):
                return added
            self._put(self._local[shape], _NEW)
        return wanted

    def note_placed(self, shapes: Iterable[Shape]) -> None:
        """Record pods as placed elsewhere, so that no later pod is the first of its group."""
        for shape in shapes:
            if shape in self._local:
                self._put(self._local[shape], _ELSEWHERE)

    def _put(self, shape: Shape, row: int) -> None:
        self._ledger.add(PodInfo(Pod("", uid=next(self._uids), shape=shape), shape, row))


def selected_by(
    ledger: Ledger, selectors: Iterable[PodSelector], shapes: Iterable[Shape]
) -> set[Shape]:
    """Return the shapes that any of the selectors selects."""
    index: SelectorIndex[PodSelector] = SelectorIndex()
    for selector in dict.fromkeys(selectors):
        index.add(selector, selector.labels)
    selects = ledger.selectors.selects
    return {
        shape
        for shape in shapes
        if any(selects(pods, shape) for pods in index.candidates(shape.labels))
    }


def _rules(shape: Shape) -> tuple[Hashable, ...]:
    return shape.terms, shape.spreads, shape.needs.ports, shape.needs.disks


def _local(shape: Shape) -> Shape:
    """Return the shape with only the required rules that concern a single node."""
    needs = replace(shape.needs, nodes=RequiredNodeAffinity())
    terms = tuple(term for term in shape.terms if term.required and term.topology_key == HOSTNAME)
    per_node = (rule for rule in shape.spreads if rule.required and rule.topology_key == HOSTNAME)
    spreads = tuple(spread._replace(min_domains=1) for spread in per_node)
    return replace(shape, needs=needs, terms=terms, spreads=spreads, claims=())


class NodeRequirements(NamedTuple):
    """What pods of one shape ask of a new node."""

    shape: Shape  # In a strict attempt, its preferences have been made requirements.
    mask: Mask  # The offerings that the pods may use.


class Batch(NamedTuple):
    """Pods of one shape that were given the same domain."""

    required: NodeRequirements
    pods: list[Pod]


class DomainTopology:
    """Gives each pod a domain that its rules allow, and batches the pods by shape and domain.

    Offerings of lower rank are preferred. Pods may also go to the existing nodes in `usable`.
    """

    def __init__(self, ledger: Ledger, offerings: Offerings, ranks: Points, usable: Rows) -> None:
        self._ledger, self._offerings, self._ranks, self._usable = ledger, offerings, ranks, usable
        self.batches: dict[tuple[Shape, int], Batch] = {}
        self.order: list[Pod] = []  # The pods with a domain, in an order that their rules allow.
        # By uid, the rows of pods that fit an existing node once other pods have new ones.
        self.on_existing_nodes: dict[str, int] = {}
        self._stand_ins: dict[int, list[int]] = {}  # The offerings that represent each domain.
        self._narrowed: dict[tuple[int, int], Mask] = {}  # By a mask's `id` and a domain.

    def assign(self, pods: Sequence[Pod], by_shape: Mapping[Shape, NodeRequirements]) -> None:
        keys, wide = self._shapes_with_domains([wanted.shape for wanted in by_shape.values()])
        waiting, for_followers = [], self._where_followers_can_go(by_shape) if wide else {}
        for pod in pods:
            wanted = by_shape[pod.shape]
            if wanted.shape in wide:
                waiting.append(pod)
            elif narrowed := for_followers.pop(pod.shape, None):
                self._add(pod, narrowed, _WITH_FOLLOWERS)
            else:
                self._add(pod, wanted, _ANY_DOMAIN)
        if waiting:
            self._domains = self._offerings.domains(keys)
            with self._ledger.trial():
                self._place(waiting, {pod.shape: by_shape[pod.shape] for pod in waiting})

    def _shapes_with_domains(self, shapes: list[Shape]) -> tuple[list[str], set[Shape]]:
        """Return the topology keys wider than a node, and the shapes that their rules concern."""
        keys, wide, repelling = set(), set(), []
        for shape in shapes:
            anti = (term for term in shape.terms if term.is_required_anti_affinity)
            repelling += [term.pods for term in anti if term.topology_key != HOSTNAME]
            about = self._ledger.topology.terms_about(shape)
            repelled_by = tuple(term for term in about if term.is_required_anti_affinity)
            rules = shape.terms + shape.spreads + repelled_by
            if own := {rule.topology_key for rule in rules if rule.required} - {HOSTNAME}:
                keys |= own
                wide.add(shape)
        return sorted(keys), wide | selected_by(self._ledger, repelling, shapes)

    def _where_followers_can_go(
        self, by_shape: Mapping[Shape, NodeRequirements]
    ) -> dict[Shape, NodeRequirements]:
        """Narrow the pods that others must be near to the domains where those can get a node.

        One such pod there is enough, so its replicas are left free.
        """
        narrowed: dict[Shape, NodeRequirements] = {}
        for follower, (_, mask) in by_shape.items():
            terms = (term for term in follower.terms if term.required and term.weight > 0)
            for term in (term for term in terms if term.topology_key != HOSTNAME):
                domains = self._offerings.label(term.topology_key)
                near = np.isin(domains, domains[mask])
                leaders = () if near.all() else selected_by(self._ledger, [term.pods], by_shape)
                for leader in leaders:
                    wanted = narrowed.get(leader, by_shape[leader])
                    if (wanted.mask & near).any() and (wanted.mask & ~near).any():
                        narrowed[leader] = wanted._replace(mask=wanted.mask & near)
        return narrowed

    def _place(self, pods: list[Pod], by_shape: Mapping[Shape, NodeRequirements]) -> None:
        ledger = self._ledger
        by_mask: dict[int, dict[int, int]] = {}
        for wanted in by_shape.values():
            if (key := id(wanted.mask)) not in by_mask:
                by_mask[key] = self._add_stand_ins(wanted.mask)
        wide = {shape: _wide_only(ledger, wanted.shape) for shape, wanted in by_shape.items()}
        with ledger.trial():  # A fit knows only the terms that the ledger has seen.
            for pod in {pod.shape: pod for pod in pods}.values():
                ledger.add(PodInfo(pod, wide[pod.shape], int(ledger.nodes.rows[0])))
        choosers = {}
        for shape, (whole, mask) in by_shape.items():
            domain_at = by_mask[id(mask)]
            choosers[shape] = _DomainChooser(ledger, whole, wide[shape], domain_at, self._usable)
        for pod in pods:
            chooser, wanted = choosers[pod.shape], by_shape[pod.shape]
            if (row := chooser.existing_node()) is not None:
                ledger.add(PodInfo(pod, pod.shape, row))
                self.on_existing_nodes[pod.uid] = row
            elif (row := chooser.new_node()) is not None:
                ledger.add(PodInfo(pod, wide[pod.shape], row))
                self._add(pod, wanted, chooser.domain_at[row])
            else:
                continue
            self.order.append(pod)

    def _add_stand_ins(self, mask: Mask) -> dict[int, int]:
        """Add a node for each domain of these offerings. Map its row to the domain, best first."""
        rows = np.flatnonzero(mask)
        rows = rows[np.argsort(self._ranks[rows], kind="stable")]
        firsts = np.sort(np.unique(self._domains[rows], return_index=True)[1])
        stand_ins = {}
        for best in rows[firsts].tolist():
            domain = int(self._domains[best])
            known = self._stand_ins.setdefault(domain, [])
            chosen = next((row for row in known if mask[row]), best)
            name = f"offer/{chosen}"
            if chosen not in known:
                known.append(chosen)
                node = self._offerings.as_node(chosen, name)
                self._ledger.set_node(name, replace(node, allocatable={}))
            stand_ins[self._ledger.row_of(name)] = domain
        return stand_ins

    def _add(self, pod: Pod, wanted: NodeRequirements, domain: int) -> None:
        batch = self.batches.get((pod.shape, domain))
        if batch is None:
            if domain >= 0:
                if (key := (id(wanted.mask), domain)) not in self._narrowed:
                    self._narrowed[key] = wanted.mask & (self._domains == domain)
                wanted = NodeRequirements(wanted.shape, self._narrowed[key])
            batch = self.batches[pod.shape, domain] = Batch(wanted, [])
        batch.pods.append(pod)


class _DomainChooser:
    """Finds the next pod of one shape an existing node, or else the stand-in for a new one."""

    def __init__(
        self, ledger: Ledger, whole: Shape, wide: Shape, domain_at: dict[int, int], usable: Rows
    ) -> None:
        self.domain_at = domain_at
        self._stand_ins = as_rows(list(domain_at))
        self._wide = Fit(IncomingPod(ledger, wide))
        self._with_room = usable[self._wide.demand.fits(usable)]
        if len(self._with_room):
            self._whole = Fit(IncomingPod(ledger, whole))
            self._with_room = self._with_room[np.isin(self._with_room, self._whole.allowed.rows)]

    def existing_node(self) -> int | None:
        rows = self._whole.feasible(self._with_room) if len(self._with_room) else self._with_room
        return int(rows[0]) if len(rows) else None

    def new_node(self) -> int | None:
        rows = self._wide.feasible_given_room(self._stand_ins)
        return int(rows[0]) if len(rows) else None


def _wide_only(ledger: Ledger, shape: Shape) -> Shape:
    """Return the shape with only the rules that concern domains wider than one node."""
    needs = replace(shape.needs, ports=(), disks=())
    if backed := ledger.devices and ledger.devices.backed_resources(shape):
        plain = {name: n for name, n in needs.requests.items() if name not in backed}
        needs = replace(needs, requests=plain)
    terms = tuple(term for term in shape.terms if term.required and term.topology_key != HOSTNAME)
    spreads = tuple(spread for spread in shape.spreads if spread.topology_key != HOSTNAME)
    return replace(shape, needs=needs, terms=terms, spreads=spreads, claims=(), device_claims=())


def require_preferences(shape: Shape) -> Shape:
    """Return the shape with its preferred pod affinity and spread required, to be tried first."""
    if all(rule.required for rule in shape.terms + shape.spreads):
        return shape
    terms = tuple(replace(rule, required=True) for rule in shape.terms)
    spreads = tuple(rule._replace(required=True) for rule in shape.spreads)
    return replace(shape, terms=terms, spreads=spreads)


class MetPreferences:
    """Makes a running pod require the preferences that it has now, so that a move loses none."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._fits: dict[Shape, Fit] = {}
        self._shapes: dict[tuple[Shape, object], Shape] = {}

    def shape_of(self, pod_info: PodInfo) -> Shape:
        shape, node = self._with_met_pod_preferences(pod_info), self._ledger.nodes[pod_info.row]
        needs = shape.needs
        met = tuple(
            requirement
            for term in needs.preferences
            if term.preference.matches(node.name, node.labels)
            for requirement in term.preference.match_expressions
        )
        if met and (shape, met) not in self._shapes:
            nodes = replace(needs.nodes, selector=needs.nodes.selector.narrowed(met))
            self._shapes[shape, met] = replace(shape, needs=replace(needs, nodes=nodes))
        return self._shapes[shape, met] if met else shape

    def _with_met_pod_preferences(self, pod_info: PodInfo) -> Shape:
        shape, ledger = pod_info.shape, self._ledger
        if shape not in self._fits:
            if (strict := require_preferences(shape)) is shape:
                return shape
            self._fits[shape] = Fit(IncomingPod(ledger, strict))
        fit = self._fits[shape]
        with ledger.trial():
            ledger.remove(pod_info)
            return fit.incoming.shape if fit.admits_given_room(pod_info.row) else shape
