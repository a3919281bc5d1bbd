from random import Random

import pytest

from moorage.api.resource.slice_parser import parse_slice_template
from moorage.ledger.devices.allocator import DeviceSearch, allocate
from moorage.ledger.devices.pools import devices_of_new_node
from moorage.ledger.devices.refusals import DeviceRefusal, RefusalCause
from moorage.ledger.devices.usage import DeviceUsage
from moorage.simulation.json_values import to_raw
from tests.support import plain_devices as plain
from tests.support.devices import (
    ATTRIBUTES,
    DRIVER,
    device,
    device_class,
    parsed,
    request,
    resource_claim,
    resource_slice,
)

CLASSES = {"gpu": parsed(device_class())}


def node_with(devices, counters=None):
    spec = resource_slice("any", devices, counters=counters)["spec"]
    return devices_of_new_node("new", [parse_slice_template(to_raw(spec), "spec")])


def spec_of(*requests, **rest):
    return parsed(resource_claim("c", *requests, **rest)).spec


@pytest.mark.parametrize("first_seed", range(0, 1000, 250))
def test_the_search_finds_what_trying_every_combination_finds_first(first_seed):
    served = 0
    for seed in range(first_seed, first_seed + 250):
        random, usage, taken = Random(seed), DeviceUsage(), []
        devices = plain.random_devices(random)
        on_node = node_with(devices, plain.COUNTERS)
        for _ in range(3):
            claims = [plain.random_claim(random) for _ in range(random.choice((1, 1, 2)))]
            specs = [spec_of(*c["requests"], constraints=c.get("constraints")) for c in claims]
            expected = plain.first_solution(claims, devices, plain.COUNTERS, taken)
            found = allocate(specs, CLASSES, on_node, usage, "new")
            if isinstance(found, DeviceRefusal):
                assert (expected, found.is_error) == (None, False), seed
                continue
            results = [(index, one) for index, part in enumerate(found) for one in part.devices]
            assert [(i, one.request, one.id[2]) for i, one in results] == expected, seed
            served += 1
            for allocation in found:
                usage.count(allocation, 1)
            for _, one in results:
                if not one.admin_access:
                    taken.append((one.id[2], one.share and one.share[0][1] // 1000))
    assert served > 100


def test_a_refusal_says_which_selector_failed_and_what_was_taken():
    devices = [device("a0", model="a"), device("a1", model="a", taints=["hot"])]
    devices += [device("a2", model="a"), device("b0", model="b")]
    on_node, usage, wanted = node_with(devices), DeviceUsage(), plain.model_is("a")
    usage.count(allocate([spec_of()], CLASSES, on_node, usage, "new")[0], 1)

    refusal = allocate([spec_of(request(wanted, count=2))], CLASSES, on_node, usage, "new")

    [tally] = refusal.tallies
    assert (refusal.cause, refusal.request, tally.selector) == (
        RefusalCause.SHORTAGE,
        "gpu",
        wanted,
    )
    assert (tally.on_node, tally.matched, tally.taken, tally.tainted, tally.free) == (4, 3, 1, 1, 1)


def test_equal_devices_are_not_tried_in_every_order():
    claim = spec_of(*(request(name=f"r{index}", count=8) for index in range(4)))
    search = DeviceSearch([claim], CLASSES, node_with(31), DeviceUsage())

    assert search.run().cause is RefusalCause.COMBINATION
    assert search.steps < 2000


def test_a_hopeless_search_ends_at_its_limit():
    devices = [device(f"d{n}", counters={"chip": {"cores": 100 + n}}) for n in range(60)]
    on_node = node_with(devices, {"chip": {"cores": 1000}})

    refusal = allocate([spec_of(request(count=10))], CLASSES, on_node, DeviceUsage(), "new")

    assert refusal.cause is RefusalCause.SEARCH_LIMIT


def test_a_selector_fails_only_on_a_device_that_the_search_reaches():
    on_node = node_with([device("good", model="a"), device("bare")])

    def outcome(**fields):
        claim = spec_of(request(f"{ATTRIBUTES}.model == 'a'", **fields))
        return allocate([claim], CLASSES, on_node, DeviceUsage(), "new")

    assert outcome()[0].devices[0].id == (DRIVER, "new/any", "good")
    for refusal in (outcome(count=2), outcome(allocationMode="All")):
        words = "claim c: selector #0: CEL runtime error: no such key: model"
        assert refusal.message("claim c") == words


@pytest.mark.parametrize(
    ("asked", "share"), [(None, 20), (1, 10), (10, 10), (11, 14), (38, 38), (39, None)]
)
def test_a_share_is_rounded_up_within_the_valid_range(asked, share):
    policy = {"default": "20", "validRange": {"min": "10", "step": "4", "max": "40"}}
    capacity = {"memory": {"value": "100", "requestPolicy": policy}}
    on_node = node_with([device("d", capacity=capacity, fields={"allowMultipleAllocations": True})])
    claim = spec_of(request(capacity={"requests": {"memory": asked} if asked else {}}))

    found = allocate([claim], CLASSES, on_node, DeviceUsage(), "new")

    if share is None:
        assert found.tallies[0].too_small == 1
    else:
        assert found[0].devices[0].share == (("memory", share * 1000),)
