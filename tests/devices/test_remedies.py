"""`explain` says why a pod gets no device, and what would give it one."""

import pytest

from moorage.api.resource.selectors import clauses_of
from moorage.questions.explain.fixes import search
from tests.devices.test_new_nodes import gpu_type
from tests.support import asking
from tests.support.builders import deployment, node, patched, pod
from tests.support.clouds import PLAIN_NODE_CLASS, catalog, pool
from tests.support.devices import (
    ATTRIBUTES,
    CAPACITY,
    DRIVER,
    claim_template,
    device,
    device_class,
    request,
    resource_claim,
    resource_slice,
    using,
)

OWN = using(template="gpu")
IN_TEMPLATE = "request gpu of ResourceClaimTemplate/default/gpu."
LARGE = f"{CAPACITY}.memory.isGreaterThan(quantity('40Gi'))"
GPU, MIG = "nvidia.com/gpu", "nvidia.com/mig-"
H100 = {f"{GPU}.product": "NVIDIA-H100-80GB-HBM3", f"{GPU}.memory": "81559"}


def explained(*objects, subject="Deployment/ml"):
    """Return the details of the refusals, and the fixes' words. Each fix must place everything."""
    answer = asking.explain(subject, *objects)
    for fix in answer["fixes"]:
        assert asking.plan(*objects, *fix["objects"]).fits, fix["steps"]
    details = [rule["detail"] for refusal in answer["refusals"] for rule in refusal["rules"]]
    return " ".join(details), [" ".join(fix["steps"]) for fix in answer["fixes"]]


def claiming(devices, *requests, replicas=1, counters=None, **rest):
    published = resource_slice("n1", devices, counters=counters)
    wanted = claim_template("gpu", *requests, **rest)
    return node("n1"), published, device_class(), wanted, deployment("ml", replicas, spec=OWN)


@pytest.mark.parametrize(
    ("text", "clauses"),
    [
        ("a && (b || c) && d['&&']", ["a", "(b || c)", "d['&&']"]),
        ("a && b || c", ["a && b || c"]),
        ("a && b ? c : d", ["a && b ? c : d"]),
        ("a // b && c", ["a // b && c"]),
    ],
)
def test_an_expression_is_split_only_where_each_part_must_hold(text, clauses):
    assert clauses_of(text) == clauses


@pytest.mark.parametrize("small_input", [2000, 0], ids=["from scratch", "on the plan"])
def test_the_clause_that_fails_is_named_with_what_the_devices_have(monkeypatch, small_input):
    monkeypatch.setattr(search, "_SMALL_INPUT", small_input)
    devices = [device("a", kind="gpu", capacity={"memory": "24Gi"})]

    why, fixes = explained(*claiming(devices, request(f"{ATTRIBUTES}.kind == 'gpu' && {LARGE}")))

    assert f'1 refused by "{LARGE}" (with memory 24Gi), 0 free' in why
    assert fixes == [f'Drop "{LARGE}" from {IN_TEMPLATE}']


def test_the_next_larger_mig_profile_is_offered_if_it_overlaps_nothing_in_use():
    devices = [
        device(name, profile=name, counters={"gpu-0": {"memory": size}})
        for name, size in (("7g.80gb", 8), ("1g.10gb", 1), ("3g.40gb", 4))
    ]
    wanted = request(f"{ATTRIBUTES}.profile == '2g.20gb'")

    _, fixes = explained(*claiming(devices, wanted, counters={"gpu-0": {"memory": 8}}))

    assert fixes == [f"Ask for profile 3g.40gb instead of 2g.20gb in {IN_TEMPLATE}"]


def test_a_selector_that_fails_is_guarded():
    devices = [device("old"), device("new", model="a")]
    why, fixes = explained(*claiming(devices, request(f"{ATTRIBUTES}.model == 'a'")))
    assert "no such key: model" in why
    assert f'"has({ATTRIBUTES}.model)"' in fixes[0]


