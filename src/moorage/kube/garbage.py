"""Keeps garbage collections short, since no other thread runs during one.

A full collection visits every object that is not frozen, which takes seconds on a large cluster.
So whenever many objects survive one, they are frozen. They are still freed when their last
reference goes, and only reference cycles among them have to wait for `collect_frozen`.
"""

import gc

_MOST_SURVIVORS = 200_000
_OLDEST_GENERATION = 2


def keep_collections_short() -> None:
    gc.freeze()  # Imported objects live for ever, so the collector need not scan them.
    gc.callbacks.append(_freeze_survivors)


def collect_frozen() -> None:
    """Free what a leader has left behind. This is slow, so no Lease may be held meanwhile."""
    gc.unfreeze()
    gc.collect()


def _freeze_survivors(phase: str, info: dict[str, int]) -> None:
    has_ended = phase == "stop" and info["generation"] == _OLDEST_GENERATION
    if has_ended and len(gc.get_objects(_OLDEST_GENERATION)) > _MOST_SURVIVORS:
        gc.freeze()
