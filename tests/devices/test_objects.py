import pytest

from moorage.api.errors import FieldError
from moorage.api.resource.selectors import DeviceSelector
from tests.support.builders import patched
from tests.support.devices import (
    ATTRIBUTES,
    CAPACITY,
    device,
    first_available,
    parsed,
    request,
    resource_claim,
    resource_slice,
)


def a_device(**more):
    facts = {"model": "H100 SXM", "index": 1, "driver": {"version": "550.54.15"}} | more
    built = device("d", capacity={"memory": "40Gi"}, **facts)
    return parsed(resource_slice("n", [built])).spec.devices[0]


def stored(built):
    return patched(built, metadata={"resourceVersion": "7"})


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [
        (f"{CAPACITY}.memory == quantity('40960Mi')", True),
        (f"{CAPACITY}.memory.isGreaterThan(quantity('40G'))", True),
        (f"{CAPACITY}.memory.sub(1).add(quantity('500m')).isInteger()", False),
        (f"{CAPACITY}.memory.asInteger() == 42949672960", True),
        ("quantity('-1n').sign() == -1 && quantity('1500m').asApproximateFloat() == 1.5", True),
        (f"{ATTRIBUTES}.driver.compareTo(semver('550.100.0')) == -1", True),
        (f"{ATTRIBUTES}.driver.isGreaterThan(semver('550.54.15-rc.1'))", True),
        (f"{ATTRIBUTES}.driver == semver('550.54.15+build')", True),
        ("semver('v550.01', true) == semver('550.1.0') && !isSemver('1.2')", True),
        ("semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10'))", True),
        (f"{ATTRIBUTES}.index == '1'", False),
        ("has(device.attributes['other.example.com'].model)", False),
        ("size(device.capacity['other.example.com']) == 0", True),
        ("'x.io' in device.attributes && device.attributes['x.io'].a == 1", False),
        ("device.attributes[device.driver].model.lowerAscii().startsWith('h100')", True),
        (f"cel.bind(own, {ATTRIBUTES}, own.index == 1)", True),
        ("cel.bind(d, device, d.driver.endsWith('.com'))", True),
        (f"{ATTRIBUTES}.missing > 1 || !device.allowMultipleAllocations", True),
        (f"sets.contains([1, 2], [{ATTRIBUTES}.index]) && [1, 2].sum() == [3].max()", True),
        (f"{ATTRIBUTES}.missing == 1", "CEL runtime error: no such key: missing"),
        (f"{ATTRIBUTES}.driver == '550.54.15'", "CEL runtime error: no such overload"),
        (f"{ATTRIBUTES}.model", "CEL runtime error: the result is not true or false"),
        (f"{CAPACITY}.memory == quantity('lots')", "CEL runtime error: 'lots' is not a quantity"),
        (f"'1.2.3' != {ATTRIBUTES}.driver", "CEL runtime error: no such overload"),
        (f"{ATTRIBUTES}['driver'] != '1.2.3'", "CEL runtime error: no such overload"),
        (f"cel.bind(own, {ATTRIBUTES}, own.driver != '1')", "CEL runtime error: no such overload"),
        (f"'x' != {ATTRIBUTES}.model.lowerAscii() && 'x' != device.driver", True),
        ("cel.bind(all, device.attributes, 'model' in all['other.example.com'])", False),
        ("// It's absent.\n!has(device.attributes['other'].model) // It isn't there.", True),
        ("[1, 2].indexOf(2) == 1", "CEL compile error: the expression calls indexOf"),
        ("isURL('x')", "CEL compile error: the expression calls isURL"),
    ],
)
def test_a_selector_means_what_it_does_in_kubernetes(expression, verdict):
    found = DeviceSelector(expression).test(a_device())
    assert found is verdict if isinstance(verdict, bool) else found.startswith(verdict)


def test_a_costly_selector_fails_at_its_limit():
    digits = str(list(range(30)))
    selector = DeviceSelector(f"{digits}.all(a, {digits}.all(b, {digits}.all(c, a + b + c >= 0)))")
    assert "the limit of 10,000 iterations" in selector.test(a_device())


