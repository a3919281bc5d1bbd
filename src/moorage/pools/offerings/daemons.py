"""The daemon pods that a new node will run: their real size, and the nodes that get each one."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from moorage.api.core.admission import LimitRange, RuntimeClass
from moorage.api.core.limit_ranges import apply_limit_range
from moorage.api.core.node import ExpectedNode, Node
from moorage.api.core.pod import Pod, RequiredNodeAffinity, Shape
from moorage.api.core.pod_parser import PodParser
from moorage.api.core.pod_spec import PodTemplate
from moorage.api.core.requests import OUTLIER_AMONG, next_daemon_size
from moorage.api.core.workloads import DaemonSet
from moorage.api.errors import FieldError
from moorage.api.meta.objects import Json, Key
from moorage.api.meta.quantity import PODS, Resources
from moorage.api.meta.selectors import HOSTNAME, Labels
from moorage.api.meta.wire import decode
from moorage.ledger.arrays import Mask, Rows
from moorage.ledger.ledger import Ledger
from moorage.placement.filter import Fit
from moorage.placement.framework import IncomingPod
from moorage.pools.offerings.observed import PoolAndType

DaemonInput = DaemonSet | LimitRange | RuntimeClass | Pod
# The labels that nodes of a pool and type got after their launch, such as from a GPU operator.
LateLabels = Mapping[PoolAndType, Labels]
_Requests = frozenset[tuple[str, int]]


class Daemons:
    """Keeps the shape of each DaemonSet's next pod.

    That is its template after admission, with any larger requests that its pods have. The pods
    show what webhooks and vertical autoscalers add.
    """

    def __init__(self) -> None:
        self.shapes: tuple[Shape, ...] = ()
        self._daemon_sets: dict[Key, DaemonSet] = {}
        self._limit_ranges: dict[str, dict[str, LimitRange]] = {}  # By namespace, then by name.
        self._runtime_classes: dict[str, RuntimeClass] = {}
        self._parser = PodParser()
        self._admitted: dict[Key, Shape] = {}
        self._sized: dict[Key, Shape] = {}
        self._pods: dict[str, tuple[Key, _Requests]] = {}  # By uid.
        self._requests: dict[Key, Counter[_Requests]] = {}  # Those of each DaemonSet's pods.

    def observe(self, item: DaemonInput, exists: bool) -> bool:
        """Take note of an object, and say whether `shapes` has changed."""
        before = self.shapes
        if isinstance(item, Pod):
            self._observe_pod(item, exists)
        elif isinstance(item, DaemonSet):
            old = self._daemon_sets.pop(item.key, None)
            if exists:
                self._daemon_sets[item.key] = item
            if not (exists and old and old.template == item.template):
                self._admit([item.key])
        elif isinstance(item, LimitRange):
            ranges = self._limit_ranges.setdefault(item.namespace, {})
            ranges[item.name] = item
            if not exists:
                del ranges[item.name]
            self._admit(key for key in self._daemon_sets if key[0] == item.namespace)
        else:
            self._runtime_classes[item.name] = item
            if not exists:
                del self._runtime_classes[item.name]
            self._admit(self._daemon_sets)
        return self.shapes != before

    def _observe_pod(self, pod: Pod, exists: bool) -> None:
        old, new = self._pods.pop(pod.uid, None), None
        if exists and (owner := pod.shape.controller) and owner.kind == DaemonSet.kind.name:
            requests = frozenset(pod.shape.needs.requests.items())
            new = self._pods[pod.uid] = (pod.namespace, owner.name), requests
        for entry, sign in ((new, 1), (old, -1)) if new != old else ():
            if entry:
                key, requests = entry
                counts = self._requests.setdefault(key, Counter())
                counts[requests] += sign
                if counts[requests] <= OUTLIER_AMONG:  # Further pods of a size change nothing.
                    self._requests[key] = +counts
                    self._resize(key)

    def _admit(self, keys: Iterable[Key]) -> None:
        for key in keys:
            daemon_set, old = self._daemon_sets.get(key), self._admitted.pop(key, None)
            if shape := daemon_set and self._admitted_shape(daemon_set):
                self._admitted[key] = shape
            if shape is not old:
                self._sized.pop(key, None)
                self._resize(key)

    def _resize(self, key: Key) -> None:
        if shape := self._admitted.get(key):
            requests = dict(shape.needs.requests)
            counts = self._requests.get(key, Counter()).items()
            pods = [dict(size) for size, count in counts for _ in range(min(count, OUTLIER_AMONG))]
            for name in sorted({name for of_pod in pods for name in of_pod}):
                amount = next_daemon_size(sorted(of_pod.get(name, 0) for of_pod in pods))
                if amount > requests.get(name, 0):
                    requests[name] = amount
            if key not in self._sized or self._sized[key].needs.requests != requests:
                needs = replace(shape.needs.widened(), requests=requests)
                self._sized[key] = replace(
                    shape,
                    needs=needs,
                    claims=(),
                    ephemeral_claims=(),
                    device_claims=(),
                    problem="",
                    spreads=(),
                )
        self.shapes = tuple(shape for _, shape in sorted(self._sized.items()))

    def _admitted_shape(self, daemon_set: DaemonSet) -> Shape | None:
        """Return the template's shape, or None if no new node would get a pod from it."""
        try:
            typed = decode(daemon_set.template, PodTemplate).spec
            if typed.node_name or not typed.containers:
                return None
            template = decode(daemon_set.template, Json)
            spec = template["spec"]
            if runtime := self._runtime_classes.get(typed.runtime_class_name):
                spec["overhead"] = typed.overhead or runtime.overhead
                spec["nodeSelector"] = runtime.node_selector | typed.node_selector
                spec["tolerations"] = [*(spec.get("tolerations") or ()), *runtime.tolerations]
            for limits in self._limit_ranges.get(daemon_set.namespace, {}).values():
                apply_limit_range(limits, spec)
            admitted = decode(msgspec.json.encode(template), PodTemplate)
            return self._parser.parse_template(admitted, daemon_set.namespace)
        except FieldError:  # Its controller can make no pods either.
            return None


