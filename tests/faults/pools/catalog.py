"""The instance types of the pools' scenario. Memory is in Gi."""

from tests.support.builders import manifest
from tests.support.cohorts import FAMILY

GPU = "nvidia.com/gpu"
RESOURCES = ("cpu", "memory", GPU, "nodes")

# Smallest first. The first letter of a name is the type's family.
SIZES = {
    "m2": {"cpu": 2, "memory": 8, GPU: 0, "nodes": 1},
    "m4": {"cpu": 4, "memory": 16, GPU: 0, "nodes": 1},
    "c4": {"cpu": 4, "memory": 16, GPU: 0, "nodes": 1},
    "g4": {"cpu": 4, "memory": 16, GPU: 1, "nodes": 1},
    "c8": {"cpu": 8, "memory": 16, GPU: 0, "nodes": 1},
}
PRICES = {"m2": 0.1, "m4": 0.19, "c4": 0.17, "g4": 0.6, "c8": 0.33}


def quantities(amounts):
    return {name: f"{n}Gi" if name == "memory" else str(n) for name, n in amounts.items()}


def capacity_of(instance_type):
    size = {name: n for name, n in SIZES[instance_type].items() if n and name != "nodes"}
    return quantities(size | {"pods": 20})


def catalog(families, dearer=()):
    """The types in `dearer` cost twice their usual price."""
    types = [
        {
            "name": name,
            "labels": {FAMILY: name[0]},
            "capacity": capacity_of(name),
            "offerings": [{"zone": "a", "capacityType": "on-demand", "price": price}],
        }
        for name, price in (PRICES | {name: 2 * PRICES[name] for name in dearer}).items()
        if name[0] in families
    ]
    spec = {"instanceTypes": types}
    return manifest("moorage.dev/v1alpha1", "InstanceCatalog", "small", spec=spec)
