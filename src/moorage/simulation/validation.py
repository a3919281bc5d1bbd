"""Checks on input that go beyond one object's schema."""

import re
from collections.abc import Iterable
from functools import lru_cache

from moorage.api.documents import Json
from moorage.api.errors import FieldError
from moorage.api.groups import ReplicaSet
from moorage.api.nodes import Node
from moorage.api.objects import Object
from moorage.api.storage import Claim, Driver
from moorage.api.wire import decode, shown
from moorage.api.workloads import WORKLOADS, DaemonSet, Deployment, Job, Rollout
from moorage.simulation.cluster import Cluster
from moorage.simulation.json_values import to_raw
from moorage.simulation.kinds import Unmodelled
from moorage.simulation.stored import Stored

MAX_REPLICAS = 1_000_000

_LABEL = r"[a-z0-9][-a-z0-9]*+(?<!-)"
_is_subdomain = re.compile(rf"{_LABEL}(?:\.{_LABEL})*+").fullmatch


@lru_cache(maxsize=4096)
def is_label(name: str) -> bool:
    return len(name) <= 63 and re.fullmatch(_LABEL, name) is not None


def check_names(record: Object, field: str = "metadata.name") -> None:
    name, namespace = record.name, record.namespace
    if namespace and not is_label(namespace):
        fix = "use at most 63 lower-case letters, digits and `-`"
        raise FieldError("metadata.namespace", f"{shown(namespace)} is not valid; {fix}")
    if len(name) <= 253 and _is_subdomain(name):
        return
    if not isinstance(record, Unmodelled | Driver):  # Roles and others have looser rules.
        fix = "use at most 253 lower-case letters, digits, `-` and `.`, with neither at an end"
        raise FieldError(field, f"{shown(name)} is not valid; {fix}")
    if "/" in name or "%" in name or name in (".", ".."):
        raise FieldError(field, f"{shown(name)} is not valid; leave out `/` and `%`")


def check_replicas(cluster: Cluster) -> None:
    workloads = [stored for of in WORKLOADS for stored in cluster.table(of).values()]
    wanted = [_replicas(cluster, stored) for stored in workloads]
    if sum(wanted) > MAX_REPLICAS:
        largest = workloads[wanted.index(max(wanted))]
        field = {Job: "spec.parallelism", DaemonSet: ""}.get(type(largest.record), "spec.replicas")
        problem = (
            f"asks for {max(wanted):,} pods, which brings all workloads to {sum(wanted):,}; "
            f"the limit is {MAX_REPLICAS:,}, so lower it or plan fewer workloads at once"
        )
        raise largest.refuse(FieldError(field, problem))


def check_templates(cluster: Cluster, objects: Iterable[Stored]) -> None:
    """Refuse a workload whose pods or claims would be refused, even if it needs none now."""
    for stored in objects:
        # A dump holds thousands of ReplicaSets, which have been through an API server.
        if stored.workload and not (stored.parsed.version and type(stored.record) is ReplicaSet):
            spec, field = stored.workload.spec, "spec.template"
            try:
                if spec.template:
                    template = decode(spec.template, Json)
                    cluster.parser.pods.parse(to_raw({"metadata": {}} | template), "default")
                for index, claim in enumerate(spec.volume_claim_templates):
                    field = f"spec.volumeClaimTemplates[{index}]"
                    if not cluster.parser.parse(Claim.kind, claim).name:
                        raise FieldError("metadata.name", "is required")
            except FieldError as error:
                raise stored.refuse(error.under(field)) from None


def _replicas(cluster: Cluster, stored: Stored) -> int:
    workload, record = stored.workload, stored.record
    assert workload
    if isinstance(record, DaemonSet):
        return len(cluster.table(Node))
    if isinstance(record, Job):
        return 0 if workload.job_ended or workload.spec.suspend else workload.parallelism
    owner = cluster.ownership.controller(stored.owners, record.namespace)
    is_sized_by_owner = owner and owner.is_a(Deployment, Rollout) and cluster.find(owner)
    return 0 if is_sized_by_owner and isinstance(record, ReplicaSet) else workload.spec.replicas
