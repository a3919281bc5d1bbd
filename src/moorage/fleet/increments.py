"""Incremental delivery: add what fits to what is placed, and move nothing."""

import numpy as np

from moorage.api.karmada.placements import Bounds
from moorage.fleet.candidates import Candidates, RefusedError
from moorage.fleet.selection import select
from moorage.ledger.arrays import Amounts, Mask


def add_what_fits(candidates: Candidates) -> Amounts | None:
    """The assignment with all room added, or None if a spread constraint forbids that."""
    spread, held = candidates.placement.spread, candidates.held
    room = candidates.room * candidates.mask
    if spread:
        growing = _within_bounds(candidates)
        if growing is None:
            return None
        room *= growing
    missing = max(0, candidates.binding.replicas - int(held.sum()))
    result = held + (room if room.sum() <= missing else candidates.share(missing, room))
    (rows,) = result.nonzero()
    regions = {candidates.filters.roster.regions[row] for row in rows}
    for field, count in (("cluster", len(rows)), ("region", len(regions))):
        least, most = spread.get(field, Bounds())
        if not least <= max(count, 1) <= most:
            return None
    return result


def _within_bounds(candidates: Candidates) -> Mask | None:
    """The clusters in use, and as many of the best others as `maxGroups` allows."""
    spread, region_of = candidates.placement.spread, candidates.filters.roster.regions
    if "cluster" not in spread:
        return None
    try:
        # Selection by cluster fails for lack of room, which is what is being made up for here.
        allowed = select(candidates) if "region" in spread else candidates.mask
    except RefusedError:
        return None
    used = candidates.held > 0
    regions = {region_of[row] for row in np.flatnonzero(used)}
    places = spread["cluster"].most - int(used.sum())
    most_regions = spread.get("region", Bounds()).most
    for row in candidates.ranked.tolist():
        is_new = allowed[row] and not used[row] and candidates.room[row] > 0
        if places > 0 and is_new and (region_of[row] in regions or len(regions) < most_regions):
            used[row] = True
            regions.add(region_of[row])
            places -= 1
    return used
