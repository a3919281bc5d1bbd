"""A batch of events, sorted by kind once for all stand-ins."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol, TypeVar, cast

from moorage.api.core.pod import Pod
from moorage.api.meta.objects import Deleted, Event, Object

R = TypeVar("R", bound=Object)


class EventBatch:
    """Tells the stand-ins which objects have changed.

    An object may have changed again since its event, so read it from the cluster before acting.
    """

    def __init__(self, events: Sequence[Event]) -> None:
        self.pods = [event for event in events if type(event) is Pod]
        self.shapes = list(dict.fromkeys([pod.shape for pod in self.pods]))
        self._written: defaultdict[type[Object], list[Object]] = defaultdict(list)
        self._deleted: defaultdict[type[Object], list[Object]] = defaultdict(list)
        if len(self.pods) < len(events):
            for event in events:
                if isinstance(event, Deleted):
                    self._deleted[type(event.last)].append(event.last)
                elif type(event) is not Pod:
                    self._written[type(event)].append(event)

    def written(self, object_type: type[R]) -> list[R]:
        """Return the created or changed objects of a kind. For pods, use `pods` instead."""
        return cast("list[R]", self._written[object_type])

    def deleted(self, object_type: type[R]) -> list[R]:
        return cast("list[R]", self._deleted[object_type])

    def touch(self, *kinds: type[Object]) -> bool:
        """Whether any object of these kinds was written or deleted. Written pods do not count."""
        return any(self._written[kind] or self._deleted[kind] for kind in kinds)


class StandIn(Protocol):
    """Simulates one controller, by changing the cluster in response to a batch of events."""

    def react(self, changes: EventBatch) -> None: ...