class DaemonOverhead:
    """Takes the daemons' requests out of the free room of every node in a ledger.

    Few distinct sets of daemons occur, however many nodes there are, so the work is done by set.
    """

    def __init__(self, ledger: Ledger, daemons: Sequence[Shape], later: Ledger | None) -> None:
        """`later` has the same rows, with the labels that the nodes get after their launch."""
        masks = [_where_it_runs(ledger, daemon) for daemon in daemons]
        for mask, daemon in zip(masks, daemons, strict=True):
            if later:
                mask |= _where_it_runs(later, daemon)
        # This numbers the set of each row.
        self.set_of: Rows = np.zeros(len(ledger.nodes.nodes), dtype=np.intp)
        for mask in masks:
            if mask.any() and not mask.all():
                self.set_of = np.unique(2 * self.set_of + mask, return_inverse=True)[1]
        self.sets = [
            tuple(daemon for daemon, mask in zip(daemons, masks, strict=True) if mask[row])
            for row in np.unique(self.set_of, return_index=True)[1].tolist()
        ]
        self._totals = totals = [Counter({PODS: len(members)}) for members in self.sets]
        for total, members in zip(totals, self.sets, strict=True):
            for daemon in members:
                total.update(daemon.needs.requests)
        for name in sorted({name for total in totals for name in total}):
            ledger.resources[name].free -= np.array([total[name] for total in totals])[self.set_of]
        self._running = list(dict.fromkeys(daemon for members in self.sets for daemon in members))
        terms = (term for daemon in self._running for term in daemon.terms)
        self._some_repel = any(term.is_required_anti_affinity for term in terms)
        # This ledger has a node for each set, on the row of the set's number.
        self._ledger = Ledger(beside=ledger)
        for number, members in enumerate(self.sets):
            name, expected = str(number), ExpectedNode(members)
            node = Node(name, labels={HOSTNAME: name}, allocatable={}, expected=expected)
            self._ledger.set_node(name, node)

    def on(self, row: int) -> tuple[Shape, ...]:
        return self.sets[int(self.set_of[row])]

    def left_of(self, allocatable: Resources, row: int) -> Resources:
        """Return what the daemons on a row leave of its node's allocatable."""
        total = self._totals[int(self.set_of[row])]
        return {name: amount - total[name] for name, amount in allocatable.items()}

    def is_followed_by(self, shape: Shape) -> bool:
        """Say whether the pod must be near a daemon that runs on one of these nodes."""
        return follows_any(self._ledger, shape, self._running)

    def fit(self, shape: Shape) -> Fit | None:
        """Return the filters for a pod beside each set, or None if no daemon can matter to it."""
        with_labels = self._ledger.topology.with_labels
        selects_one = any(with_labels(term.pods.labels) for term in shape.terms)
        if not (self._running and (selects_one or shape.needs.ports or self._some_repel)):
            return None
        is_follower = self.is_followed_by(shape)
        terms = (term for term in shape.terms if term.required and term.topology_key == HOSTNAME)
        terms = (term for term in terms if is_follower or term.is_required_anti_affinity)
        needs = replace(shape.needs, nodes=RequiredNodeAffinity(), disks=())
        local = replace(shape, needs=needs, terms=tuple(terms), spreads=(), claims=())
        return Fit(IncomingPod(self._ledger, local))


def _where_it_runs(ledger: Ledger, daemon: Shape) -> Mask:
    return Fit(IncomingPod(ledger, daemon)).allowed.mask.copy()


def follows_any(ledger: Ledger, shape: Shape, daemons: Iterable[Shape]) -> bool:
    """Say whether one of the daemons is what the pod's required affinity asks to be near."""
    wanted = [term.pods for term in shape.terms if term.required and term.weight > 0]
    return bool(wanted) and any(
        all(ledger.selectors.selects(pods, daemon) for pods in wanted) for daemon in daemons
    )


def selected_keys(shapes: Iterable[Shape]) -> set[str]:
    """Return the keys of the labels that a node must have to get one of these pods."""
    affinities = [shape.needs.nodes for shape in shapes]
    rules = [rule for affinity in affinities for rule in affinity.selector.requirements]
    rules += (rule for one in affinities for term in one.terms for rule in term.match_expressions)
    return {rule.key for rule in rules if not rule.allows(None)}
