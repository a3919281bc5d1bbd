"""Prefer nodes that already have a pod's images."""

from collections.abc import Iterator

import numpy as np

from moorage.ledger.arrays import Points
from moorage.placement.framework import IncomingPod, Score

_NEGLIGIBLE_BYTES = 23 * 2**20
_MOST_BYTES_PER_CONTAINER = 1000 * 2**20


def scores(incoming: IncomingPod) -> Iterator[Score]:
    nodes, images = incoming.ledger.nodes, incoming.shape.needs.images

    def score_all() -> Points:
        present = np.zeros(len(nodes.nodes))
        for image in images:
            rows = nodes.with_image(image)
            # A rare image counts for less, or its few nodes would attract every replica.
            share = len(rows) / nodes.count
            present[rows] += [int(nodes[row].images[image] * share) for row in rows]
        most = _MOST_BYTES_PER_CONTAINER * len(images)
        above = np.clip(present, _NEGLIGIBLE_BYTES, most) - _NEGLIGIBLE_BYTES
        return np.floor(100 * above / (most - _NEGLIGIBLE_BYTES))

    if any(map(nodes.with_image, images)):
        points = nodes.cached(("image points", images), score_all)
        yield Score("images", 1, lambda rows: points[rows], node_local=True)
