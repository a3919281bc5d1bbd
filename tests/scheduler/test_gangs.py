"""A gang binds at least its minimum, or nothing."""

from itertools import product
from random import Random

import pytest

import moorage
from moorage.api.errors import InputError
from tests.support.builders import (
    HOSTNAME,
    claim,
    node,
    pod,
    priority_class,
    reservation,
    storage_class,
    volume,
)
from tests.support.gang_members import FORMS, KOORDINATOR, RACK, group, member, members
from tests.support.stories import Story

KUEUE = "kueue.x-k8s.io"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def settled(*objects, **settings):
    story = Story(**settings)
    story.add(*objects)
    story.settle()
    return story


def nodes(count, prefix="n", **rest):
    return [node(f"{prefix}{index}", **rest) for index in range(count)]


def rack(name, count, **rest):
    return nodes(count, name, labels={RACK: name}, **rest)


def conditions(story, name="train"):
    found = story.get(f"PodGroup/{name}").get("status", {}).get("conditions", ())
    return {entry["type"]: (entry["status"], entry["reason"]) for entry in found}


@pytest.mark.parametrize("form", FORMS)
def test_a_gang_binds_whole_or_not_at_all_in_every_form(form):
    story = settled(*nodes(2), group("train", 3, form), *members("train", 3, form))
    assert len(story.pending()) == 3
    assert story.why_pending("train-0") == (
        f"gang default/train{'/all' * (form == 'workload')} needs 3 members at once, and has room "
        "for 2. For its member train-2, 0/2 nodes are available: 2 Insufficient cpu."
    )
    assert all(pending.is_unschedulable for pending in story.pods())

    story.add(node("n2"))
    story.settle()
    assert story.pending() == []


def test_koordinators_annotations_need_no_group():
    marks = {f"{KOORDINATOR}/name": "train", f"{KOORDINATOR}/min-available": "2"}
    story = settled(*nodes(2), pod("a", cpu=4, annotations=marks))
    assert story.why_pending("a") == "gang default/train has 1 of the 2 pods that it needs."

    story.add(pod("b", cpu=4, annotations=marks))
    story.settle()
    assert story.pending() == []


def test_a_gang_that_needs_more_than_room_gives_autoscalers_no_cause_to_launch():
    gated = member("train-1", spec={"schedulingGates": [{"name": "quota"}]})
    story = settled(*nodes(2), member("train-0"), gated)
    assert "waits for a PodGroup.scheduling.k8s.io" in story.why_pending("train-0")

    story.add(group("train", 2))
    story.settle()
    assert "has 1 of the 2 pods" in story.why_pending("train-0")
    assert story.pods()[0].condition.reason == "WaitingForGang"

    story.patch("train-1", spec={"schedulingGates": None})
    story.settle()
    assert story.pending() == []


def test_lowering_the_minimum_lets_a_gang_start_and_its_condition_never_goes_back():
    story = settled(*nodes(2), group("train", 3), *members("train", 3))
    assert conditions(story) == {"PodGroupInitiallyScheduled": ("False", "Unschedulable")}

    story.add(group("train", 2))
    story.settle()
    assert story.pending() == ["train-2"]
    assert story.why_pending("train-2").startswith("0/2 nodes are available")

    story.add(group("train", 3))
    story.settle()
    assert story.why_pending("train-2").startswith("gang default/train needs 3")
    assert conditions(story) == {"PodGroupInitiallyScheduled": ("True", "Scheduled")}


def test_a_gang_of_higher_priority_goes_before_an_older_one():
    high = {"priority_class": "high"}
    story = settled(
        *nodes(2),
        priority_class("high", 10, preempts=False),
        group("old", 2),
        *members("old", 2, created="2025-01-01T00:00:00Z"),
        group("urgent", 2, priorityClassName="high"),
        *members("urgent", 2, **high),
    )
    assert story.pending() == ["old-0", "old-1"]


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        ({"priority": 5}, "without its group's priority (0 and 5)"),
        ({"spec": {"schedulerName": "other"}}, "schedulers (default-scheduler and other)"),
        ({"annotations": {f"{KUEUE}/podset-required-topology": "zone"}}, "more than one topology"),
        ({"annotations": {f"{KUEUE}/podset-slice-required-topology": RACK}}, "slices"),
    ],
)
def test_one_member_at_odds_with_the_rest_holds_them_all(odd, words):
    story = settled(
        *rack("a", 2), group("train", 2, within=RACK), member("train-0"), member("train-1", **odd)
    )
    assert words in story.why_pending("train-0")