def test_a_taint_is_tolerated_and_a_constraint_dropped_together():
    devices = [device("a", root=1, taints=["slow"]), device("b", root=2)]
    rule = {"matchAttribute": f"{DRIVER}/root"}

    _, fixes = explained(*claiming(devices, request(count=2), constraints=[rule]))

    assert f"Ask for 1 device instead of 2 in {IN_TEMPLATE}" in fixes
    assert (
        f"Tolerate the device taint slow in {IN_TEMPLATE} "
        f"Drop the constraint on {DRIVER}/root from ResourceClaimTemplate/default/gpu."
    ) in fixes


def test_a_misspelt_class_is_put_right_in_a_named_claim():
    objects = node("n1"), resource_slice("n1"), device_class(), pod("p", spec=using("c"))
    _, fixes = explained(*objects, resource_claim("c", request(of_class="gpus")), subject="Pod/p")
    assert fixes == [
        "Name the class gpu instead of gpus in request gpu of ResourceClaim/default/c."
    ]


def test_replicas_get_nodes_with_devices_or_take_turns_on_one_device():
    _, (added, shared) = explained(*claiming(2, replicas=5))
    assert added == "Add 2 nodes like n1 (cpu 4, memory 16Gi, 2 devices)."
    assert shared.startswith("Let the pods share one ResourceClaim")


def test_no_node_is_added_for_a_device_that_is_named_by_its_uuid():
    wanted = request(f"{ATTRIBUTES}.uuid == 'GPU-1'")
    _, fixes = explained(*claiming([device("a", uuid="GPU-1")], wanted, replicas=2))
    assert [fix.split()[0] for fix in fixes] == ["Let"]


def test_a_claim_that_takes_all_of_a_shareable_device_asks_for_a_share():
    shareable = device("a", capacity={"memory": "80Gi"}, fields={"allowMultipleAllocations": True})
    _, fixes = explained(*claiming([shareable], replicas=3))
    assert f"Ask for a share of memory 20Gi in {IN_TEMPLATE}" in fixes


def test_a_node_for_a_backed_resource_has_devices_and_no_plugin():
    objects = node("n1"), resource_slice("n1", 2), device_class(extendedResourceName=GPU)
    _, fixes = explained(*objects, deployment("ml", 2, resources={GPU: 2}))
    assert fixes == [
        f"Lower the request for {GPU} from 2 to 1.",
        "Add 1 node like n1 (cpu 4, memory 16Gi, 2 devices).",
    ]


def test_a_pod_is_explained_by_its_own_claim_and_not_by_a_template_that_has_changed():
    made = {"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "p-own"}]}
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "controller": True}
    own = patched(resource_claim("p-own", request(count=2)), metadata={"ownerReferences": [owner]})
    waiting = patched(pod("p", spec=OWN, status=made), metadata={"uid": "1"})

    why, fixes = explained(*claiming(1)[:-1], own, waiting, subject="Pod/p")

    assert "needs 2 devices" in why
    assert fixes == ["Ask for 1 device instead of 2 in request gpu of ResourceClaim/default/p-own."]


def test_a_placed_pod_is_compared_with_the_devices_that_were_free_then():
    others = node("n2"), resource_slice("n2", 1), pod("later", spec=OWN)
    answer = asking.explain("Deployment/ml", *claiming(1), *others)
    assert answer["landing"]["candidates"] == 2


def test_a_class_of_partitions_is_offered_in_place_of_whole_gpus():
    classes = [device_class(name, f"{ATTRIBUTES}.type == '{name}'") for name in ("gpu", "mig")]
    published = resource_slice("n1", [device("a", type="gpu"), device("b", type="mig")])
    others = claim_template(), pod("first", spec=OWN), pod("p", spec=OWN)
    _, fixes = explained(node("n1"), published, *classes, *others, subject="Pod/p")
    assert fixes[0] == f"Name the class mig instead of gpu in {IN_TEMPLATE}"


def test_a_selector_is_eased_though_an_earlier_filter_refuses_the_pod_too():
    *objects, _ = claiming([device("a", model="a")], request(f"{ATTRIBUTES}.model == 'b'"))
    _, fixes = explained(*objects, deployment("ml", cpu=5, spec=OWN))
    assert any("Lower the request for cpu from 5 to 4." in fix for fix in fixes)


