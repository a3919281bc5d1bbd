"""Write the conditions of Kubernetes' own PodGroup."""

from typing import NamedTuple

from moorage.api.actions import Patch
from moorage.api.gangs.groups import KubernetesPodGroup, PodGroup
from moorage.api.meta.objects import Json
from moorage.api.meta.times import format_time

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


def status_patch(group: PodGroup | None, wanted: list[GroupCondition], now: float) -> Patch | None:
    """Return the write that gives a group these conditions, or None if none is needed."""
    if not (isinstance(group, KubernetesPodGroup) and group.is_current_version):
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
