"""A small cloud, and pools that share quota in it. Quotas are in CPUs."""

from tests.support.builders import manifest, pod

FAMILY = "example.com/family"
# The CPUs and hourly price of each instance type, whose first letter is its family.
TYPES = {"m2": (2, 0.1), "m4": (4, 0.19), "c4": (4, 0.17), "c8": (8, 0.33)}


def capacity_of(instance_type):
    cpu = TYPES[instance_type][0]
    return {"cpu": str(cpu), "memory": f"{4 * cpu}Gi", "pods": "20"}


def small_catalog():
    types = [
        {
            "name": name,
            "labels": {FAMILY: name[0]},
            "capacity": capacity_of(name),
            "offerings": [{"zone": "a", "capacityType": "on-demand", "price": price}],
        }
        for name, (_, price) in TYPES.items()
    ]
    spec = {"instanceTypes": types}
    return manifest("moorage.dev/v1alpha1", "InstanceCatalog", "small", spec=spec)


def team_pool(name, cpu, *, family=None, consolidate_after="Never", **limits):
    """Its nodes are labelled `team: NAME`."""
    requirements = [{"key": FAMILY, "operator": "In", "values": [family]}] if family else []
    spec = {
        "template": {
            "metadata": {"labels": {"team": name}},
            "spec": {
                "nodeClassRef": {"group": "example.com", "kind": "NodeClass", "name": "default"},
                "requirements": requirements,
                "expireAfter": "Never",
            },
        },
        "limits": {"cpu": str(cpu), **limits},
        "disruption": {"consolidateAfter": consolidate_after, "budgets": [{"nodes": "100%"}]},
    }
    return manifest("karpenter.sh/v1", "NodePool", name, spec=spec)


def cohort_of(*members, **spec):
    """A member is a pool's name, or a dict."""
    members = [{"nodePool": each} if isinstance(each, str) else each for each in members]
    return manifest("moorage.dev/v1alpha1", "Cohort", "shared", spec={"members": members, **spec})


def team_pod(name, team, cpu=4, **rest):
    return pod(name, cpu=cpu, node_selector={"team": team} if team else None, **rest)
