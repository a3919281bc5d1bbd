"""A small cloud, and pools that share quota in it. Quotas are in CPUs."""

from tests.support.builders import pod
from tests.support.clouds import PLAIN_NODE_CLASS, catalog, cohort, machine, pool

FAMILY = "example.com/family"
# The CPUs and hourly price of each instance type, whose first letter is its family.
TYPES = {"m2": (2, 0.1), "m4": (4, 0.19), "c4": (4, 0.17), "c8": (8, 0.33)}


def capacity_of(instance_type):
    cpu = TYPES[instance_type][0]
    return {"cpu": str(cpu), "memory": f"{4 * cpu}Gi", "pods": "20"}


def small_catalog():
    machines = (
        machine(name, cpu, price, resources=capacity_of(name), labels={FAMILY: name[0]})
        for name, (cpu, price) in TYPES.items()
    )
    return catalog(*machines, name="small")


def team_pool(name, cpu, *, family=None, consolidate_after="Never", **limits):
    """Its nodes are labelled `team: NAME`."""
    return pool(
        name,
        only={FAMILY: [family]} if family else None,
        labels={"team": name},
        template=PLAIN_NODE_CLASS | {"expireAfter": "Never"},
        limits={"cpu": str(cpu), **limits},
        disruption={"consolidateAfter": consolidate_after, "budgets": [{"nodes": "100%"}]},
    )


cohort_of = cohort


def team_pod(name, team, cpu=4, **rest):
    return pod(name, cpu=cpu, node_selector={"team": team} if team else None, **rest)
