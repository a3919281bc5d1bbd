"""Read BEFORE and AFTER, and tell whether AFTER is all there is or only a change."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.workloads import WORKLOADS
from moorage.api.errors import FieldError
from moorage.api.karpenter.nodepool import NodePool
from moorage.api.meta.objects import Metadata
from moorage.api.moorage.instance_catalog import InstanceCatalog
from moorage.files import Reading
from moorage.files.errors import EmptyError
from moorage.questions.diff.difference import Extent, Pair, both
from moorage.questions.inputs import Source, gather
from moorage.simulation.reading import read_metadata

_WORK = {Pod.kind.name, *(each.kind.name for each in WORKLOADS)}
_ROOM = {Node.kind.name, "Cluster"}
_POOLS = {NodePool.kind.name, InstanceCatalog.kind.name}


def read_side(sources: Sequence[Source], *, may_be_empty: bool) -> Reading:
    """An application's first revision has nothing before it, and its last nothing after."""
    try:
        return gather(sources)
    except EmptyError:
        if not may_be_empty:
            raise
        return Reading([], [])


def guess_extent(sides: Pair[Reading]) -> Extent:
    """It is a change if it lacks a whole part of what makes BEFORE a cluster."""
    kinds = both(sides, lambda side: {each.kind for each in side.documents})
    pools = (kinds.before & _POOLS) | {NodePool.kind.name}
    parts = (
        both(kinds, lambda present: bool(present & _ROOM) or pools <= present),
        both(kinds, lambda present: bool(present & _WORK)),
        both(sides, _is_dump),
    )
    if any(has.before and not has.after for has in parts):
        return "change"
    names = {(kind, metadata.name) for kind, metadata in _headers(sides.after)}
    overlaps = any((kind, metadata.name) in names for kind, metadata in _headers(sides.before))
    return "whole" if overlaps else "change"


def _is_dump(side: Reading) -> bool:
    pods = Reading([each for each in side.documents if each.kind == Pod.kind.name], [])
    return any(metadata.uid for _, metadata in _headers(pods))


def _headers(side: Reading) -> Iterator[tuple[str, Metadata]]:
    for document in side.documents:
        with suppress(FieldError):  # Loading it says what is wrong.
            yield document.kind, read_metadata(document.json)
