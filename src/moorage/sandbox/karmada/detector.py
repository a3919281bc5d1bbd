"""A stand-in for Karmada's hub controllers, which create bindings and end graceful evictions."""

import time
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from moorage import simulation
from moorage.api.core.admission import PriorityClass
from moorage.api.errors import FieldError
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.karmada.policies import ClusterPropagationPolicy, PropagationPolicy
from moorage.api.kinds import ObjectParser
from moorage.api.meta.objects import Document, Json, Object
from moorage.api.meta.times import format_time
from moorage.fleet.failover import lasting_evictions
from moorage.fleet.patches import as_json
from moorage.sandbox.client import BlockingClient, collection_of
from moorage.sandbox.errors import carrying_on
from moorage.simulation.json_values import dig, to_raw
from moorage.simulation.karmada.detector import detect, source_of

_PARSER = ObjectParser()
R = TypeVar("R", bound=Object)

HEALTHY = "Healthy"


def reconcile_hub(hub: BlockingClient, members: Container[str]) -> None:
    for cluster in hub.items(MemberCluster.kind):
        _set_time_added(hub, cluster)
    bindings = list(list_parsed(hub, ResourceBinding))
    for binding, document in bindings:
        _end_evictions(hub, binding, document, members)
    _reconcile_bindings(hub, bindings)


def list_parsed(hub: BlockingClient, object_type: type[R]) -> Iterator[tuple[R, Json]]:
    """Yield each object with its JSON, skipping malformed ones, which the scheduler reports."""
    for document in hub.items(object_type.kind):
        with suppress(FieldError):
            record = _PARSER.parse(object_type.kind, to_raw(document))
            assert isinstance(record, object_type)
            yield record, document


def _reconcile_bindings(hub: BlockingClient, bindings: list[tuple[ResourceBinding, Json]]) -> None:
    """Run the simulation's detector on a copy of the hub, and write back what it changes."""
    policies = [*list_parsed(hub, PropagationPolicy), *list_parsed(hub, ClusterPropagationPolicy)]
    wanted = [selector for policy, _ in policies for selector in policy.spec.resource_selectors]
    kinds = {(selector.api_version, selector.kind) for selector in wanted}
    kinds |= {(binding.resource.api_version, binding.resource.kind) for binding, _ in bindings}
    documents = [document for _, document in (*policies, *bindings)]
    documents += hub.items(PriorityClass.kind)
    for kind in filter(None, (hub.discover(*kind) for kind in kinds)):
        documents += hub.items(kind)
    copy = simulation.load(_as_input(documents), now=time.time())
    detect(copy)
    before = {binding.key: document for binding, document in bindings}
    for binding in copy.objects(ResourceBinding):
        after, old = copy.document(binding), before.get(binding.key)
        collection = collection_of(ResourceBinding.kind, binding.namespace)
        with carrying_on(binding):
            if old is None:
                del after["metadata"]["uid"]
                hub.request("POST", collection, after)
            elif source_of(copy, binding) is None and dig(old, "metadata", "ownerReferences"):
                hub.request("DELETE", f"{collection}/{binding.name}")
            elif after != old:
                hub.request("PUT", f"{collection}/{binding.name}", after)


def _as_input(documents: Iterable[Json]) -> list[Document]:
    return [Document(obj["apiVersion"], obj["kind"], to_raw(obj), "hub") for obj in documents]


def _set_time_added(hub: BlockingClient, cluster: Json) -> None:
    """Timestamp NoExecute taints as Karmada does, so that tolerationSeconds can run out."""
    taints, now = dig(cluster, "spec", "taints") or [], {"timeAdded": format_time(time.time())}
    dated = [now | taint if taint["effect"] == "NoExecute" else taint for taint in taints]
    if dated != taints:
        with carrying_on(f"Cluster/{cluster['metadata']['name']}"):
            hub.patch_unchanged(MemberCluster.kind, cluster, {"spec": {"taints": dated}})


def _end_evictions(
    hub: BlockingClient, binding: ResourceBinding, document: Json, members: Container[str]
) -> None:
    """Remove finished eviction tasks. A cluster that is not run here counts as healthy."""
    healthy = {
        status.cluster_name
        for status in binding.status.aggregated_status
        if status.health == HEALTHY
    }
    is_healthy = all(name in healthy for name in binding.clusters if name in members)
    lasting = lasting_evictions(binding, is_healthy, time.time())
    if lasting != binding.evictions:
        with carrying_on(binding):
            tasks = as_json(lasting) or None
            hub.patch_unchanged(
                ResourceBinding.kind, document, {"spec": {"gracefulEvictionTasks": tasks}}
            )
