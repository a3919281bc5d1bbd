"""The writes to claims, when replies fail, the watch lags and the engine restarts."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from moorage.api.actions import Bind, MarkUnschedulable, Outcome, Patch, Result
from moorage.api.core.node import ExpectedNode
from moorage.api.core.pod import Pod
from moorage.api.resource.claims import ResourceClaim
from moorage.ledger.holds import PodInfo
from moorage.ledger.ledger import Ledger
from moorage.placement.filter import Fit
from moorage.placement.framework import IncomingPod
from moorage.simulation.controllers import StandIns
from tests.support import plain_devices as plain
from tests.support.builders import node, patched, pod
from tests.support.devices import (
    DRIVER,
    claim_template,
    device_class,
    devices_of,
    parsed,
    resource_claim,
    resource_slice,
    using,
)
from tests.support.gang_jobs import training
from tests.support.slow_motion import SlowMotion

GPU = "example.com/gpu"
OWN = using(template="gpu")


@pytest.fixture
def slow():
    """One node with one device, and two pods that want it."""
    story = SlowMotion()
    story.add(device_class(), node("n1"), resource_slice("n1"))
    story.add(
        *(part for name in "ab" for part in (resource_claim(name), pod(name, spec=using(name))))
    )
    return story


def step(story):
    """Show the engine everything, write why pods wait, and return its other writes."""
    story.watch()
    actions = story.decide()
    story.land(*(action for action in actions if isinstance(action, MarkUnschedulable)))
    return [action for action in actions if not isinstance(action, MarkUnschedulable)]


def allocation_write(story):
    story.land(*step(story))
    [write] = step(story)
    return write


def taking(device):
    results = [{"request": "gpu", "driver": DRIVER, "pool": "n1", "device": device}]
    return {"allocation": {"devices": {"results": results}}}


def test_the_finalizer_comes_first_then_one_status_update_then_the_binding(slow):
    writes = []
    while actions := step(slow):
        writes += actions
        slow.land(*actions)

    finalizer, status, binding = writes
    assert list(finalizer.patch) == ["metadata"]
    assert list(status.patch["status"]) == ["allocation", "reservedFor"]
    assert (type(binding), binding.target.name) == (Bind, "a")


def test_an_allocation_that_may_yet_land_keeps_its_device_though_its_pod_is_gone(slow):
    write = allocation_write(slow)
    slow.reply(write, Result.UNKNOWN)
    slow.delete("a")
    assert step(slow) == []

    slow.patch("ResourceClaim/a", metadata={"labels": {"touched": "yes"}})  # Now it never can.
    slow.settle()
    assert slow.node_of("b") == "n1"


def test_a_refused_write_is_shown_on_the_pod_and_sent_again(slow):
    write = allocation_write(slow)
    slow.engine.learn([Outcome(write, Result.REJECTED, "403 Forbidden")], slow.state.now)
    slow.settle()
    assert "update claim default/a: 403 Forbidden" in slow.why_pending("a")

    slow.wait(1)
    slow.settle()
    assert slow.pending() == ["b"]


def test_a_refused_binding_leaves_the_allocation_for_the_next_attempt(slow):
    slow.land(allocation_write(slow))
    [binding] = step(slow)
    slow.reply(binding, Result.REJECTED)
    slow.settle()
    assert devices_of(slow.get("ResourceClaim/a")) == ["n1/gpu-0"]

    slow.wait(1)
    slow.settle()
    assert slow.pending() == ["b"]


def test_a_pod_that_loses_its_room_after_a_refused_binding_gives_its_device_back(slow):
    slow.land(allocation_write(slow))
    [binding] = step(slow)
    slow.reply(binding, Result.REJECTED)
    slow.settle()
    slow.patch("Node/n1", spec={"unschedulable": True})
    slow.wait(1)
    slow.settle()
    assert devices_of(slow.get("ResourceClaim/a")) == []


def test_a_device_that_another_scheduler_gave_out_meanwhile_is_given_back(slow):
    write = allocation_write(slow)
    slow.add(patched(resource_claim("theirs"), status=taking("gpu-0")))
    slow.land(write)
    slow.settle()
    assert (slow.pending(), devices_of(slow.get("ResourceClaim/a"))) == (["a", "b"], [])


@pytest.mark.parametrize("ending", ["Attached", "Failed", "timeout"])
def test_a_binding_waits_for_its_devices_conditions(slow, ending):
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
    slow.add(resource_slice("n1", fields=conditions))
    slow.settle()
    assert (slow.pending(), devices_of(slow.get("ResourceClaim/a"))) == (["a", "b"], ["n1/gpu-0"])

    if ending == "timeout":
        slow.wait(601)
    else:
        report = {"driver": DRIVER, "pool": "n1", "device": "gpu-0"}
        report["conditions"] = [{"type": ending, "status": "True"}]
        slow.patch("ResourceClaim/a", status={"devices": [report]})
    [write] = step(slow)

    if ending == "Attached":
        assert isinstance(write, Bind)
    else:
        assert write.patch == {"status": dict.fromkeys(("allocation", "reservedFor", "devices"))}


def test_a_gang_that_cannot_be_finished_after_a_restart_gives_its_devices_back():
    story = SlowMotion()
    story.add(device_class(), claim_template(), *training("big", 2, gpus=0, spec=OWN))
    story.add(node("n1"), node("n2"), resource_slice("n1"), resource_slice("n2"))
    StandIns(story.state).run()
    story.land(*step(story))
    story.land(step(story)[0])
    story.delete("ResourceSlice/n2")
    story.restart()
    story.settle()

    assert story.placement() == {}
    assert [devices_of(claim) for claim in story.all("ResourceClaim")] == [[], []]


def test_a_trial_takes_the_devices_of_a_node_to_come_and_gives_them_back():
    ledger, ml = Ledger(), parsed(pod("ml", spec=OWN))
    for item in (device_class(), claim_template()):
        ledger.set_device_object(parsed(item), exists=True)
    expected = ExpectedNode(slices=(parsed(resource_slice("any", 2)).spec,))
    ledger.set_node("coming", replace(parsed(node("coming")), expected=expected))
    row, fit = ledger.row_of("coming"), Fit(IncomingPod(ledger, ml.shape))
    ledger.add(first := PodInfo(replace(ml, uid="1"), ml.shape, row))
    before = dict(ledger.devices.assumed)

    with ledger.trial():
        ledger.add(PodInfo(replace(ml, uid="2"), ml.shape, row))
        assert not fit.admits(row)
        ledger.remove(first)
        assert fit.admits(row)

    assert (fit.admits(row), ledger.devices.assumed) == (True, before)


def random_cluster(random):
    """Return objects, with each node's devices, and the claims of each pod."""
    inventory = {f"n{index}": plain.random_devices(random, 4) for index in range(3)}
    objects = [device_class(extendedResourceName=GPU)]
    for name, devices in inventory.items():
        objects += [node(name), resource_slice(name, devices, counters=plain.COUNTERS)]
    for index in range(3):
        spec = {"devices": plain.random_claim(random)}
        objects.append(patched(claim_template(f"t{index}"), spec={"spec": spec}))
    objects.append(resource_claim("shared"))
    for index in range(8):
        spec = using(*["shared"] * (random.random() < 0.2), template=f"t{random.randrange(3)}")
        wants = {"resources": {GPU: 1}} if random.random() < 0.2 else {"spec": spec}
        objects.append(pod(f"p{index}", cpu=1, **wants))
    return objects, inventory


