"""Differences between lists of objects, and a small market to buy nodes in."""

from moorage.questions.diff import make_diff
from moorage.questions.diff.difference import Pair
from moorage.questions.planning import Request, make_plan
from tests.support.builders import manifest

NOW = "2026-01-01T00:00:00Z"


def diff(before, after, *, base=(), after_is=None, consolidate=False, **options):
    shared = Request(base, now=NOW, keep_nodes=not consolidate, **options)
    return make_diff(shared, Pair(before, after), after_is)[0]


def dump(*objects):
    """The cluster that these objects make, as `plan -o json` prints it."""
    return list(make_plan(Request(objects, now=NOW)).objects())


def market(**prices):
    """Instance types of 4 CPUs each."""
    types = [
        {
            "name": name,
            "capacity": {"cpu": "4", "memory": "16Gi", "pods": "50"},
            "offerings": [{"zone": "a", "capacityType": "on-demand", "price": price}],
        }
        for name, price in prices.items()
    ]
    return manifest("moorage.dev/v1alpha1", "InstanceCatalog", "all", spec={"instanceTypes": types})


def pool_of(*types, name="main", metadata=None, **spec):
    allowed = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": list(types)}
    machine = {
        "nodeClassRef": {"group": "example.com", "kind": "NodeClass", "name": "default"},
        "requirements": [allowed],
    }
    template = {"metadata": metadata, "spec": machine}
    return manifest("karpenter.sh/v1", "NodePool", name, spec={"template": template, **spec})