def test_the_type_that_comes_nearest_is_named_where_a_pool_has_none_that_suits():
    offered = catalog(gpu_type("g2", 2, 1, model="a")), pool(template=PLAIN_NODE_CLASS)
    wanted = claim_template("gpu", request(f"{ATTRIBUTES}.model == 'b'"))
    objects = *offered, device_class(), wanted, deployment("ml", spec=OWN)

    nearest = asking.explain("Deployment/ml", *objects)["refusals"][0]["pools"][-1]

    assert nearest.startswith("On a new g2, the nearest,")
    assert "(with model a)" in nearest
    assert explained(*objects)[1] == [f"Ask for model a instead of b in {IN_TEMPLATE}"]


def test_a_claim_that_is_allocated_elsewhere_is_named_with_its_node():
    objects = node("n1"), node("n2"), resource_slice("n1"), device_class(), resource_claim("c")
    why, _ = explained(*objects, deployment("ml", 2, cpu=3, spec=using("c")))
    assert "The devices of claim default/c serve only nodes with metadata.name=n1." in why


def test_an_empty_template_beside_a_missing_claim_has_no_remedy():
    empty = patched(claim_template(), spec=None)
    assert (
        explained(node("n1"), empty, deployment("ml", 2, spec=using("c", template="gpu")))[1] == []
    )


def plugin_node(resources, name="n1", **labels):
    named = {f"nvidia.com/{key.replace('_', '.')}": value for key, value in labels.items()}
    return node(name, resources=resources, labels=H100 | named)


def asking_for(resource, replicas=1, amount=1):
    return deployment("ml", replicas, resources={resource: amount})


def test_a_plugins_next_larger_partition_is_offered():
    mixed = plugin_node({f"{MIG}1g.10gb": 3, f"{MIG}3g.40gb": 1}, mig_strategy="mixed")

    why, fixes = explained(mixed, asking_for(f"{MIG}2g.20gb"))

    assert f"{MIG}1g.10gb (a MIG partition 1g.10gb, under mig.strategy mixed)" in why
    assert fixes[0].startswith(f"Ask for {MIG}3g.40gb instead of {MIG}2g.20gb.")


def test_under_the_strategy_single_a_partition_is_a_gpu_with_a_product():
    product = "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb"
    single = plugin_node({GPU: 7}, mig_strategy="single", gpu_product=product)

    _, fixes = explained(plugin_node({GPU: 1}, "whole"), single, asking_for(f"{MIG}1g.10gb"))

    assert fixes[0] == (
        f"Ask for {GPU} instead of {MIG}1g.10gb, on nodes with {GPU}.product={product}. "
        "That is a MIG partition 1g.10gb."
    )


@pytest.mark.parametrize(
    ("profile", "replicas", "busy", "is_offered"),
    [
        ("1g.10gb", 14, 0, True),
        ("1g.10gb", 15, 0, False),
        ("1g.10gb", 3, 1, False),
        ("1g.5gb", 3, 0, False),
    ],
)
def test_only_idle_gpus_are_partitioned_and_only_as_they_can_be(
    profile, replicas, busy, is_offered
):
    others = [pod("busy", on="n1", resources={GPU: 1})] * busy
    _, fixes = explained(plugin_node({GPU: 2}), *others, asking_for(MIG + profile, replicas))
    assert any(f"nvidia.com/mig.config=all-{profile}" in fix for fix in fixes) == is_offered


@pytest.mark.parametrize(
    ("offering", "wanted", "words"),
    [
        (plugin_node({GPU: 2}), asking_for(GPU, 5), "with replicas: 3 in"),
        (plugin_node({GPU: 4}, gpu_replicas="2"), asking_for(GPU, 7), "with replicas: 4 in"),
        (plugin_node({GPU: 2}), asking_for(f"{GPU}.shared", 4), "2, renameByDefault: true"),
        (plugin_node({f"{GPU}.shared": 4}), asking_for(GPU), "That is a share of a GPU."),
    ],
)
def test_time_slicing_is_offered(offering, wanted, words):
    assert any(words in fix for fix in explained(offering, wanted)[1])


@pytest.mark.parametrize("resources", [{GPU: 1}, {f"{GPU}.shared": 4}])
def test_time_slices_do_not_stand_in_for_several_gpus(resources):
    _, fixes = explained(plugin_node(resources), asking_for(GPU, amount=2))
    assert {fix.split()[0] for fix in fixes} <= {"Add", "Lower"}
