"""The rules of device allocation again, plainly: on JSON, by trying every combination.

It shares no code with the allocator. It reads only selectors of the form that `model_is` makes,
and only quantities that are whole numbers.
"""

from collections import Counter
from itertools import combinations, product

from tests.support.devices import ATTRIBUTES, DRIVER, device, first_available, request


def model_is(model):
    return f"{ATTRIBUTES}.model == '{model}'"


def first_solution(claims, devices, counters, taken):
    """Return the first list of `(claim index, request, device name)` that is valid, or None.

    `claims` are `spec.devices`, and `taken` pairs a device's name with its share or None.
    """
    choices = [
        [
            [(index, name, exact, one) for one in chosen]
            for name, exact in alternatives(asked)
            for chosen in _choices(exact, devices)
        ]
        for index, claim in enumerate(claims)
        for asked in claim["requests"]
    ]
    for parts in product(*choices):
        picks = [pick for part in parts for pick in part]
        if _is_valid(picks, claims, devices, counters, taken):
            return [(index, name, one["name"]) for index, name, _, one in picks]
    return None


def alternatives(asked):
    if "exactly" in asked:
        return [(asked["name"], asked["exactly"])]
    return [(f"{asked['name']}/{one['name']}", one) for one in asked["firstAvailable"]]


def share_of(exact, one):
    if not one.get("allowMultipleAllocations"):
        return None
    return int(exact.get("capacity", {}).get("requests", {}).get("memory", _memory(one)))


def _memory(one):
    return int(one["capacity"]["memory"]["value"])


def _choices(exact, devices):
    wanted = [selector["cel"]["expression"] for selector in exact.get("selectors", ())]
    least = int(exact.get("capacity", {}).get("requests", {}).get("memory", 0))
    matching = [
        one
        for one in devices
        if all(text == model_is(one["attributes"]["model"]["string"]) for text in wanted)
        and _memory(one) >= least
    ]
    if exact.get("allocationMode") == "All":
        return [matching] if matching else []
    return combinations(matching, exact.get("count", 1))


def _is_valid(picks, claims, devices, counters, taken):
    if any(one.get("taints") and not exact.get("tolerations") for _, _, exact, one in picks):
        return False
    whole = [(i, one["name"]) for i, _, exact, one in picks if share_of(exact, one) is None]
    new = [
        (one["name"], share_of(exact, one))
        for _, _, exact, one in picks
        if not exact.get("adminAccess")
    ]
    return (
        len(whole) == len(set(whole))
        and all(_meets(picks, index, claim) for index, claim in enumerate(claims))
        and not is_overdrawn(devices, counters, [*taken, *new])
    )


def _meets(picks, index, claim):
    for rule in claim.get("constraints", ()):
        names = rule.get("requests")
        values = [
            one["attributes"].get("bus", {}).get("int")
            for own, name, _, one in picks
            if own == index and (not names or {name, name.split("/")[0]} & set(names))
        ]
        wanted = min(1, len(values)) if "matchAttribute" in rule else len(values)
        if None in values or len(set(values)) != wanted:
            return False
    return True


def is_overdrawn(devices, counters, uses):
    consumed = Counter()
    for one in devices:
        shares = [share for name, share in uses if name == one["name"]]
        if (len(shares) > 1) if None in shares else (sum(shares) > _memory(one)):
            return True
        for entry in one.get("consumesCounters", ()) if shares else ():
            consumed[entry["counterSet"]] += int(entry["counters"]["cores"]["value"])
    return any(amount > counters[name]["cores"] for name, amount in consumed.items())


COUNTERS = {"chip-0": {"cores": 4}, "chip-1": {"cores": 4}}


def random_devices(random, most=6):
    is_plain = random.random() < 0.4

    def one(index):
        def sometimes(value, chance=0.25):
            return value if not is_plain and random.random() < chance else None

        return device(
            f"gpu-{index}",
            model=random.choice("aab"),
            capacity={"memory": random.choice((4, 8))},
            counters=sometimes({random.choice([*COUNTERS]): {"cores": random.randint(1, 4)}}, 0.4),
            taints=["hot"] if random.random() < 0.1 else (),
            fields=sometimes({"allowMultipleAllocations": True}),
            **({"bus": random.randrange(3)} if random.random() < 0.9 else {}),
        )

    return [one(index) for index in range(random.randint(1, most))]


def random_claim(random, may_be_admin=True):
    """Return a claim's `spec.devices`."""
    is_constrained = random.random() < 0.3

    def exact(name, is_alternative=False):
        fields = {"count": random.choice((1, 1, 1, 2, 2, 3))}
        if not is_constrained and random.random() < 0.1:  # Under a constraint it is an error.
            fields = {"allocationMode": "All"}
        if random.random() < 0.3:
            fields["capacity"] = {"requests": {"memory": str(random.choice((1, 3, 6)))}}
        if random.random() < 0.2:
            fields["tolerations"] = [{"key": "hot", "operator": "Exists"}]
        if may_be_admin and not is_alternative and random.random() < 0.1:
            fields["adminAccess"] = True
        selectors = [model_is(random.choice("ab"))] if random.random() < 0.4 else []
        return request(*selectors, name=name, **fields)

    requests = [
        first_available(exact("x", True), exact("y", True), name=name)
        if random.random() < 0.25
        else exact(name)
        for name in ("first", "second")[: random.choice((1, 1, 2))]
    ]
    rule = {random.choice(("matchAttribute", "distinctAttribute")): f"{DRIVER}/bus"}
    if random.random() < 0.3:
        rule["requests"] = [random.choice(alternatives(requests[0]))[0]]
    return {"requests": requests} | ({"constraints": [rule]} if is_constrained else {})
