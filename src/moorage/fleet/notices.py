"""Tell a workload's owner what became of it, in Events on the workload itself."""

from collections.abc import Iterator
from functools import cache
from typing import cast

from msgspec import defstruct

from moorage.api.actions import Notice
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.meta.objects import Kind, Object
from moorage.fleet.scheduler import PARTIAL

# Karmada gives these three reasons to its own Events.
_FAILED = "ScheduleBindingFailed"
_SUCCEEDED = "ScheduleBindingSucceed"
EVICTION_FAILED = "EvictWorkloadFromClusterFailed"


def status_notices(before: ResourceBinding, after: ResourceBinding, now: float) -> Iterator[Notice]:
    """Yield a notice if a workload has begun or ceased to wait, and one for fields of no effect."""
    old, new, workload = before.scheduled, after.scheduled, bound_object(after)
    if new and not (old and old.reason == new.reason):
        if not after.is_scheduled:
            reason = _FAILED if after.pending is None else PARTIAL
            yield Notice(workload, reason, new.message or "", occurrence=int(now))
        elif old:
            what = f"All {after.replicas} replicas are" if after.replicas > 1 else "It is"
            yield Notice(workload, _SUCCEEDED, f"{what} scheduled.", False, int(now))
    if warnings := after.warnings:
        yield Notice(workload, "FieldIgnored", f"In {after}: {' '.join(warnings)}")


def bound_object(binding: ResourceBinding) -> Object:
    """Return a record that names the binding's object, whatever its kind."""
    resource = binding.resource
    record_type = _record_type(resource.api_version, resource.kind, bool(binding.namespace))
    return record_type(resource.name, binding.namespace, resource.uid)


@cache
def _record_type(api_version: str, name: str, is_namespaced: bool) -> type[Object]:
    group, _, version = api_version.rpartition("/")
    kind = Kind(group, version, name, "", is_namespaced)
    made = defstruct("Propagated", (), bases=(Object,), namespace={"kind": kind})
    return cast("type[Object]", made)
