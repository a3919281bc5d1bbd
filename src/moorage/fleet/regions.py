"""Karmada's choice of a set of regions."""

from typing import NamedTuple

from moorage.api.karmada.placements import SpreadBounds

_MOST_STEPS = 200_000


class Region(NamedTuple):
    name: str
    clusters: int
    score: int


def choose_regions(regions: list[Region], bounds: SpreadBounds, least_clusters: int) -> list[str]:
    """Empty if no set will do. Raises `OverflowError` if there are too many sets to compare."""
    ordered = sorted(regions, key=lambda each: (each.clusters, -each.score, each.name))
    sets = _sufficient_sets(ordered, bounds, least_clusters)
    sets.sort(key=lambda some: (-sum(r.score for r in some), -sum(r.clusters for r in some)))
    held: list[str] = []
    for some in sets:
        names = [each.name for each in sorted(some, key=lambda each: (-each.score, each.name))]
        if not held or names == held[: len(names)]:
            held = names
    return held


def _sufficient_sets(
    regions: list[Region], bounds: SpreadBounds, least_clusters: int
) -> list[tuple[Region, ...]]:
    """Depth first. A set that is enough grows no further."""
    found: list[tuple[Region, ...]] = []
    stack: list[tuple[tuple[Region, ...], int, int]] = [((), 0, 0)]
    for _ in range(_MOST_STEPS):
        if not stack:
            return found
        some, clusters, start = stack.pop()
        if len(some) >= bounds.least and clusters >= least_clusters:
            found.append(some)
        elif len(some) < bounds.most:
            stop = len(regions) - max(0, bounds.least - len(some) - 1)
            stack += (
                ((*some, regions[index]), clusters + regions[index].clusters, index + 1)
                for index in reversed(range(start, stop))
            )
    raise OverflowError(
        f"{len(regions)} regions combine in over {_MOST_STEPS} ways; "
        "lower minGroups, or narrow the affinity"
    )
