import pytest

from moorage.placement import select
from tests.support.builders import HOSTNAME, deployment, node, pod
from tests.support.devices import claim_template, device, device_class, resource_slice, using
from tests.support.stories import Story

GPU = "nvidia.com/gpu"


def gpu_node(name, gpus=8, resource=GPU, cpu=64, **rest):
    return node(name, cpu=cpu, memory="256Gi", resources={resource: str(gpus)}, **rest)


def packed(*objects):
    story = Story(strategy="pack")
    story.add(*objects)
    story.settle()
    return story


@pytest.mark.parametrize("resource", [GPU, "amd.com/gpu", "gpu.intel.com/i915", "google.com/tpu"])
def test_a_pod_with_no_gpu_leaves_a_fuller_gpu_node_its_cpus(resource):
    story = packed(
        gpu_node("gpus", resource=resource),
        node("plain", cpu=128, memory="512Gi"),
        pod("first", cpu=8, resources={resource: 1}, on="gpus"),
        pod("web", cpu=4),
    )

    assert story.node_of("web") == "plain"


def test_another_extended_resource_is_no_gpu():
    story = packed(
        gpu_node("dongles", resource="example.com/dongle"),
        node("plain", cpu=128, memory="512Gi"),
        pod("web", cpu=4),
    )

    assert story.node_of("web") == "dongles"


def test_a_small_pod_leaves_a_whole_node_to_a_large_one():
    story = packed(
        gpu_node("busy-cpus"),
        gpu_node("one-taken"),
        pod("web", cpu=16, on="busy-cpus"),
        pod("first", cpu=1, resources={GPU: 1}, on="one-taken"),
        pod("small", cpu=1, resources={GPU: 1}),
        pod("large", cpu=8, resources={GPU: 8}),
    )

    assert (story.node_of("small"), story.node_of("large")) == ("one-taken", "busy-cpus")


@pytest.mark.parametrize("greedy", [{"cpu": 32}, {"memory": "128Gi"}])
def test_a_pod_does_not_use_up_what_the_other_gpus_of_a_node_need(greedy):
    story = packed(
        gpu_node("half-full"),
        gpu_node("roomy"),
        pod("first", cpu=32, memory="128Gi", resources={GPU: 4}, on="half-full"),
        pod("greedy", resources={GPU: 1}, **greedy),
        deployment("rest", 11, cpu=2, memory="8Gi", resources={GPU: 1}),
    )

    assert story.node_of("greedy") == "roomy"
    assert not story.pending()


def test_the_last_cpus_are_left_to_gpus_that_are_already_short_of_them():
    story = packed(
        gpu_node("short"),
        gpu_node("roomy"),
        pod("first", cpu=60, resources={GPU: 4}, on="short"),
        pod("next", cpu=4, resources={GPU: 1}),
    )

    assert story.node_of("next") == "roomy"


def test_a_preference_outweighs_stranding():
    term = {"matchExpressions": [{"key": "fast", "operator": "Exists"}]}
    preferred = [{"weight": 1, "preference": term}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    story = packed(
        gpu_node("gpus", fast="yes"),
        node("plain", cpu=64),
        pod("web", cpu=64, spec={"affinity": affinity}),
    )

    assert story.node_of("web") == "gpus"


def test_a_run_of_equal_pods_stops_before_it_strands_gpus_in_a_large_cluster(monkeypatch):
    monkeypatch.setattr(select, "SHORTLIST", 2)
    story = packed(*(gpu_node(f"n{index}") for index in range(4)), deployment("web", 16, cpu=8))

    assert list(story.placement().values()) == [4] * 4


def claiming(name, template="gpu", **rest):
    return pod(name, spec=using(template=template), **rest)


@pytest.mark.parametrize("asks", [{"spec": using(template="gpu")}, {"resources": {GPU: 1}}])
def test_claimed_gpus_are_kept_whole_and_keep_their_cpus(asks):
    story = packed(
        *(node(name, cpu=16) for name in ("busy-cpus", "one-taken")),
        *(resource_slice(name, 4) for name in ("busy-cpus", "one-taken")),
        node("plain", cpu=64),
        device_class(extendedResourceName=GPU),
        claim_template(),
        pod("there", cpu=6, on="busy-cpus"),
        claiming("first", node_selector={HOSTNAME: "one-taken"}),
    )
    story.add(pod("small", cpu=1, **asks), pod("web", cpu=1))
    story.settle()

    assert (story.node_of("small"), story.node_of("web")) == ("one-taken", "plain")


def test_a_partition_goes_to_a_gpu_that_is_already_divided():
    def divisible(name, gpus):
        sets = {f"gpu-{n}": {"memory": 2} for n in range(gpus)}
        halves = [device(f"{gpu}-{n}", counters={gpu: {"memory": 1}}) for gpu in sets for n in "ab"]
        return node(name), resource_slice(name, halves, counters=sets)

    story = packed(
        *divisible("one-whole", 1),
        *divisible("three", 3),
        device_class(),
        claim_template(),
        claiming("first", node_selector={HOSTNAME: "three"}),
        claiming("second"),
    )

    assert story.node_of("second") == "three"
