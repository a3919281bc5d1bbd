"""Live, a new node publishes its devices late, or never, or has fewer than its catalog says."""

import pytest

from moorage.api.actions import Create, Evict
from tests.support.beside_karpenter import GUARDED, UNSCHEDULABLE, KarpenterStory
from tests.support.builders import node, pod
from tests.support.cohorts import small_catalog, team_pool
from tests.support.devices import (
    DRIVER,
    device,
    device_class,
    request,
    resource_claim,
    resource_slice,
    using,
)

MINUTE = 60
AWAITED = "moorage.dev/awaited-drivers"
GPU = "example.com/gpu"
every_mode = pytest.mark.parametrize("mode", ["full", "karpenter", "lead"])


class DeviceCloud(KarpenterStory):
    """Each type has the `listed` number of devices in the catalog, and the `real` one on nodes."""

    def __init__(self, mode, listed, real=None, **of_pool):
        super().__init__(mode)
        self.real = real
        self.list_devices(listed)
        self.add(team_pool("general", 400, **of_pool), device_class(extendedResourceName=GPU))

    def list_devices(self, listed):
        cloud = small_catalog()
        for spec in cloud["spec"]["instanceTypes"]:
            if devices := [device(f"gpu-{n}") for n in range(listed.get(spec["name"], 0))]:
                spec["resourceSlices"] = [{"driver": DRIVER, "devices": devices}]
        self.add(cloud)

    def submit(self, name, devices=1, scheduler="moorage", **rest):
        spec = using(name) | {"schedulerName": scheduler}
        self.add(resource_claim(name, request(count=devices)), pod(name, spec=spec, **rest))

    def register(self, claim):
        super().register(claim)
        owner = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": claim}
        owner["uid"] = self.get(f"NodeClaim/{claim}")["metadata"]["uid"]
        self.patch(f"Node/{claim}", metadata={"ownerReferences": [owner]})
        if self.real:
            self.add(resource_slice(claim, self.real[self.type_of(claim)]))

    def launches(self):
        return sum(
            isinstance(sent, Create) and sent.target.kind.name == "NodeClaim" for sent in self.sent
        )


@every_mode
def test_a_ready_node_is_awaited_until_its_driver_has_published_even_across_a_restart(mode):
    story = DeviceCloud(mode, {"m4": 2})
    story.submit("a")
    story.submit("b")
    story.run_with_cloud(5 * MINUTE)
    story.restart()
    story.run_with_cloud(5 * MINUTE)
    [claim] = story.our_claims()
    assert (story.launches(), story.pending()) == (1, ["a", "b"])

    story.add(resource_slice(claim, 1, spec={"pool": {"resourceSliceCount": 2}}))
    story.run_with_cloud(MINUTE)
    assert (story.launches(), story.pending()) == (1, ["a", "b"])

    story.add(resource_slice(claim, 2))
    story.run_with_cloud(MINUTE)
    assert (story.launches(), story.placement()) == (1, {claim: 2})
    assert AWAITED not in story.annotations(f"NodeClaim/{claim}")


@every_mode
def test_a_driver_that_never_publishes_costs_a_few_nodes_and_then_gives_the_reason(mode):
    story = DeviceCloud(mode, {"m4": 2})
    story.submit("a")
    story.run_with_cloud(58 * MINUTE)

    assert (story.launches(), len(story.names("Node"))) == (3, 0)
    assert "never got a ready node" in story.why_pending("a")


@every_mode
def test_a_type_with_too_few_devices_is_bought_once(mode):
    story = DeviceCloud(mode, {"m4": 4, "c8": 4}, real={"m4": 2, "c8": 3})
    story.submit("a", 4)
    story.run_with_cloud(10 * MINUTE)
    for claim in story.our_claims():
        story.terminate(claim)
    story.run_with_cloud(40 * MINUTE)

    assert story.launches() == 2
    assert "has no node that suits the pod" in story.why_pending("a")
    notes = [notice.note for notice in story.engine.take_notices()]
    assert any(f"m4 has 2 devices of {DRIVER}, not 4" in note for note in notes)


def test_pods_that_an_overstated_node_cannot_take_get_just_enough_others():
    story = DeviceCloud("full", {"m4": 6}, real={"m4": 2})
    for name in "abcdef":
        story.submit(name, owner="ReplicaSet/ml")
    story.run_with_cloud(5 * MINUTE)

    assert (story.launches(), story.pending()) == (3, [])


def test_no_pod_is_evicted_for_a_replacement_that_has_too_few_devices():
    story = DeviceCloud("full", {"c8": 2}, real={"c8": 2, "m2": 1}, consolidate_after="0s")
    for name in "ab":
        story.submit(name, owner="ReplicaSet/ml")
    story.run_with_cloud(MINUTE)
    story.list_devices({"c8": 2, "m2": 2})
    story.run_with_cloud(90)

    assert story.steps()[3:6] == ["drain", "claim in general", "call off drain"]
    assert not any(isinstance(sent, Evict) for sent in story.sent)


def test_moorage_launches_for_another_schedulers_claim_since_karpenter_does_not():
    story = DeviceCloud("karpenter", {"m4": 1}, real={"m4": 1})
    story.submit("theirs", scheduler="other", status=UNSCHEDULABLE)
    story.add(pod("plain", cpu=8, status=UNSCHEDULABLE))
    story.run_with_cloud(10 * MINUTE)

    assert list(map(story.type_of, story.our_claims())) == ["m4"]


@pytest.mark.parametrize("is_backed", [False, True])
def test_karpenter_is_kept_off_a_node_while_a_pod_has_devices_there(is_backed):
    story = DeviceCloud("karpenter", {"m4": 1}, real={"m4": 1}, consolidate_after="0s")
    if is_backed:
        story.add(pod("a", resources={GPU: 1}, spec={"schedulerName": "moorage"}))
    else:
        story.submit("a")
    story.run_with_cloud(MINUTE)
    node = f"Node/{story.node_of('a')}"
    assert GUARDED in story.annotations(node)

    story.delete("a")
    story.run(MINUTE)
    assert GUARDED not in story.annotations(node)


def test_a_node_that_has_its_gpus_through_a_class_is_not_awaited_for_a_plugin():
    story = DeviceCloud("full", {}, real={"m4": 1})
    cloud = small_catalog()
    cloud["spec"]["instanceTypes"][1]["capacity"][GPU] = "1"
    story.add(cloud, node("plugin", resources={GPU: "1"}, cordoned=True))
    story.add(pod("a", resources={GPU: 1}, spec={"schedulerName": "moorage"}))
    story.run(5)
    [claim] = story.our_claims()
    story.bring_up(claim)
    story.patch(f"NodeClaim/{claim}", status={"conditions": None})  # It never lists the resource.
    story.run(MINUTE)
    assert story.node_of("a") == claim

    story.delete("a")
    story.run(60 * MINUTE)
    assert (story.launches(), story.deleted_claims()) == (1, [])
