"""Check the placements of a tidy workload, without any scheduler's code."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from workloads.objects import ZONE, Json
from workloads.tidy import ZONES

from moorage.api.meta.quantity import parse_resources


def violations(nodes: Iterable[Json], pods: Iterable[Json]) -> Iterator[str]:
    """Yield every rule that bound pods break. A selector is taken to match the pod's own app."""
    by_name = {node["metadata"]["name"]: node for node in nodes}
    on_node: defaultdict[str, list[Json]] = defaultdict(list)
    for pod in pods:
        if name := pod["spec"].get("nodeName"):
            on_node[name].append(pod)
    spread: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, bound in on_node.items():
        if name not in by_name:
            yield f"pods are bound to {name}, which does not exist"
            continue
        yield from _on_one_node(by_name[name], bound)
        for pod in bound:
            if "topologySpreadConstraints" in pod["spec"]:
                spread[_app_of(pod)][by_name[name]["metadata"]["labels"][ZONE]] += 1
    for app, zones in spread.items():
        counts = [zones[zone] for zone in ZONES]
        if max(counts) - min(counts) > 1:
            yield f"{app} is skewed across zones: {counts}"


def _on_one_node(node: Json, pods: list[Json]) -> Iterator[str]:
    host, used = node["metadata"]["name"], Counter(pods=len(pods))
    for pod in pods:
        name, spec = pod["metadata"]["name"], pod["spec"]
        if not spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items():
            yield f"{name} is on {host}, outside its node selector"
        tolerated = {(given["key"], given.get("value")) for given in spec.get("tolerations", [])}
        for taint in node["spec"].get("taints", []):
            if (taint["key"], taint.get("value")) not in tolerated:
                yield f"{name} does not tolerate {taint['key']} on {host}"
        used.update(parse_resources(spec["containers"][0]["resources"]["requests"], "requests"))
    for resource in used - Counter(parse_resources(node["status"]["allocatable"], "allocatable")):
        yield f"{host} is overcommitted on {resource}"
    for app, count in Counter(_app_of(pod) for pod in pods if "affinity" in pod["spec"]).items():
        if count > 1:
            yield f"{app} has {count} pods on {host}"


def _app_of(pod: Json) -> str:
    return pod["metadata"]["labels"]["app"]
