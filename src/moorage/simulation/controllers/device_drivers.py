"""A stand-in for the drivers that publish the devices of a node that has just been launched."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from moorage.api.meta.objects import Json
from moorage.api.resource.documents import as_json, format_millis
from moorage.api.resource.slices import CounterId, Device, DeviceCapacity, ResourceSlice, SliceSpec
from moorage.simulation.kinds import type_meta


def published_slices(node: Json, slices: Sequence[SliceSpec]) -> Iterator[Json]:
    """Yield the ResourceSlices of a node. They have its owners, and so go when it does."""
    name = node["metadata"]["name"]
    owners = {key: node["metadata"][key] for key in ("ownerReferences",) if key in node["metadata"]}
    specs = [spec.on_node(name) for spec in slices]
    sizes = Counter((spec.driver, spec.pool) for spec in specs)
    for index, spec in enumerate(specs):
        count = sizes[spec.driver, spec.pool]
        body = {
            "driver": spec.driver,
            "nodeName": name,
            "pool": {"name": spec.pool, "generation": 1, "resourceSliceCount": count},
            "devices": list(map(_device, spec.devices)),
            "sharedCounters": _counter_sets(spec.counters.items(), "name"),
        }
        # Slices are tried in the order of their names.
        metadata = {"name": f"{name[:180]}-{spec.driver.lower()}-{index:03d}"} | owners
        yield type_meta(ResourceSlice) | {"metadata": metadata, "spec": _without_empty(body)}


def _device(device: Device) -> Json:
    driver, _, name = device.id
    attributes = device.attributes.items()
    fields = {
        "name": name,
        "attributes": {key.removeprefix(f"{driver}/"): dict([value]) for key, value in attributes},
        "capacity": {given.name: _capacity(given) for given in device.capacity.values()},
        "consumesCounters": _counter_sets(device.counters, "counterSet"),
        "taints": as_json(device.taints),
        "allowMultipleAllocations": device.is_shareable,
        "bindsToNode": device.binds_to_node,
        "bindingConditions": list(device.binding_conditions),
        "bindingFailureConditions": list(device.failure_conditions),
    }
    return _without_empty(fields)


def _capacity(capacity: DeviceCapacity) -> Json:
    valid_range = {"min": format_millis(capacity.least)}
    valid_range |= {} if capacity.most is None else {"max": format_millis(capacity.most)}
    valid_range |= {"step": format_millis(capacity.step)} if capacity.step else {}
    policy = {
        "default": None if capacity.default is None else format_millis(capacity.default),
        "validValues": list(map(format_millis, capacity.valid_values)),
        "validRange": valid_range if capacity.least or len(valid_range) > 1 else None,
    }
    value = format_millis(capacity.amount)
    return _without_empty({"value": value, "requestPolicy": _without_empty(policy)})


def _counter_sets(counters: Iterable[tuple[CounterId, int]], name_field: str) -> list[Json]:
    by_set: dict[str, Json] = {}
    for (set_name, name), amount in counters:
        by_set.setdefault(set_name, {})[name] = {"value": format_millis(amount)}
    return [{name_field: name, "counters": amounts} for name, amounts in by_set.items()]


def _without_empty(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
