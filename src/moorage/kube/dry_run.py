"""Log actions instead of carrying them out."""

from collections.abc import Iterable

from moorage.api.actions import Action, MarkUnschedulable, Patch
from moorage.api.events import Deleted, Event, Result
from moorage.kube import logs
from moorage.kube.requests import describe, name_of


class DryRun:
    """The engine decides anew whenever an object changes, but each decision is logged once."""

    def __init__(self) -> None:
        self._said: dict[str, set[str]] = {}  # By uid.

    def log(self, action: Action) -> Result:
        said = self._said.setdefault(action.target.uid, set())
        if (gist := _gist(action)) not in said:
            said.add(gist)
            logs.info("would write", **describe(action))
        return Result.DONE

    def observe(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Deleted):
                self._said.pop(event.last.uid, None)


def _gist(action: Action) -> str:
    """What else an action says holds times and counts, which may change without end."""
    match action:
        case MarkUnschedulable(nominated_node=node):
            return f"refuse {node}"
        case Patch(patch={"spec": spec}):
            return f"patch {spec | {'gracefulEvictionTasks': None}}"
    return name_of(action)