@pytest.mark.parametrize(
    ("form", "fields", "named"),
    [
        ("v1beta1", {"parentCompositePodGroupName": "p"}, "spec.parentCompositePodGroupName"),
        ("v1beta1", {"resourceClaims": [{"name": "c"}]}, "spec.resourceClaims"),
        ("volcano", {"subGroupPolicy": [{"name": "s"}]}, "spec.subGroupPolicy"),
        ("volcano", {"networkTopology": {"highestTierAllowed": 1}}, "spec.networkTopology"),
        ("sigs.k8s.io", {"annotations": {f"{KOORDINATOR}/groups": '["a/b"]'}}, "/groups"),
        ("sigs.k8s.io", {"annotations": {f"{KOORDINATOR}/groups": "[" * 10**5}}, "/groups"),
    ],
)
def test_a_rule_that_is_not_honoured_holds_the_gang(form, fields, named):
    story = settled(node("n1"), group("train", 1, form, **fields), member("train-0", form))
    assert f"{named})" in story.why_pending("train-0")


def test_fields_that_have_no_effect_are_named_in_a_warning():
    fields = {"queue": "research", "minResources": {"cpu": "64"}, "priorityClassName": "high"}
    objects = [node("n1"), group("train", 1, "volcano", **fields), member("train-0", "volcano")]

    result = moorage.plan(objects)

    assert result.fits
    assert all(f"spec.{field}" in "".join(result.notes) for field in fields)


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"schedulingPolicy": {"gang": {"minCount": 0}}}, "spec.schedulingPolicy.gang.minCount"),
        ({"schedulingPolicy": {}}, "spec.schedulingPolicy"),
        ({"disruptionMode": "Some"}, "spec.disruptionMode"),
        ({"disruptionMode": {"all": {}, "single": {}}}, "spec.disruptionMode"),
        ({"schedulingConstraints": {"topology": [{"key": "a"}] * 2}}, "Constraints.topology"),
    ],
)
def test_a_bad_group_is_refused_by_its_field(spec, field):
    with pytest.raises(InputError, match=f"PodGroup/default/train: .*{field}: "):
        Story().add(group("train", 1, **spec))


def test_each_task_gets_its_own_minimum():
    def task(name, role, cpu):
        return member(name, "volcano", cpu=cpu, annotations={"volcano.sh/task-spec": role})

    story = settled(
        node("n1", cpu=4),
        group("train", 2, "volcano", minTaskMember={"ps": 1, "worker": 1}),
        *(task(f"train-{index}", "worker", 1) for index in range(3)),
        task("train-9", "ps", 4),
    )
    assert len(story.pending()) == 4

    story.add(node("n1", cpu=5))
    story.settle()
    assert story.pending() == ["train-1", "train-2"]


@pytest.mark.parametrize("strategy", ["spread", "pack"])
@pytest.mark.parametrize(
    ("sizes", "cpus"), [((1, 1, 4), (4, 2)), ((3, 3, 2, 2), (6, 4)), ((4, 5), (5, 4))]
)
def test_members_of_different_sizes_fill_the_nodes_exactly(strategy, sizes, cpus):
    story = settled(
        *(node(f"n{index}", cpu=cpu) for index, cpu in enumerate(cpus)),
        group("train", len(sizes)),
        *(member(f"train-{index}", cpu=cpu) for index, cpu in enumerate(sizes)),
        strategy=strategy,
    )
    assert story.pending() == []


def test_a_member_with_one_possible_node_gets_it():
    choosy = member("train-1", cpu=2, node_selector={HOSTNAME: "n0"})
    story = settled(*nodes(2), group("train", 2), member("train-0"), choosy)
    assert (story.node_of("train-0"), story.node_of("train-1")) == ("n1", "n0")


def test_the_small_members_make_up_a_minimum_that_a_large_one_would_spoil():
    small = [member(f"train-{index}", cpu=2) for index in (1, 2)]
    assert settled(node("n1"), group("train", 2), member("train-0"), *small).pending() == [
        "train-0"
    ]


def near(key, **labels):
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": key}
    return {"affinity": {"podAffinity": {REQUIRED: [term]}}}


def test_members_that_must_be_near_each_other_find_the_rack_that_holds_them():
    together = members("train", 3, spec=near(RACK, job="train"))
    story = settled(*rack("a", 2, cpu=6), *rack("b", 3), group("train", 3), *together)
    assert story.placement() == {"b0": 1, "b1": 1, "b2": 1}


def test_a_member_may_need_a_smaller_one_beside_it():
    worker = member("train-0", cpu=3, spec=near(HOSTNAME, role="leader"))
    story = settled(node("n1"), group("train", 2), worker, member("train-1", cpu=1, role="leader"))
    assert story.pending() == []


