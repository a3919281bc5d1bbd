"""Keep a gang's members on nodes that have one value of its topology key."""

from collections.abc import Iterator

from moorage.api.reasons import FilterRule
from moorage.ledger.arrays import Mask, Rows
from moorage.ledger.nodes import ABSENT
from moorage.placement.framework import Check, IncomingPod


def checks(incoming: IncomingPod) -> Iterator[Check]:
    nodes, gangs, membership = incoming.ledger.nodes, incoming.ledger.gangs, incoming.shape.gang
    gang = gangs.of(incoming.shape)
    if not (membership and gang and gang.confines(incoming.shape)):
        return
    key = gang.topology_key

    def is_in_domain(rows: Rows) -> Mask:
        codes, current = nodes.label(key).codes, gangs.by_key.get(membership.key)
        anchor = current.anchor(nodes) if current else None
        passes: Mask = codes[rows] != ABSENT if anchor is None else codes[rows] == codes[anchor]
        return passes

    yield Check(FilterRule.GANG_TOPOLOGY, is_in_domain, _describe, key=key)


def _describe(incoming: IncomingPod, _rows: Rows) -> str:
    gang = incoming.ledger.gangs.of(incoming.shape)
    assert gang
    if (domain := gang.domain(incoming.ledger.nodes)) is None:
        return f"Its gang needs nodes that have the label {gang.topology_key}."
    return f"Its gang has members where {gang.topology_key} is {domain}."
