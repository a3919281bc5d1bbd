"""Find devices for claims on one node. It is a pure function of what it is given.

As in kube-scheduler, claims, requests and devices are tried in their order, with backtracking, and
the first solution wins. For a node that does not exist yet, see `devices_of_new_node`.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from moorage.api.meta.selectors import NAME_FIELD, NodeTerm, Requirement
from moorage.api.resource.claims import (
    MAX_DEVICES,
    AllocatedDevice,
    DeviceAllocation,
    DeviceClaim,
    DeviceClass,
    DeviceConfig,
    DeviceConstraint,
    DeviceRequest,
)
from moorage.api.resource.slices import Attribute, CounterId, Device, DeviceId
from moorage.ledger.devices.pools import DeviceMatch, DeviceMatches, NodeDevices, PoolId
from moorage.ledger.devices.refusals import DeviceRefusal, RefusalCause, RequestTally
from moorage.ledger.devices.usage import DeviceUsage

MAX_STEPS = 20_000  # The search gives up on a node once it has tried this many devices.
_MOST_PICKS = 128  # It also gives up at this many devices for one pod, as it recurses for each.

Classes = Mapping[str, DeviceClass]


class DevicePick(NamedTuple):
    claim: int
    request: DeviceRequest
    match: DeviceMatch


def allocate(
    claims: Sequence[DeviceClaim],
    classes: Classes,
    devices: NodeDevices,
    usage: DeviceUsage,
    node: str,
) -> list[DeviceAllocation] | DeviceRefusal:
    """Return an allocation for each claim from the devices that `usage` leaves, or why not."""
    found = check_claims(claims, classes) or DeviceSearch(claims, classes, devices, usage).run()
    return found if isinstance(found, DeviceRefusal) else allocations(claims, classes, found, node)


def count_copies(
    claims: Sequence[DeviceClaim], classes: Classes, devices: NodeDevices, most: int
) -> int:
    """Count the pods with these claims that the devices hold if none is taken, up to `most`."""
    usage = DeviceUsage()
    for copies in range(most):
        found = allocate(claims, classes, devices, usage, "")
        if isinstance(found, DeviceRefusal):
            return copies
        for allocation in found:
            usage.count(allocation, 1)
        if not (usage.whole or usage.shares):
            break  # They take nothing.
    return most


def check_claims(claims: Sequence[DeviceClaim], classes: Classes) -> DeviceRefusal | None:
    """Return why no node at all can serve the claims, if that is so."""
    for index, claim in enumerate(claims):
        if claim.problem:
            return DeviceRefusal(RefusalCause.NOT_UNDERSTOOD, index, detail=claim.problem)
        for alternatives in claim.requests:
            for request in alternatives:
                if (name := request.criteria.class_name) not in classes:
                    return DeviceRefusal(RefusalCause.NO_CLASS, index, request.name, name)
    return None


class _StoppedError(Exception):
    def __init__(self, refusal: DeviceRefusal) -> None:
        self.refusal = refusal


class _Option:
    """A request or one of its alternatives, with the devices that it could get by itself."""

    __slots__ = "claim", "constraints", "count", "found", "free", "has_errors", "request", "taken"

    def __init__(self, claim: int, request: DeviceRequest, found: DeviceMatches) -> None:
        self.claim, self.request, self.found = claim, request, found
        self.count = len(found.matches) if request.count is None else request.count
        self.free: list[DeviceMatch] = []  # This includes those on which a selector fails.
        self.taken = 0
        self.has_errors = False
        # Each constraint on it, with the values of the devices that are picked so far.
        self.constraints: list[tuple[DeviceConstraint, list[Attribute]]] = []

    @property
    def is_short(self) -> bool:
        return not self.has_errors and len(self.free) < max(self.count, 1)


class DeviceSearch:
    """One search, for claims that `check_claims` has passed."""

    def __init__(
        self,
        claims: Sequence[DeviceClaim],
        classes: Classes,
        devices: NodeDevices,
        usage: DeviceUsage,
        most_steps: int = MAX_STEPS,
    ) -> None:
        self._claims, self._classes, self._devices, self._usage = claims, classes, devices, usage
        self.steps, self._most_steps = 0, most_steps
        self._requests: list[list[_Option]] = []
        self._picks: list[DevicePick] = []
        self._picked = DeviceUsage()
        self._in_claim: list[list[DeviceId]] = [[] for _ in claims]
        self._counters: dict[PoolId, dict[CounterId, int]] = {}
        self._verdicts: list[dict[DeviceId, str]] = []  # For each option, its devices' errors.
        self._furthest = 0
        self._obstacle: DeviceConstraint | None = None

    def run(self) -> list[DevicePick] | DeviceRefusal:
        try:
            for index, claim in enumerate(self._claims):
                self._add_claim(index, claim)
            if not self._is_hopeless() and self._serve(0):
                return self._picks
        except _StoppedError as stop:
            return stop.refusal
        return self._refusal()

    def _add_claim(self, index: int, claim: DeviceClaim) -> None:
        values: list[list[Attribute]] = [[] for _ in claim.constraints]
        fewest = 0
        for alternatives in claim.requests:
            options = [self._option(index, request) for request in alternatives]
            for constraint, picked in zip(claim.constraints, values, strict=True):
                for option in options:
                    if option.request.is_among(constraint.requests):
                        option.constraints.append((constraint, picked))
            self._requests.append(options)
            fewest += min([option.count for option in options])
        if fewest > MAX_DEVICES:
            raise _StoppedError(
                DeviceRefusal(RefusalCause.TOO_MANY_DEVICES, index, "", str(fewest))
            )

    def _option(self, claim: int, request: DeviceRequest) -> _Option:
        criteria, usage = request.criteria, self._usage
        found = self._devices.matching(self._classes[criteria.class_name].selectors, criteria)
        option = _Option(claim, request, found)
        if request.count is None:
            self._check_all_are_known(option)
        for match in found.matches:
            device = match.device
            is_free = request.admin_access or (
                device.id not in usage.whole
                and (device.id not in usage.shares or self._has_room(match))
                and (not device.counters or bool(match.error) or self._has_counters(device))
            )
            if not is_free:
                option.taken += not match.error
            elif not match.is_tainted:
                option.free.append(match)
                option.has_errors |= bool(match.error)
        return option

    def _check_all_are_known(self, option: _Option) -> None:
        """Stop unless it is certain which devices "all" of them are."""
        for pool in self._devices.unusable:
            cause, detail = RefusalCause.INCOMPLETE_POOL, "/".join(pool.id)
            if pool.problem:
                cause, detail = (
                    RefusalCause.INVALID_POOL,
                    f"{pool.id[1]} is invalid: {pool.problem}",
                )
            raise _StoppedError(DeviceRefusal(cause, option.claim, option.request.name, detail))
        for match in option.found.matches:
            if match.error:
                raise _selector_error(option, match)

    def _is_hopeless(self) -> bool:
        """Say whether some request lacks devices, and the search would meet no error before it."""
        for options in self._requests:
            if all(option.is_short for option in options):
                return True
            for option in options:
                if option.has_errors or (option.constraints and option.request.count is None):
                    return False
        return False

    def _serve(self, index: int) -> bool:
        """Pick devices for this request and all that follow it, or leave the picks as they were."""
        if index == len(self._requests):
            return True
        self._furthest = max(self._furthest, index)
        for option in self._requests[index]:
            has_space = len(self._in_claim[option.claim]) + option.count <= MAX_DEVICES
            if has_space and not option.is_short and self._take(index, option, 0, option.count):
                return True
        return False

    def _take(self, index: int, option: _Option, start: int, missing: int) -> bool:
        """Pick `missing` more devices for a request, from `start` on, and then serve the rest."""
        if not missing:
            return self._serve(index + 1)
        free, failed = option.free, set[Hashable]()
        for position in range(start, len(free) if option.has_errors else len(free) - missing + 1):
            match = free[position]
            self.steps += 1
            if self.steps > self._most_steps or len(self._picks) >= _MOST_PICKS:
                raise _StoppedError(DeviceRefusal(RefusalCause.SEARCH_LIMIT, option.claim))
            if self._picks and not self._is_still_free(option, match):
                continue
            if match.error:
                raise _selector_error(option, match)
            if (failed and self._likeness(match) in failed) or not self._allows(option, match):
                continue
            self._count(option, match, 1)
            if self._take(index, option, position + 1, missing - 1):
                return True
            self._count(option, match, -1)
            failed.add(self._likeness(match))
        return False

    def _is_still_free(self, option: _Option, match: DeviceMatch) -> bool:
        device = match.device
        if match.share is None and device.id in self._in_claim[option.claim]:
            return False
        if option.request.admin_access:
            return True
        if match.error:
            return device.id not in self._picked.whole
        return self._has_room(match) and self._has_counters(device)

    def _has_room(self, match: DeviceMatch) -> bool:
        if match.error and match.device.is_shareable:
            return True
        return self._usage.has_room(match.device, match.share, self._picked)

    def _has_counters(self, device: Device) -> bool:
        if not device.counters or self._has_consumed(device):
            return True
        left = self._counters_left(device)
        return all(amount <= left[counter] for counter, amount in device.counters)

    def _has_consumed(self, device: Device) -> bool:
        return self._usage.is_in_use(device.id) or self._picked.is_in_use(device.id)

    def _counters_left(self, device: Device) -> dict[CounterId, int]:
        if (pool := device.id[:2]) not in self._counters:
            self._counters[pool] = self._usage.counters_left(self._devices.pools[pool])
        return self._counters[pool]

    def _allows(self, option: _Option, match: DeviceMatch) -> bool:
        """Say whether the claim's constraints allow the device beside those picked so far."""
        for constraint, picked in option.constraints:
            value = match.device.attributes.get(constraint.attribute)
            if value is None or (picked and (value in picked) == constraint.is_distinct):
                if option.request.count is None:
                    cause, name = RefusalCause.ALL_AGAINST_CONSTRAINT, "/".join(match.device.id)
                    raise _StoppedError(
                        DeviceRefusal(cause, option.claim, option.request.name, name)
                    )
                self._obstacle = constraint
                return False
        return True

    def _count(self, option: _Option, match: DeviceMatch, sign: int) -> None:
        """Pick a device if `sign` is 1, or take back the last pick if it is -1."""
        device = match.device
        if sign > 0:
            self._picks.append(DevicePick(option.claim, option.request, match))
            self._in_claim[option.claim].append(device.id)
            for constraint, picked in option.constraints:
                picked.append(device.attributes[constraint.attribute])
        else:
            self._picks.pop()
            self._in_claim[option.claim].pop()
            for _, picked in option.constraints:
                picked.pop()
        if option.request.admin_access:
            return
        had_consumed = bool(device.counters) and self._has_consumed(device)
        self._picked.count_device(device.id, match.share, sign)
        if device.counters and had_consumed != self._has_consumed(device):
            left = self._counters_left(device)
            for counter, amount in device.counters:
                left[counter] -= sign * amount

    def _likeness(self, match: DeviceMatch) -> Hashable:
        """Return a key that is equal for devices of which each could stand in for the other.

        Where one of them has led nowhere, the others need not be tried.
        """
        device = match.device
        if device.is_shareable or any(device.id in picked for picked in self._in_claim):
            return device.id
        if not self._verdicts:
            options = (option for options in self._requests for option in options)
            self._verdicts = [{one.device.id: one.error for one in o.free} for o in options]
        self.steps += len(self._verdicts) // 8  # With many requests, this is most of the work.
        rules = (rule for claim in self._claims for rule in claim.constraints)
        return (
            *(verdicts.get(device.id) for verdicts in self._verdicts),
            *(device.attributes.get(rule.attribute) for rule in rules),
            device.counters and (device.id[:2], device.counters),
        )

    def _refusal(self) -> DeviceRefusal:
        short = (options for options in self._requests if all(one.is_short for one in options))
        cause, options = RefusalCause.SHORTAGE, next(short, None)
        if options is None:
            cause, options = RefusalCause.COMBINATION, self._requests[self._furthest]
        detail = ""
        for pool in self._devices.unusable:
            if pool.problem:
                cause, detail = (
                    RefusalCause.INVALID_POOL,
                    f"{pool.id[1]} is invalid: {pool.problem}",
                )
        name, tallies = options[0].request.name.partition("/")[0], tuple(map(self._tally, options))
        return DeviceRefusal(cause, options[0].claim, name, detail, tallies, self._obstacle)

    def _tally(self, option: _Option) -> RequestTally:
        found, refused_by = option.found, option.found.refused_by
        matched = sum([not match.error for match in found.matches])
        tainted = matched - option.taken - sum([not match.error for match in option.free])
        selector = max(refused_by, key=lambda text: len(refused_by[text]), default="")
        counts = len(self._devices.devices), found.in_class, matched, option.taken, tainted
        refused = refused_by.get(selector, ())
        return RequestTally(option.request, *counts, selector, found.too_small, refused)