def test_later_members_keep_to_the_domain_that_the_first_have_fixed():
    story = settled(*rack("a", 2), group("train", 2, within=RACK), *members("train", 3))
    story.add(*rack("b", 3))
    story.settle()
    assert "3 node(s) didn't match the gang's topology" in story.why_pending("train-2")

    story.delete("train-0", "train-1")
    story.add(*(member(f"train-{index}") for index in (3, 4)))
    story.settle()
    assert set(story.placement()) == {"b0", "b1", "b2"}


def test_kueues_key_holds_only_for_the_pods_that_carry_it():
    marks = {f"{KUEUE}/podset-required-topology": RACK}
    workers = members("train", 2, annotations=marks)
    story = settled(node("bare"), *rack("a", 1), *rack("b", 1), group("train", 3), *workers)
    story.add(member("train-9", node_selector={HOSTNAME: "bare"}))
    story.settle()
    assert f"needs 3 members in one {RACK}, and has room for 2" in story.why_pending("train-9")

    story.add(*rack("b", 2))
    story.settle()
    assert set(story.placement()) == {"bare", "b0", "b1"}


def test_a_gang_goes_to_the_rack_of_its_reservation():
    held = reservation("r", owners={"job": "train"}, once=True, cpu=4, node_selector={RACK: "b"})
    story = settled(*rack("a", 2), *rack("b", 2), held)
    story.add(group("train", 2, within=RACK), *members("train", 2))
    story.settle()
    assert set(story.placement()) == {"b0", "b1"}
    assert story.get("Reservation/r")["status"]["phase"] == "Succeeded"


def test_two_members_do_not_count_on_one_single_use_reservation():
    story = settled(node("n1", cpu=8), reservation("r", owners={"job": "train"}, once=True, cpu=8))
    story.add(group("train", 3), *members("train", 3))
    story.settle()
    assert len(story.pending()) == 3
    assert story.get("Reservation/r")["status"]["phase"] == "Available"


def test_two_members_do_not_count_on_one_volume_and_a_waiting_gang_claims_none():
    local = storage_class("local", provisioner="kubernetes.io/no-provisioner")
    claims = [claim(f"data-{index}", of_class="local") for index in range(2)]
    pods = [member(f"train-{index}", cpu=1, claims=[f"data-{index}"]) for index in range(2)]
    first = volume("v0", of_class="local", on="n0")
    story = settled(*nodes(2), local, *claims, first, group("train", 2), *pods)
    assert "persistent volumes to bind" in story.why_pending("train-0")
    assert "claimRef" not in story.get("PersistentVolume/v0")["spec"]

    story.add(volume("v1", of_class="local", on="n1"))
    story.settle()
    assert story.placement() == {"n0": 1, "n1": 1}


def fits_somehow(sizes, room):
    """Try every assignment of pods to nodes."""
    return any(
        all(
            sum(size for size, at in zip(sizes, chosen, strict=True) if at == index) <= free
            for index, free in enumerate(room)
        )
        for chosen in product(range(len(room)), repeat=len(sizes))
    )


@pytest.mark.parametrize("seed", range(60))
def test_a_leader_and_equal_workers_are_placed_exactly_when_some_rack_holds_them(seed):
    random = Random(seed)
    sizes = [random.randint(1, 6), *[random.randint(1, 4)] * random.randint(1, 4)]
    racks = {name: [random.randint(1, 8) for _ in range(random.randint(1, 3))] for name in "ab"}
    story = settled(
        *(
            node(f"{name}{index}", cpu=cpu, labels={RACK: name})
            for name, room in racks.items()
            for index, cpu in enumerate(room)
        ),
        group("train", len(sizes), within=RACK),
        *(member(f"train-{index}", cpu=cpu) for index, cpu in enumerate(sizes)),
        strategy=random.choice(("spread", "pack")),
    )

    is_possible = any(fits_somehow(sizes, room) for room in racks.values())
    assert len(story.pending()) == (0 if is_possible else len(sizes))
    assert len({name[0] for name in story.placement()}) == is_possible


def test_a_new_group_does_not_inherit_the_condition_of_the_last_one_of_its_name():
    story = settled(*nodes(2), group("train", 2), *members("train", 2))
    story.delete("PodGroup/train", "train-0", "train-1")
    story.add(group("train", 3), *members("train", 3))
    story.settle()
    assert conditions(story) == {"PodGroupInitiallyScheduled": ("False", "Unschedulable")}
