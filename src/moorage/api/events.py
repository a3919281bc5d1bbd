"""What the engine receives: changes to objects, and the results of its writes."""

from enum import Enum, auto

from msgspec import Struct

from moorage.api.actions import Action
from moorage.api.meta.objects import Object


class Deleted(Struct, frozen=True, gc=False):
    """An object is gone. This is its last known state."""

    last: Object


# A bare object means that it was created or changed. The events of one kind come in order, though
# some may be skipped; different kinds are not ordered. An object that is replaced by another of
# the same name is `Deleted` first.
Event = Object | Deleted


class Result(Enum):
    DONE = auto()  # It landed, and the watch will show it.
    UNCHANGED = auto()  # It was accepted but changed nothing, so the watch will show nothing.
    CONFLICT = auto()  # The object has changed or gone, and the watch will show how.
    REJECTED = auto()  # It certainly did not land.
    UNKNOWN = auto()  # It may have landed, or may yet.


class Outcome(Struct, frozen=True, gc=False):
    action: Action
    result: Result
