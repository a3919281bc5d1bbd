"""Ask questions of objects, and get what `-o json` would print."""

import json

import moorage
from moorage.files import dump_answer
from moorage.questions.explain import explain as find_out
from moorage.questions.fit import fit as count
from moorage.questions.planning import Request, make_plan
from tests.support.builders import manifest

NOW = "2026-01-01T00:00:00Z"


def request(*objects, **options):
    return Request(objects, now=NOW, **{"keep_nodes": True} | options)


def plan(*objects, **options):
    return moorage.Plan(make_plan(request(*objects, **options)))


def explain(subject, *objects):
    return _as_json(find_out(request(*objects), subject)[0])


def fit(subject, *objects, **options):
    return _as_json(count(request(*objects, **options), subject)[0])


def on_sale(*sizes, zones="ab", limits=None, **spec):
    """A catalog with a type for each number of CPUs, at 0.1 a CPU, and a pool that buys from it."""
    types = [
        {
            "name": f"size-{cpu}",
            "capacity": {"cpu": str(cpu), "memory": f"{4 * cpu}Gi", "pods": "30"},
            "offerings": [
                {"zone": zone, "capacityType": "on-demand", "price": cpu / 10} for zone in zones
            ],
        }
        for cpu in sizes
    ]
    node_class = {"group": "example.com", "kind": "NodeClass", "name": "default"}
    template = {"spec": {"nodeClassRef": node_class, "requirements": [], **spec}}
    return [
        manifest("moorage.dev/v1alpha1", "InstanceCatalog", "all", spec={"instanceTypes": types}),
        manifest(
            "karpenter.sh/v1", "NodePool", "main", spec={"template": template, "limits": limits}
        ),
    ]


def _as_json(answer):
    return json.loads(b"".join(dump_answer(answer)))
