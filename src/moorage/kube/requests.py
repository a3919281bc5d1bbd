"""The requests that make up each action."""

from typing import NamedTuple, assert_never

from moorage.api.actions import (
    Action,
    Bind,
    Create,
    Delete,
    Evict,
    MarkUnschedulable,
    Patch,
    Preempt,
)
from moorage.api.meta.documents import Json
from moorage.api.meta.times import format_time
from moorage.kube.client import JSON, MERGE_PATCH, STRATEGIC_PATCH


class Request(NamedTuple):
    method: str
    subresource: str
    body: Json
    content_type: str = JSON


def guard_of(action: Action) -> Json:
    """What the target must still be for the action to land."""
    if isinstance(action, Preempt | Evict):
        return {"uid": action.target.uid}
    return {"uid": action.target.uid, "resourceVersion": action.target.version}


def requests_for(action: Action, now: float) -> tuple[Request, ...]:
    guard = guard_of(action)
    match action:
        case Bind():
            return (_binding(action, guard),)
        case MarkUnschedulable():
            return (_pod_status(_refused(action, now), guard),)
        case Preempt():
            return _pod_status(_disrupted(action, now), guard), _deletion(guard)
        case Patch(patch=patch):
            body = patch | {"metadata": patch.get("metadata", {}) | guard}
            return (Request("PATCH", "status" if action.status else "", body, MERGE_PATCH),)
        case Delete():
            return (_deletion(guard),)
        case Create(document=document):
            return (Request("POST", "", document),)
        case Evict():
            return (_eviction(action, guard),)
        case _:
            assert_never(action)


def describe(action: Action) -> Json:
    """An action as the fields of a log record."""
    fields: Json = {"action": name_of(action), "object": str(action.target)}
    match action:
        case Bind(node=node, allocation=allocation):
            fields |= {"node": node, "reservation": allocation and allocation.name}
        case MarkUnschedulable(condition=condition):
            fields |= {"why": condition.message, "nominated_node": action.nominated_node}
        case Preempt():
            fields |= {"node": action.target.node, "by": str(action.by)}
        case Evict():
            fields |= {"node": action.target.node}
        case Patch():
            fields |= {"patch": action.patch}
        case Create(document=document):
            fields |= {"spec": document.get("spec")}
    return {name: value for name, value in fields.items() if value}


def name_of(action: Action) -> str:
    return type(action).__name__.lower()


def _binding(action: Bind, guard: Json) -> Request:
    metadata = {"name": action.target.name, "annotations": action.annotations(), **guard}
    target = {"kind": "Node", "name": action.node}
    body = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}
    return Request("POST", "binding", body)


def _refused(action: MarkUnschedulable, now: float) -> Json:
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": action.condition.reason,
        "message": action.condition.message,
        "observedGeneration": action.target.generation or None,
    }
    if action.target.condition is None:
        condition["lastTransitionTime"] = format_time(now)
    return {"conditions": [condition], "nominatedNodeName": action.nominated_node or None}


def _disrupted(action: Preempt, now: float) -> Json:
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": f"{action.by.shape.needs.scheduler}: making room for a pod of higher priority",
        "observedGeneration": action.target.generation or None,
        "lastTransitionTime": format_time(now),
    }
    return {"conditions": [condition]}


def _pod_status(status: Json, guard: Json) -> Request:
    # A strategic patch merges conditions by their type, and so leaves the others alone.
    return Request("PATCH", "status", {"metadata": guard, "status": status}, STRATEGIC_PATCH)


def _eviction(action: Evict, guard: Json) -> Request:
    metadata = {"name": action.target.name, "namespace": action.target.namespace}
    body: Json = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
    return Request("POST", "eviction", body | {"deleteOptions": {"preconditions": guard}})


def _deletion(guard: Json) -> Request:
    return Request("DELETE", "", {"preconditions": guard})
