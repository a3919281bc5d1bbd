"""Write the conditions of Kubernetes' own PodGroup."""

from contextlib import suppress
from typing import NamedTuple, TypeGuard

from moorage.api.actions import Patch
from moorage.api.errors import FieldError
from moorage.api.gangs.groups import KubernetesPodGroup, PodGroup
from moorage.api.meta.objects import Json
from moorage.api.meta.times import format_time, parse_time

SCHEDULED = "PodGroupInitiallyScheduled"
DISRUPTION_TARGET = "DisruptionTarget"


class GroupCondition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str = ""


IS_SCHEDULED = GroupCondition(SCHEDULED, "True", "Scheduled")
IS_PREEMPTED = GroupCondition(DISRUPTION_TARGET, "True", "PreemptionByScheduler")
IS_BACK = GroupCondition(DISRUPTION_TARGET, "False", "Scheduled")


def has_status(group: PodGroup | None) -> TypeGuard[KubernetesPodGroup]:
    return isinstance(group, KubernetesPodGroup) and group.is_current_version


def disrupted_since(group: PodGroup | None) -> float | None:
    """Return when the group became the target of a preemption, or None if it is not one."""
    for entry in group.conditions if has_status(group) else ():
        if all(
            entry.get(key) == getattr(IS_PREEMPTED, key) for key in ("type", "status", "reason")
        ):
            with suppress(FieldError):
                return parse_time(str(entry.get("lastTransitionTime")), "")
    return None


def status_patch(group: PodGroup | None, wanted: list[GroupCondition], now: float) -> Patch | None:
    """Return the write that gives a group these conditions, or None if none is needed."""
    if not has_status(group):
        return None
    stored: dict[str, Json] = {str(entry.get("type")): entry for entry in group.conditions}
    conditions = dict(stored)
    for condition in wanted:
        before = stored.get(condition.type, {})
        is_final = condition.type == SCHEDULED and before.get("status") == "True"
        if not (is_final or (condition is IS_BACK and not before)):
            conditions[condition.type] = after = before | condition._asdict()
            if before.get("status") != condition.status:
                after["lastTransitionTime"] = format_time(now)
            if group.generation:
                after["observedGeneration"] = group.generation
    if conditions == stored:
        return None
    return Patch(group, {"status": {"conditions": list(conditions.values())}}, status=True)