@pytest.mark.parametrize(
    ("expression", "evaluations"),
    [(f"{ATTRIBUTES}.index == 1", 2), (f"{ATTRIBUTES}.exists(name, name == 'serial')", 6)],
)
def test_devices_that_agree_in_what_is_read_are_evaluated_once(expression, evaluations):
    selector, seen = DeviceSelector(expression), []
    selector._evaluate = lambda one: bool(seen.append(one))
    for serial in range(6):
        selector.test(a_device(serial=serial, index=(1, True)[serial % 2]))
    assert len(seen) == evaluations


EXPRESSION = "requests[0].exactly.selectors[0].cel.expression"
BAD_CLAIMS = [
    ([request("device.driver ==")], {}, f"{EXPRESSION}: is not valid CEL"),
    ([request("device.model == 'a'")], {}, f"{EXPRESSION}: is not valid CEL"),
    ([request("device.driver")], {}, f"{EXPRESSION}: must give true or false"),
    ([request(f"{CAPACITY}.memory > quantity('1')")], {}, "no matching overload"),
    ([request("true" + " " * 11_000)], {}, "longer than the limit"),
    ([request(count=-1)], {}, "exactly.count: must be >= 0"),
    ([request(count=2, allocationMode="All")], {}, "count: cannot be set"),
    ([request(allocationMode="Some")], {}, 'allocationMode: "Some" is not known'),
    ([request(of_class="")], {}, "deviceClassName: is required"),
    ([request() | {"count": 2}], {}, "move them into exactly"),
    ([request(), request()], {}, 'requests[1].name: "gpu" is used twice'),
    ([{"name": "gpu", "deviceClassName": "gpu"}], {}, "needs exactly one of exactly"),
    ([first_available(*(request(name=name) for name in "abcdefghi"))], {}, "the limit is 8"),
    ([], {"constraints": [{"matchAttribute": "bus"}]}, '"bus" has no domain'),
    ([], {"constraints": [{"matchAttribute": "a/b", "requests": ["x"]}]}, '"x" is not known'),
]


@pytest.mark.parametrize(("requests", "rest", "words"), BAD_CLAIMS)
def test_a_bad_claim_is_refused_unless_a_cluster_has_stored_it(requests, rest, words):
    claim = resource_claim("c", *requests, **rest)
    with pytest.raises(FieldError) as refusal:
        parsed(claim)
    assert words in str(refusal.value)

    result = {"request": "gpu", "driver": "d", "pool": "p", "device": "x"}
    allocated = patched(stored(claim), status={"allocation": {"devices": {"results": [result]}}})
    assert parsed(allocated).allocation.devices[0].id == ("d", "p", "x")


@pytest.mark.parametrize(
    ("built", "words"),
    [
        (resource_slice("n", spec={"allNodes": True}), "spec: needs exactly one of nodeName"),
        (resource_slice("n", spec={"driver": None}), "spec.driver: is required"),
        (resource_slice("n", 129), "spec.devices: has 129 entries, and the limit is 128"),
        (resource_slice("n", driver={"version": "1.2"}), 'driver: "1.2" is not a version'),
        (resource_slice("n", fields={"taints": [{"key": "a", "effect": "No"}]}), "[0].effect"),
        (resource_slice("n", model={}), "attributes.model: needs exactly one of"),
        (resource_slice("n", capacity={"memory": "big"}), 'memory.value: "big" is not a quantity'),
    ],
)
def test_a_bad_slice_is_refused(built, words):
    with pytest.raises(FieldError) as refusal:
        parsed(built)
    assert words in str(refusal.value)


def test_the_forms_of_v1beta1_are_read():
    old = {"apiVersion": "resource.k8s.io/v1beta1"}
    claim = resource_claim("c", {"name": "gpu", "deviceClassName": "gpu"}) | old
    devices = [{"name": "gpu-0", "basic": {"attributes": {"model": {"string": "a"}}}}]

    assert parsed(claim).spec == parsed(resource_claim("c")).spec
    assert parsed(resource_slice("n", devices) | old) == parsed(resource_slice("n", model="a"))