def uses_on(story, name):
    return [
        (one["device"], int(one["consumedCapacity"]["memory"]) if "shareID" in one else None)
        for claim in story.all("ResourceClaim")
        if devices_of(claim)
        for one in claim["status"]["allocation"]["devices"]["results"]
        if one["pool"] == name and not one.get("adminAccess")
    ]


def claims_of(story, item):
    status = item.get("status", {})
    named = [*item["spec"].get("resourceClaims", ()), *status.get("resourceClaimStatuses", ())]
    named.append(status.get("extendedResourceClaimStatus", {}))
    names = filter(None, (entry.get("resourceClaimName") for entry in named))
    return [story.get(f"ResourceClaim/{name}") for name in names]


def check_safety(story, inventory):
    for name, devices in inventory.items():
        assert not plain.is_overdrawn(devices, plain.COUNTERS, uses_on(story, name))
    for item in story.all("Pod"):
        if on := item["spec"].get("nodeName"):
            assert claims_of(story, item)
            for claim in claims_of(story, item):
                assert {device.split("/")[0] for device in devices_of(claim)} == {on}
                assert item["metadata"]["uid"] in str(claim["status"]["reservedFor"])


def check_nothing_more_fits(story, inventory):
    for item in map(story.get, story.pending()):
        claims = claims_of(story, item) if "resourceClaims" in item["spec"] else []
        new = [claim["spec"]["devices"] for claim in claims if not devices_of(claim)]
        new += [] if claims else [resource_claim("extended")["spec"]["devices"]]
        pinned = {device.split("/")[0] for claim in claims for device in devices_of(claim)}
        for name, devices in inventory.items():
            if pinned <= {name} and story.placement()[name] < 4:
                assert (
                    plain.first_solution(new, devices, plain.COUNTERS, uses_on(story, name)) is None
                )


@pytest.mark.parametrize("first_seed", range(0, 60, 20))
def test_no_device_is_given_twice_and_no_pod_waits_in_vain(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + 20):
        print("seed", seed)
        seen += run_with_faults(Random(seed))
    assert min(seen[what] for what in ("restart", "bound", "allocation")) > 10


def run_with_faults(random):
    (objects, inventory), story, seen = random_cluster(random), SlowMotion(), Counter()
    story.add(*objects)
    stand_ins, unsent = StandIns(story.state), []
    for _ in range(40):
        story.wait(random.choice((0, 0, 1)))
        if random.random() < 0.7:
            stand_ins.run()
        story.watch(*random.choice(([], [], [ResourceClaim], [Pod])))
        unsent += story.decide()
        random.shuffle(unsent)
        for action in [unsent.pop() for _ in range(random.randint(0, len(unsent)))]:
            seen["allocation"] += isinstance(action, Patch) and "allocation" in str(action.patch)
            if (luck := random.random()) < 0.75:
                story.land(action)
            elif luck < 0.85:
                story.state.apply([action] * (luck < 0.8))
                story.reply(action, Result.UNKNOWN)
            else:
                story.reply(action, Result.REJECTED)
            check_safety(story, inventory)
        if random.random() < 0.1:
            story.restart()
            unsent, seen["restart"] = [], seen["restart"] + 1
        if random.random() < 0.06 and len(story.pods()) > 1:
            story.delete(random.choice(story.names()))
    story.land(*unsent)
    for _ in range(6):
        story.wait(11)
        stand_ins.run()
        story.settle()
    check_safety(story, inventory)
    check_nothing_more_fits(story, inventory)
    assert story.engine.counts().writes_in_flight == 0
    return seen + Counter(bound=story.placement().total())
