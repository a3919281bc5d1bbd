"""A pod's preferences as requirements, which is how they start out when a node is chosen."""

from msgspec.structs import replace

from moorage.api.core.pod import Shape
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.filter import Fit
from moorage.placement.framework import IncomingPod


def require_preferences(shape: Shape) -> Shape:
    """The same pod, with what it prefers of other pods as requirements."""
    if all(each.required for each in shape.terms + shape.spreads):
        return shape
    return replace(
        shape,
        terms=tuple(replace(each, required=True) for each in shape.terms),
        spreads=tuple(each._replace(required=True) for each in shape.spreads),
    )


class MetPreferences:
    """Shapes that insist on the wishes which pods have now, so that no move costs them one."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._fits: dict[Shape, Fit] = {}
        self._shapes: dict[tuple[Shape, object], Shape] = {}

    def shape_of(self, pod_info: PodInfo) -> Shape:
        shape, node = self._among_neighbours(pod_info), self._ledger.nodes[pod_info.row]
        needs = shape.needs
        met = tuple(
            requirement
            for each in needs.preferences
            if each.preference.matches(node.name, node.labels)
            for requirement in each.preference.match_expressions
        )
        if met and (shape, met) not in self._shapes:
            nodes = replace(needs.nodes, selector=needs.nodes.selector.narrowed(met))
            self._shapes[shape, met] = replace(shape, needs=replace(needs, nodes=nodes))
        return self._shapes[shape, met] if met else shape

    def _among_neighbours(self, pod_info: PodInfo) -> Shape:
        shape, ledger = pod_info.shape, self._ledger
        if shape not in self._fits:
            if (strict := require_preferences(shape)) is shape:
                return shape
            self._fits[shape] = Fit(IncomingPod(ledger, strict))
        fit = self._fits[shape]
        with ledger.trial():
            ledger.remove(pod_info)
            return fit.incoming.shape if fit.admits_given_room(pod_info.row) else shape
