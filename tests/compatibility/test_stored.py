"""What the release stored opens whole, and plans as it did."""

import json
import re

import pytest

import moorage
from moorage.api.meta.times import parse_time
from moorage.simulation import load
from tests.compatibility.outcomes import CASES, RELEASED, WRITTEN_AT, objects_in, outcome_of
from tests.support.builders import documents

OUTCOMES = json.loads((RELEASED / "outcomes.json").read_text())
# Every label, annotation and taint under `moorage.dev/` that the release stored.
STORED_KEYS = """
    adopted bind-scheduled-pods borrowed-from catalog cluster draining guarded incremental
    last-pod-event lost-places out-of-service packed-for packed-from pending-replicas price prices
    quota snapshot superseded template-hash unreported
"""


def lost_from(before, after, path=""):
    """Yield the path of each value in `before` that `after` lacks or has changed."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in before.items():
            yield from lost_from(value, after.get(key), f"{path}/{key}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        for index, value in enumerate(before):
            yield from lost_from(value, after[index], f"{path}/{index}")
    elif before != after:
        yield path


def by_name(objects):
    named = {}
    for item in objects:
        metadata = item["metadata"]
        member = metadata.get("annotations", {}).get("moorage.dev/cluster", "")
        named[f"{member}:{item['kind']}/{metadata.get('namespace')}/{metadata['name']}"] = item
    return named


def test_the_files_hold_every_key_and_kind_of_moorages():
    objects = [item for name in WRITTEN_AT for item in objects_in(name)]
    ours = {item["kind"] for item in objects if item["apiVersion"] == "moorage.dev/v1alpha1"}

    assert set(re.findall(r"moorage\.dev/([\w-]+)", json.dumps(objects))) >= {*STORED_KEYS.split()}
    assert ours == {"Cohort", "InstanceCatalog"}


# The objects of a fleet's members do not load into one cluster. The next test covers that file.
@pytest.mark.parametrize("name", [name for name in WRITTEN_AT if name != "plan-fleet"])
def test_a_file_opens_with_nothing_lost(name):
    stored = objects_in(name)
    cluster = load(documents(*stored), now=parse_time(WRITTEN_AT[name], ""))

    assert list(lost_from(by_name(stored), by_name(cluster.documents()))) == []


@pytest.mark.parametrize("name", [name for name in WRITTEN_AT if name.startswith("plan-")])
def test_planning_a_released_plan_again_changes_nothing_in_it(name):
    stored = by_name(objects_in(name))
    planned = by_name(moorage.plan(RELEASED / f"{name}.json", now=WRITTEN_AT[name]).objects())

    assert planned.keys() == stored.keys()
    assert list(lost_from(stored, planned)) == []


@pytest.mark.parametrize("case", CASES)
def test_a_plan_gives_what_the_release_gave(case):
    assert list(lost_from(OUTCOMES[case], outcome := outcome_of(case))) == []
    # A cohort's status may gain fields. Nothing else may gain entries.
    assert outcome | {"cohorts": None} == OUTCOMES[case] | {"cohorts": None}