def _selector_error(option: _Option, match: DeviceMatch) -> _StoppedError:
    cause, detail = RefusalCause.SELECTOR_ERROR, match.error
    if match.is_class_error:
        cause, detail = RefusalCause.CLASS_ERROR, f"{option.request.criteria.class_name}: {detail}"
    return _StoppedError(DeviceRefusal(cause, option.claim, option.request.name, detail))


def allocations(
    claims: Sequence[DeviceClaim], classes: Classes, picks: list[DevicePick], node: str
) -> list[DeviceAllocation]:
    """Turn a search's picks into what is written in each claim's status."""
    found = []
    for index, claim in enumerate(claims):
        own = [pick for pick in picks if pick.claim == index]
        devices = tuple([_result(pick.request, pick.match) for pick in own])
        found.append(
            DeviceAllocation(devices, _node_terms(own, node), _config(claim, classes, own))
        )
    return found


def _result(request: DeviceRequest, match: DeviceMatch) -> AllocatedDevice:
    device = match.device
    conditions = device.binding_conditions, device.failure_conditions
    tolerations = request.criteria.tolerations
    return AllocatedDevice(
        request.name, device.id, request.admin_access, match.share, *conditions, tolerations
    )


def _node_terms(picks: list[DevicePick], node: str) -> tuple[NodeTerm, ...]:
    terms = []
    for pick in picks:
        device = pick.match.device
        if device.access.node or device.binds_to_node:
            return (NodeTerm((), (Requirement(NAME_FIELD, "In", (node,)),)),)
        if device.access.term:
            terms.append(device.access.term)
    expressions = dict.fromkeys(rule for term in terms for rule in term.match_expressions)
    fields = dict.fromkeys(rule for term in terms for rule in term.match_fields)
    return (NodeTerm(tuple(expressions), tuple(fields)),) if terms else ()


def _config(
    claim: DeviceClaim, classes: Classes, picks: list[DevicePick]
) -> tuple[DeviceConfig, ...]:
    """Return the classes' configuration and then the claim's, less that of other alternatives."""
    by_class: dict[str, dict[str, None]] = {}
    for pick in picks:
        if classes[name := pick.request.criteria.class_name].config:
            by_class.setdefault(name, {})[pick.request.name] = None
    config = [
        DeviceConfig(opaque, tuple(requests), "FromClass")
        for name, requests in by_class.items()
        for opaque in classes[name].config
    ]
    for entry in claim.config:
        if not entry.requests or any(pick.request.is_among(entry.requests) for pick in picks):
            config.append(entry)
    return tuple(config)
