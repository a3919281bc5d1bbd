"""Count how many more members of a gang fit in a cluster, given that they keep to one domain."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from moorage.api.core.pod import Pod
from moorage.api.meta.selectors import Requirement


def as_lone_pod(pod: Pod) -> Pod:
    """Return the pod outside its gang, so that its copies in a trial are not taken for members."""
    return replace(pod, shape=replace(pod.shape, gang=None)) if pod.shape.gang else pod


def in_each_domain(pod: Pod, key: str, domains: Iterable[str]) -> Iterator[Pod]:
    """Yield, for each value of the label, a lone pod like this one that selects that value."""
    shape, needs = pod.shape, pod.shape.needs
    for domain in domains:
        selector = needs.nodes.selector.narrowed((Requirement(key, "In", (domain,)),))
        confined = replace(needs, nodes=replace(needs.nodes, selector=selector))
        yield replace(pod, shape=replace(shape, needs=confined, gang=None))
