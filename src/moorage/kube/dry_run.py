"""`moorage run --dry-run`: logs the writes that would be made, and remembers enough to sum up."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from moorage.api.actions import Action, MarkUnschedulable, Patch, Result
from moorage.api.meta.objects import Deleted, Event, Object
from moorage.engine import Settings
from moorage.kube import logs
from moorage.kube.writer import ACTION_LABELS, describe

if TYPE_CHECKING:
    from moorage.kube.dry_run_summary import DryRunSummary


class DryRun:
    """Logs actions instead of carrying them out, and skips those that the engine repeats."""

    def __init__(self, settings: Settings, *, is_fleet: bool) -> None:
        self.has_caught_up = asyncio.Event()  # It has read everything, and decided on it.
        self._settings, self._is_fleet = settings, is_fleet
        self._objects: dict[str, Object] = {}  # This and the next two are by uid.
        self._logged: dict[str, set[str]] = {}
        self._patched: dict[str, Object] = {}  # As the latest patch would have left each.
        self._counts = Counter[str]()

    def log(self, action: Action) -> Result:
        if isinstance(action, Patch) and action.result:
            self._patched[action.target.uid] = action.result
        logged = self._logged.setdefault(action.target.uid, set())
        if (key := _decision_key(action)) not in logged:
            logged.add(key)
            self._counts[ACTION_LABELS[type(action)]] += 1
            logs.info("would write", **describe(action))
        return Result.DONE

    def observe(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Deleted):
                for by_uid in (self._objects, self._logged, self._patched):
                    by_uid.pop(event.last.uid, None)
            else:
                self._objects[event.uid] = event

    def summary(self, unsynced: list[str], now: float) -> "DryRunSummary":
        """Say what Moorage would do if it were switched on now. That needs a current view."""
        from moorage.kube import dry_run_summary  # It imports the pools and the fleet.

        summary = dry_run_summary.DryRunSummary(unsynced=unsynced, logged=dict(self._counts))
        objects = list(self._objects.values())
        if unsynced:
            return summary
        if self._is_fleet:
            dry_run_summary.add_fleet(summary, self._settings, objects, self._patched)
        else:
            dry_run_summary.add_cluster(summary, self._settings, objects, now)
        return summary


def _decision_key(action: Action) -> str:
    """Return a key that is equal for repeats of a decision, so that a dry run logs it once."""
    match action:
        case MarkUnschedulable(nominated_node=node):
            return f"refuse {node}"
        case Patch(patch={"spec": spec}):
            return f"patch {spec | {'gracefulEvictionTasks': None}}"
    return ACTION_LABELS[type(action)]
