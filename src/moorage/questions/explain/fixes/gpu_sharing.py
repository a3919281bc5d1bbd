"""Propose MIG partitions and time-slicing for the resources of NVIDIA's device plugin."""

import math
import re
from collections.abc import Iterator, Sequence

from moorage.api.core.node import Node
from moorage.api.meta.objects import Json
from moorage.api.reasons import FilterRule
from moorage.api.wording import some
from moorage.questions import nvidia
from moorage.questions.explain import fixes
from moorage.questions.explain.fixes import FixCandidates, FixContext, FixStep, unique_fixes
from moorage.questions.nvidia import GPU, SHARED, GpuOffer
from moorage.simulation.json_values import dig

_MOST_CHOICES = 3
_MOST_REPLICAS = 16
# By a profile's compute slices and its eighths of the memory, how many partitions a GPU holds.
_SEVEN_SLICES = {(1, 1): 7, (1, 2): 4, (2, 2): 3, (3, 4): 2, (4, 4): 1, (7, 8): 1}
_PARTITIONS = {
    re.compile(r"\b(?:A100|A800|G?H[12]00|H800|G?B200)\b"): _SEVEN_SLICES,
    re.compile(r"\bA30\b"): {(1, 2): 4, (2, 4): 2, (4, 8): 1},
}


def ease_gpus(context: FixContext) -> Iterator[FixCandidates]:
    short = {reason.key for reason in context.reasons if reason.rule is FilterRule.RESOURCES}
    nodes = context.inspector.allowed_nodes(context.work)
    for resource in filter(nvidia.is_gpu, sorted(short & context.work.shape.needs.requests.keys())):
        yield _ask_for_another(context, resource, nodes)
        given = [node for node in nodes if context.cluster.stored(node).source]
        yield _partition(context, resource, given)
        yield _time_slice(context, resource, given)


def nearest_partitions(wanted: str, names: Sequence[str]) -> list[str]:
    """Sort names by the MIG profiles in them: first those that are no smaller, nearest first."""
    size = _memory_of(wanted)
    return sorted(names, key=lambda name: _distance(size, _memory_of(name)))


def _memory_of(name: str) -> float:
    """Return the gigabytes of the profile in a name. A whole GPU is larger than any profile."""
    found = nvidia.PROFILE.search(name)
    return int(found[2]) if found else math.inf


def _distance(wanted: float, offered: float) -> tuple[bool, float]:
    return (False, offered) if offered >= wanted else (True, -offered)


def _ask_for_another(context: FixContext, resource: str, nodes: list[Node]) -> FixCandidates:
    """Ask for the name under which nodes list the same thing, or else for the nearest thing."""
    amount, offers = context.work.shape.needs.requests[resource], dict[GpuOffer, None]()
    for node in nodes:
        for offer in nvidia.offers_of(node):
            # Several time slices give a pod no more of a GPU than one does.
            is_useful = offer.resource != resource and (amount == 1 or not offer.is_shared)
            if is_useful and context.inspector.free(offer.resource, [node])[0] >= amount:
                offers[offer] = None

    def rank(offer: GpuOffer) -> tuple[object, ...]:
        distance = _distance(_memory_of(resource), _memory_of(offer.profile))
        return distance, offer.is_shared != resource.endswith(SHARED), offer

    def fix_step(offer: GpuOffer) -> FixStep:
        step = f"Ask for {offer.resource} instead of {resource}"
        patch = _renamed(context.template.spec, resource, offer.resource)
        if offer.product:
            step += f", on nodes with {nvidia.PRODUCT}={offer.product}"
            patch["nodeSelector"] = {nvidia.PRODUCT: offer.product}
        return context.template.changed(f"{step}. That is {offer.meaning}.", patch)

    return unique_fixes(map(fix_step, sorted(offers, key=rank)[:_MOST_CHOICES]))


def _renamed(spec: Json, old: str, new: str) -> Json:
    """Return the patch by which each container asks for another resource."""
    patch: Json = {}
    for field in ("containers", "initContainers"):
        containers, changes = spec.get(field) or [], []
        for container in containers:
            parts = {
                part: dig(container, "resources", part, old) for part in ("limits", "requests")
            }
            amounts = {part: {old: None, new: amount} for part, amount in parts.items() if amount}
            changes.append((container, {"resources": amounts} if amounts else {}))
        patch |= fixes.containers_patch(field, changes)
    return patch


