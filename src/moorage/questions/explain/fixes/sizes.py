"""Propose lower requests, by as little as will do."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from moorage.api.core.pod import Pod
from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import CPU, PODS, Resources, format_amount, is_bytes, parse_resources
from moorage.api.reasons import FilterRule
from moorage.api.wording import rounded, some
from moorage.questions.explain.fixes.changes import (
    FixCandidates,
    FixContext,
    FixStep,
    TemplateEditor,
    unique_fixes,
)
from moorage.simulation.json_values import dig, merge_patch

# A request is never lowered below this share, which would make it another workload.
_LEAST_SHARE = 0.25
_STEPS = 200
_SHORTAGES = (
    FilterRule.RESOURCES,
    FilterRule.RESERVATION_FULL,
    FilterRule.NAMED_RESERVATION_FULL,
    FilterRule.RESERVATION_NODE_FULL,
)


def lower_requests(context: FixContext) -> Iterator[FixCandidates]:
    requests = context.work.shape.needs.requests
    scarce = {reason.key for reason in context.reasons if reason.rule in _SHORTAGES} - {PODS}
    short = [name for name in requests if name in scarce]
    largest = _largest(context, short) if short else None
    if largest is None and context.inspector.pools:
        # Smaller pods may fit a pool's nodes, or its limits.
        sizes = {name: requests[name] for name in short or requests}
        yield shrinking(context.template, requests, sizes, (0.75, 0.5))
    elif largest:
        yield shrinking(context.template, requests, largest, (1, 0.8, 0.6))


def shrinking(
    template: TemplateEditor, requests: Resources, sizes: Resources, shares: tuple[float, ...]
) -> FixCandidates:
    """Return the steps that lower the requests to each of these shares of `sizes`."""
    scaled = ({name: _round_down(name, sizes[name] * share) for name in sizes} for share in shares)
    return unique_fixes(_lowered(template, requests, smaller) for smaller in scaled)


def _largest(context: FixContext, short: list[str]) -> Resources | None:
    """Return the largest requests with which all the pods would find room, or None if none do.

    Only the resources in `short` are lowered: first together, and then each is raised again as far
    as it can be.
    """
    inspector, nodes = context.inspector, context.inspector.allowed_nodes(context.work)
    requests = {**context.work.shape.needs.requests, PODS: 1}
    # A changed template replaces the pods that run, too.
    is_template = not any(isinstance(stored.record, Pod) for stored in context.template.objects)
    replaced = Counter(pod.node for pod in context.running if is_template)
    own = np.array([replaced[node.name] for node in nodes], dtype=np.int64)
    room = {name: own * amount + inspector.free(name, nodes) for name, amount in requests.items()}

    def fit(sizes: Resources) -> bool:
        copies = np.min(
            [room[name] // amount for name, amount in {**requests, **sizes}.items()], axis=0
        )
        return bool(np.maximum(copies, 0).sum() >= context.waiting + replaced.total())

    shares = np.linspace(1, _LEAST_SHARE, _STEPS).tolist()
    choices = {
        name: [max(1, _round_down(name, requests[name] * share)) for share in shares]
        for name in short
    }
    together = ({name: choices[name][step] for name in short} for step in range(_STEPS))
    sizes = next(filter(fit, together), None)
    for name in short if sizes else ():
        assert sizes
        sizes[name] = next(
            size for size in (requests[name], *choices[name]) if fit(sizes | {name: size})
        )
    return sizes and {name: size for name, size in sizes.items() if size < requests[name]}


def _round_down(resource: str, amount: float) -> int:
    """Round an amount down to one that a person would write."""
    units = (50, 10) if resource == CPU else (2**27, 2**20) if is_bytes(resource) else ()
    unit = next((unit for unit in units if amount >= 4 * unit), 1)
    return int(amount // unit * unit)


def _lowered(template: TemplateEditor, requests: Resources, sizes: Resources) -> FixStep | None:
    """Return the step that lowers a pod's requests. Every container gives up the same share."""
    sizes = {
        name: size for name, size in sizes.items() if size >= _LEAST_SHARE * requests[name] > 0
    }
    shares = {name: (size, requests[name]) for name, size in sizes.items()}
    spec, patch = template.spec, {}
    for field in ("containers", "initContainers"):
        containers = spec.get(field) or []
        changes = [_container(container, shares) for container in containers]
        # Containers are merged by name, so a list with a nameless one is given whole.
        if not all(container.get("name") for container in containers):
            patch[field] = [
                merge_patch(container, change)
                for container, change in zip(containers, changes, strict=True)
            ]
        elif any(changes):
            patch[field] = [
                {"name": container["name"], **change}
                for container, change in zip(containers, changes, strict=True)
                if change
            ]
    words = [
        f"{name} from {rounded(name, requests[name])} to {rounded(name, size)}"
        for name, size in sizes.items()
    ]
    step = f"Lower the request for {some(words)}."
    return template.changed(step, patch) if sizes and patch else None


def _container(container: Json, shares: dict[str, tuple[int, int]]) -> Json:
    """Return the patch for one container. A share is the pod's new request and its old one."""
    limits, asked = (dig(container, "resources", part) or {} for part in ("limits", "requests"))
    before = parse_resources(limits | asked, "")
    after = {
        name: format_amount(name, _round_down(name, before[name] * size // whole))
        for name, (size, whole) in shares.items()
        if name in before
    }
    # The limit of a device must equal its request.
    devices = {name: amount for name, amount in after.items() if "/" in name or "hugepages" in name}
    resources = {"requests": after} | ({"limits": devices} if devices else {})
    return {"resources": resources} if after else {}
