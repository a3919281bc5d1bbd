"""Choose the best node for pods of one shape."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from moorage.api.core.pod import Shape
from moorage.ledger.arrays import Points, Rows
from moorage.ledger.holds import Hold
from moorage.ledger.ledger import Ledger
from moorage.placement.filter import Fit
from moorage.placement.framework import Check, Diagnosis, IncomingPod, Score
from moorage.placement.plugins import (
    image_locality,
    inter_pod_affinity,
    node_affinity,
    node_resources,
    pod_topology_spread,
    taint_toleration,
)

ScoringStrategy = Literal["spread", "pack"]

# With more allowed nodes than this, one stretch of them is scored, as in kube-scheduler.
SHORTLIST = 256

_PREFERENCES = (
    taint_toleration.scores,
    node_affinity.scores,
    inter_pod_affinity.scores,
    pod_topology_spread.scores,
    image_locality.scores,
)
_SCORES = {
    "spread": (node_resources.spreading_scores, pod_topology_spread.default_scores, *_PREFERENCES),
    "pack": (node_resources.packing_scores, *_PREFERENCES),
}


class PodPlacement(NamedTuple):
    """A node for a pod, and the reservation there that the pod would join."""

    row: int
    hold: Hold | None = None


class ShortlistTurns:
    """The state that all selections share, so that their shortlists take turns over the nodes."""

    def __init__(self) -> None:
        self.turn = 0
        self.last: NodeSelection | None = None
        # These nodes tied with the last choice. Each is paired with its generation at the time.
        self.ties: list[tuple[int, int]] = []


class NodeSelection:
    """Filters and scores nodes for pods of one shape. It is reused from one pod to the next."""

    def __init__(
        self,
        incoming: IncomingPod,
        strategy: ScoringStrategy,
        turns: ShortlistTurns,
        extra: Sequence[Check] = (),
    ) -> None:
        self.fit = Fit(incoming, extra)
        self.ledger = incoming.ledger
        self._strategy = strategy
        self._turns = turns

    def choose(self) -> PodPlacement | None:
        """Return the best node among those scored, or None if no node at all takes the pod."""
        allowed = self.fit.allowed.rows
        if len(allowed) > SHORTLIST:
            return self._choose_among_many(allowed)
        rows = self.fit.feasible(allowed)
        return PodPlacement(self.best(rows)) if len(rows) else None

    def placement_on(self, row: int) -> PodPlacement | None:
        return PodPlacement(row) if self.fit.admits(row) else None

    def diagnose(self) -> Diagnosis:
        return self.fit.diagnose()

    def best(self, rows: Rows) -> int:
        """Return the first of these nodes that has the highest score."""
        return int(rows[self._points(rows).argmax() if len(rows) > 1 else 0])

    @cached_property
    def scores(self) -> list[Score]:
        return [score for rule in _SCORES[self._strategy] for score in rule(self.fit.incoming)]

    @cached_property
    def _is_node_local(self) -> bool:
        return self.fit.needs_only_room and all(score.node_local for score in self.scores)

    @cached_property
    def _needs_all_nodes(self) -> bool:
        return any(score.favours_few for score in self.scores)

    def _points(self, rows: Rows) -> Points:
        first, *others = self.scores
        total = first.points(rows)  # The first score is that of resources, of weight 1.
        for score in others:
            points = score.points(rows)
            total += points if score.weight == 1 else score.weight * points
        return total

    def _choose_among_many(self, allowed: Rows) -> PodPlacement | None:
        """Score only a shortlist, unless none of it fits or a score needs every node.

        While equal pods follow each other, the nodes that tied last time are used up first.
        """
        turns, generations = self._turns, self.ledger.row_generations
        in_a_run = turns.last is self and self._is_node_local
        while in_a_run and turns.ties:
            row, generation = turns.ties[-1]
            if self._strategy == "pack" and self.fit.admits(row):
                return PodPlacement(row)  # Each pod only makes the fullest node fuller.
            turns.ties.pop()
            if generations[row] == generation:
                return PodPlacement(row)

        turns.last, turns.ties = self, []
        rows = allowed[:0] if self._needs_all_nodes else self._shortlist(allowed)
        if not len(rows):
            rows = self.fit.feasible(allowed)
        if not len(rows):
            return None
        points = self._points(rows)
        best = points.argmax()
        if in_a_run:
            tied = rows[points == points[best]].tolist()
            turns.ties = [(row, generations[row]) for row in reversed(tied)]
        return PodPlacement(int(rows[best]))

    def _shortlist(self, allowed: Rows) -> Rows:
        # Steps of the golden ratio cover any number of nodes evenly, however pods interleave.
        self._turns.turn += 1
        stretches = -(-len(allowed) // SHORTLIST)
        stretch = int(self._turns.turn * 0.6180339887498949 % 1 * stretches)
        start, stop = (len(allowed) * index // stretches for index in (stretch, stretch + 1))
        return self.fit.feasible(allowed[start:stop])


# Selections and their topology counts can be rebuilt, so the cache is emptied when it has more
# selections, or more bytes of counts, than this. The limits are lower while no pod waits.
_BUSY_LIMITS = 20_000, 256 * 2**20
_IDLE_LIMITS = 256, 4 * 2**20


class NodeSelections:
    """Caches selections until the nodes or the pod selectors change."""

    def __init__(self, ledger: Ledger, strategy: ScoringStrategy) -> None:
        self.ledger = ledger
        self.strategy: ScoringStrategy = strategy
        self.turns = ShortlistTurns()
        self._kept: dict[Hashable, NodeSelection] = {}
        self._revision = -1

    def get(self, key: Hashable) -> NodeSelection | None:
        revision = self.ledger.topology.revision + self.ledger.selectors.selector_revision
        if revision != self._revision:
            self._revision = revision
            self._kept.clear()
        return self._kept.get(key)

    def keep(self, key: Hashable, selection: NodeSelection) -> NodeSelection:
        # A claim changes with every pod that uses it, so such a selection cannot be reused.
        if not selection.fit.incoming.shape.claims:
            self._kept[key] = selection
        return selection

    def ordinary(self, shape: Shape) -> NodeSelection:
        """Return the selection for a pod that is an owner of no reservation."""
        return self.get(shape) or self.keep(shape, self.new(IncomingPod(self.ledger, shape)))

    def new(self, incoming: IncomingPod, extra: Sequence[Check] = ()) -> NodeSelection:
        return NodeSelection(incoming, self.strategy, self.turns, extra)

    def trim(self, *, idle: bool) -> None:
        """Empty the cache if it has grown too large. Call this only between decisions."""
        topology = self.ledger.topology
        most_selections, most_bytes = _IDLE_LIMITS if idle else _BUSY_LIMITS
        topology.sweep()
        if len(self._kept) > most_selections or topology.count_bytes > most_bytes:
            self._kept.clear()
            topology.forget_counts()