def _partition(context: FixContext, resource: str, nodes: list[Node]) -> FixCandidates:
    """Divide the GPUs of idle nodes into the profile that the pods ask for."""
    profile = resource.removeprefix(nvidia.MIG)
    if not (found := nvidia.PROFILE.fullmatch(profile)):
        return []
    changes = []
    for node in nodes:
        if _is_idle(context, node) and (each := _partitions_per_gpu(node, *found.groups())):
            labels = {nvidia.MIG_CONFIG: f"all-{profile}", nvidia.MIG_STRATEGY: "mixed"}
            changes.append((node, labels, {GPU: 0, resource: each * node.allocatable[GPU]}))
    chosen = _enough(context, resource, changes)
    step = (
        f"Partition the idle GPUs of {some([str(node) for node, _, _ in chosen])} with MIG: label "
        f"{nvidia.MIG_CONFIG}=all-{profile}, under the MIG strategy mixed."
    )
    return unique_fixes([_reconfigured(context, step, chosen)])


def _partitions_per_gpu(node: Node, slices: str, gigabytes: str) -> int:
    """Return how many partitions of a profile each GPU holds, or 0 if it has no such profile."""
    mebibytes = nvidia.number(node, nvidia.MEMORY)
    for model, counts in _PARTITIONS.items():
        if model.search(node.labels.get(nvidia.PRODUCT, "")):
            for (compute, eighths), count in counts.items():
                size = mebibytes / 1024 * eighths / 8
                if mebibytes and compute == int(slices) and abs(size - int(gigabytes)) < 1:
                    return count
    return 0


def _time_slice(context: FixContext, resource: str, nodes: list[Node]) -> FixCandidates:
    """Offer each GPU or partition more times over, on as few nodes as will do."""
    if context.work.shape.needs.requests[resource] > 1:
        return []
    # Only these labels show that the node runs NVIDIA's own plugin, and what it has been told.
    nodes = [node for node in nodes if nvidia.PRODUCT in node.labels]
    nodes = [node for node in nodes if node.labels.get(nvidia.SHARING) != "mps"]
    for replicas in range(2, _MOST_REPLICAS + 1):
        changes = list(filter(None, (_sliced(context, one, resource, replicas) for one in nodes)))
        if chosen := _enough(context, resource, changes):
            setting = f"replicas: {replicas}" + ", renameByDefault: true" * resource.endswith(
                SHARED
            )
            step = (
                f"Time-slice {resource.removesuffix(SHARED)} on "
                f"{some([str(node) for node, _, _ in chosen])}, with {setting} in the device "
                "plugin's configuration. Pods there then take turns, and share memory."
            )
            return [_reconfigured(context, step, chosen)]
    return []


# A node, with the labels that it gets and the amounts that it then lists.
_NodeChange = tuple[Node, dict[str, str], dict[str, int]]


def _sliced(context: FixContext, node: Node, resource: str, replicas: int) -> _NodeChange | None:
    before = nvidia.replicas_of(node, resource)
    labels = {nvidia.replicas_label(resource): str(replicas), nvidia.SHARING: "time-slicing"}
    if (listed := node.allocatable.get(resource)) and replicas > before:
        return node, labels, {resource: listed // before * replicas}
    if resource == GPU + SHARED and _is_idle(context, node):
        return node, labels, {GPU: 0, resource: node.allocatable[GPU] * replicas}
    return None


def _is_idle(context: FixContext, node: Node) -> bool:
    """Say whether a node has only whole GPUs, none of which is in use or reserved."""
    if nvidia.offers_of(node) != [GpuOffer(GPU)]:
        return False
    return context.inspector.free(GPU, [node]) == [node.allocatable[GPU]]


def _enough(context: FixContext, resource: str, changes: list[_NodeChange]) -> list[_NodeChange]:
    """Return the fewest of the changes that make room for the waiting pods, or none if all fail."""
    amount = context.work.shape.needs.requests[resource]

    def gain(change: _NodeChange) -> int:
        node, _, amounts = change
        free = context.inspector.free(resource, [node])[0] if node.allocatable.get(resource) else 0
        return (free + amounts[resource] - node.allocatable.get(resource, 0)) // amount

    missing, chosen = context.waiting, []
    for change in sorted(changes, key=gain, reverse=True):
        chosen.append(change)
        if (missing := missing - gain(change)) <= 0:
            return chosen
    return []


def _reconfigured(context: FixContext, step: str, changes: list[_NodeChange]) -> FixStep:
    manifests = []
    for node, labels, amounts in changes:
        stored = context.cluster.stored(node)
        listed = {name: str(amount) for name, amount in amounts.items()}
        status = stored.document()["status"]
        sizes = {part: listed for part in ("capacity", "allocatable") if status.get(part)}
        # One manifest with both labels and a status would replace the whole node.
        manifests.append(fixes.partial_manifest(stored, {"status": sizes}))
        labelled = {"metadata": {"name": node.name, "labels": labels}}
        manifests.append(fixes.partial_manifest(stored, labelled))
    return FixStep(step, context.member, manifests)
