"""What is planned from each of the release's files. Run this module to print it all."""

import json
from pathlib import Path

import moorage
from tests.support.builders import deployment, pod
from tests.support.fleets import member

RELEASED = Path(__file__).with_name("released")
# When each file was written.
WRITTEN_AT = {
    "plan-reservations": "2026-01-01T00:00:00Z",
    "plan-fleet": "2026-01-01T00:00:00Z",
    "plan-pools": "2026-01-01T00:00:00Z",
    "plan-outage": "2026-01-01T00:00:00Z",
    "snapshot": "2026-12-25T13:37:35Z",
    "loan-debited": "2026-01-01T00:00:01Z",
    "loan-claimed": "2026-01-01T00:00:01Z",
    "reclaim": "2026-01-01T00:00:17Z",
    "consolidation": "2026-01-01T00:00:52Z",
}
_NEWCOMER = pod("newcomer", cpu=3, node_selector={"team": "general"})
# A file, what is added to it and what is deleted. Each change depends on what the release stored.
CASES = {name: (name, [], []) for name in WRITTEN_AT} | {
    "an adopted pod ends": ("plan-reservations", [], ["Pod/web-1"]),
    "a member joins": ("plan-fleet", [member("burst", 10)], []),
    "unreported room is asked for": ("plan-fleet", [deployment("api", 2, cpu=1)], []),
    "prepaid quota is spent": ("plan-pools", [_NEWCOMER], []),
    "a zone is still lost": ("plan-outage", [_NEWCOMER, pod("small", cpu=1)], []),
    "a snapshot's reservation ends": ("snapshot", [_NEWCOMER], ["Reservation/web"]),
}


def objects_in(name):
    return json.loads((RELEASED / f"{name}.json").read_text())["items"]


def outcome_of(case):
    name, added, deleted = CASES[case]
    plan = moorage.plan(RELEASED / f"{name}.json", added, delete=deleted, now=WRITTEN_AT[name])
    objects = plan.objects()
    nodes = {item["metadata"]["name"]: item for item in objects if item["kind"] == "Node"}
    known = {item["metadata"]["name"] for item in objects_in(name)}

    def describe(node):
        """Return what matters about a node. The name of a newly launched one does not."""
        metadata = nodes[node]["metadata"]
        marks = metadata.get("labels", {}) | metadata.get("annotations", {})
        keys = ("karpenter.sh/nodepool", "node.kubernetes.io/instance-type")
        keys += ("topology.kubernetes.io/zone", "moorage.dev/price", "moorage.dev/borrowed-from")
        return " ".join([node if node in known else "new", *filter(None, map(marks.get, keys))])

    return {
        "fits": plan.fits,
        "placed": {subject: describe(node) for subject, node in plan.placed.items()},
        "pending": sorted(plan.pending),
        "assigned": plan.assigned,
        "nodes": sorted(map(describe, nodes)),
        "cohorts": [item.get("status") for item in objects if item["kind"] == "Cohort"],
        "reserved": {
            item["metadata"]["name"]: [o["name"] for o in item["status"].get("currentOwners", ())]
            for item in objects
            if item["kind"] == "Reservation"
        },
    }


if __name__ == "__main__":
    print(json.dumps({case: outcome_of(case) for case in CASES}, indent=1))
