"""Turn a pod's preferences into requirements, which Karpenter tries first for a new node."""

from msgspec.structs import replace

from moorage.api.core.pod import Shape
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.filter import Fit
from moorage.placement.framework import IncomingPod


def require_preferences(shape: Shape) -> Shape:
    """Return the shape with its preferred pod affinity and spread made required."""
    if all(rule.required for rule in shape.terms + shape.spreads):
        return shape
    return replace(
        shape,
        terms=tuple(replace(rule, required=True) for rule in shape.terms),
        spreads=tuple(rule._replace(required=True) for rule in shape.spreads),
    )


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
