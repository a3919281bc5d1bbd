"""Plan the NodeClaims for pending pods, trying one tier of offerings after another."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moorage.api.core.pod import Pod, Shape
from moorage.api.meta.quantity import PODS
from moorage.api.meta.selectors import ZONE
from moorage.ledger.arrays import Mask, Points, Rows
from moorage.ledger.holds import share
from moorage.ledger.ledger import Ledger
from moorage.pools.cohort.admission import QuotaSnapshot, Tier
from moorage.pools.offerings import Offerings
from moorage.pools.provisioning.binpack import UNCAPPED, NodeFill, Packer, PodBatch
from moorage.pools.provisioning.topology import (
    Batch,
    DomainTopology,
    HostnameTopology,
    NodeRequirements,
    require_preferences,
)

if TYPE_CHECKING:
    from moorage.pools.provisioning.devices import DevicePacking

_ByShape = dict[Shape, NodeRequirements]


class PlannedClaim(NamedTuple):
    offering_row: int  # Its row in `Offerings`.
    pods: list[Pod]
    lenders: list[str]
    gang: str = ""  # The `GangKey.text` of the gang that cannot start without it.


class ClaimBuilder:
    """Packs batches of pods into planned claims, and debits the quota for each."""

    def __init__(self, ledger: Ledger, quotas: QuotaSnapshot, batches: Sequence[Batch]) -> None:
        self.claims: list[PlannedClaim] = []
        self._quotas, self._batches = quotas, batches
        self._offerings = offerings = quotas.offerings
        self._shapes = shapes = [batch.required.shape for batch in batches]
        self._hostnames = HostnameTopology(ledger, list(dict.fromkeys(shapes)), offerings)
        is_attracted = self._hostnames.is_attracted
        self._attracted = [index for index, shape in enumerate(shapes) if is_attracted(shape)]
        self._devices = devices = _device_packing(offerings, batches)
        # These are the batches that affinity or a device claim ties together on a node.
        self._groups: dict[Hashable, list[int]] = {}
        group_of = self._hostnames.groups() if self._attracted else {}
        for index, shape in enumerate(shapes):
            if tie := group_of.get(shape) or (devices and devices.shared_claim(index)):
                self._groups.setdefault(tie, []).append(index)
        self._zones = Counter(machine.labels.get(ZONE) for machine in quotas.loans.machines)
        self._taken = [0] * len(batches)
        # Pods of one shape share their volumes, so only a single pod's are counted for the packer.
        self._demands = [
            offerings.demand(shape) if len(pods) == 1 else shape.needs.requests
            for (shape, _), pods in batches
        ]
        if devices:
            self._demands = [{**own, **devices.demand(n)} for n, own in enumerate(self._demands)]
        resources = sorted({PODS, *(name for demand in self._demands for name in demand)})
        self._packer = Packer(offerings, resources, self._pod_batches(resources))

    def unserved(self) -> list[Batch]:
        taken = zip(self._batches, self._taken, strict=True)
        return [batch for batch, count in taken if count < len(batch.pods)]

    def fill(self, tier: Tier) -> None:
        """Plan claims from this tier until it can serve no more pods."""
        packer = self._packer
        while wanted := packer.next_fill(available := self._quotas.available(tier)):
            fill = self._allowed_part(wanted, available)
            if not fill:
                packer.left[next(iter(wanted))] = 0
                continue
            holders = self._holders(fill)
            for _ in range(1 if self._hostnames.has_attractions else packer.copies_of(fill)):
                if (among := holders & self._quotas.available(tier)).any():
                    self._add_claim(fill, among)
                if self._devices and self._devices.has_shared:
                    break  # The next copy may not get what this one took.

    def fill_one_node(self, tier: Tier) -> bool:
        """Plan one claim that takes all the pods, and say whether there is one."""
        fill = dict(enumerate(self._packer.left.tolist()))
        among = self._holders(fill) & self._quotas.available(tier)
        if among.any() and (in_order := self._allowed_part(fill, among)) == fill:
            self._add_claim(in_order, among)
        return bool(self.claims)

    def _pod_batches(self, resources: list[str]) -> list[PodBatch]:
        hostnames, batches = self._hostnames, []
        caps = {shape: hostnames.cap_of(shape) for shape in dict.fromkeys(self._shapes)}
        families: dict[Hashable, int] = {None: 0}
        for ((shape, mask), pods), wanted in zip(self._batches, self._demands, strict=True):
            key = (hostnames.family_of(shape), caps[shape]) if caps[shape] < UNCAPPED else None
            demand = [share(wanted, name) for name in resources]
            family = families.setdefault(key, len(families))
            batches.append(PodBatch(demand, len(pods), mask, caps[shape], family))
        return batches

    def _holders(self, fill: NodeFill) -> Mask:
        holders = self._packer.holders(fill)
        if self._devices:
            holders = self._devices.holders(fill, holders)
        # For a single pod, `minValues` was checked before quota and zones narrowed its offerings.
        return holders if sum(fill.values()) == 1 else self._offerings.meeting_min_values(holders)

    def _allowed_part(self, wanted: NodeFill, available: Mask) -> NodeFill:
        """Drop from a fill the pods that may not share a node, and add those that must join it."""
        hostnames, shapes = self._hostnames, self._shapes
        wanted, indivisible = self._with_whole_groups(wanted, available)
        while wanted and not (self._holders(wanted) & available).any():
            index, count = wanted.popitem()
            if count > 1:
                wanted[index] = count * 3 // 4
        with hostnames.trial():
            added = {index: hostnames.add(shapes[index], count) for index, count in wanted.items()}
            fill = {index: count for index, count in added.items() if count}
            for index in (index for index in self._attracted if fill and index not in indivisible):
                while (count := fill.get(index, 0)) < self._packer.left[index]:
                    has_room = (self._holders(fill | {index: count + 1}) & available).any()
                    if not (has_room and hostnames.add(shapes[index], 1)):
                        break
                    fill[index] = count + 1
        return fill

    def _with_whole_groups(self, wanted: NodeFill, available: Mask) -> tuple[NodeFill, set[int]]:
        """Make a fill take all or none of each group that one node could hold.

        The rest of a group would be stranded. The batches of all such groups are returned too.
        """
        hostnames, left, whole = self._hostnames, self._packer.left, []
        for group in self._groups.values():
            pods = {index: int(left[index]) for index in group if left[index]}
            if pods and (self._holders(pods) & available).any():
                with hostnames.trial():
                    whole.append(self._add_in_any_order(pods))
        indivisible = {index for pods in whole for index in pods}
        fill: NodeFill = {}
        with hostnames.trial():
            for pods in (pods for pods in whole if pods.keys() & wanted.keys()):
                with hostnames.trial():
                    may_join = self._add_in_any_order(pods)
                if may_join and (self._holders(fill | pods) & available).any():
                    fill |= self._add_in_any_order(pods)
        others = {index: count for index, count in wanted.items() if index not in indivisible}
        return fill | others, indivisible

    def _add_in_any_order(self, pods: NodeFill) -> NodeFill:
        """Put the pods on the new node, and return them in an order that works, if any does."""
        added: NodeFill = {}
        while len(added) < len(pods):
            before = len(added)
            for index in [index for index in pods if index not in added]:
                if count := self._hostnames.add(self._shapes[index], pods[index]):
                    added[index] = count
            if len(added) == before:
                break
        return added if added == pods else {}

    def _add_claim(self, fill: NodeFill, among: Mask) -> None:
        """Plan a claim of the cheapest offering. A tie goes to the zone with the fewest nodes."""
        offerings, zones = self._offerings.items, self._zones
        cheapest: list[int] = self._packer.cheapest(among).tolist()
        row = min(cheapest, key=lambda tied: zones[offerings[tied].instance.offering.zone])
        zones[offerings[row].instance.offering.zone] += 1
        if self._devices:
            self._devices.take(fill, row)
        pods: list[Pod] = []
        for index, count in fill.items():
            pods += self._batches[index].pods[self._taken[index] : self._taken[index] + count]
            self._taken[index] += count
            self._packer.left[index] -= count
        if self._hostnames.has_attractions:
            self._hostnames.note_placed(self._shapes[index] for index in fill)
        self.claims.append(PlannedClaim(row, pods, self._quotas.debit(row)))


def _device_packing(offerings: Offerings, batches: Sequence[Batch]) -> "DevicePacking | None":
    devices = offerings.devices
    if not (devices and any(devices.concerns(batch.required.shape) for batch in batches)):
        return None
    from moorage.pools.provisioning.devices import DevicePacking  # Most clusters have none.

    return DevicePacking(devices, batches)


class Results(NamedTuple):
    new_claims: list[PlannedClaim]
    on_existing_nodes: dict[str, int]  # By uid, the rows of pods that need no new node.
    pods: list[Pod]  # All the placed pods, in an order that their rules allow.
    ran_out: bool = False  # Whether some pod got no node for lack of quota or stock.

    def only(self, claims: Iterable[PlannedClaim]) -> "Results":
        """Return these results with some of their claims, and without the other claims' pods."""
        claims = list(claims)
        if len(claims) < len(self.new_claims) and any(claim.gang for claim in self.new_claims):
            return NO_RESULTS
        uids = {pod.uid for claim in claims for pod in claim.pods} | self.on_existing_nodes.keys()
        return self._replace(new_claims=claims, pods=[pod for pod in self.pods if pod.uid in uids])


NO_RESULTS = Results([], {}, [])


class Solver:
    """Finds cheap nodes for pods. `new_quotas` must return a fresh snapshot for each attempt."""

    def __init__(
        self,
        ledger: Ledger,
        new_quotas: Callable[[], QuotaSnapshot],
        usable: Rows,
        *,
        borrowing: bool,
    ) -> None:
        self._ledger, self._new_quotas, self._usable = ledger, new_quotas, usable
        self._borrowing = borrowing
        quotas = new_quotas()
        self.offerings, self._unlimited = quotas.offerings, quotas.unlimited()
        self._tiers = list(quotas.tiers(borrowing=borrowing))
        self._available: Mask = np.zeros_like(self._unlimited)
        self._ranks: Points = self.offerings.prices / (1 + self.offerings.prices)
        for rank, tier in enumerate(self._tiers):
            more = quotas.available(tier) & ~self._available
            self._ranks[more] += rank
            self._available |= more

    def servable(self, shapes: Iterable[Shape]) -> set[Shape]:
        """Return the shapes that suit an offering which is in stock and within quota."""
        return set(self.offerings.suiting(shapes, self._available))

    def solve(self, pods: Sequence[Pod], among: Mask | bool = True) -> Results:
        """Plan nodes from `among` for the pods. If quota or stock is short, the first get them."""
        for by_shape in self._requirements(pods, self._available & among):
            placeable = [pod for pod in pods if pod.shape in by_shape]
            results = self._attempt(placeable, by_shape)
            if results.ran_out:
                results = self._ration(placeable, by_shape, results.pods)
            if results.new_claims:
                return results
        return NO_RESULTS

    def solve_on_one_node(self, pods: Sequence[Pod], among: Mask | bool) -> Results:
        """Plan a single node, of the offerings in `among`, that takes all the pods."""
        for by_shape in self._requirements(pods, self._available & among):
            if all(pod.shape in by_shape for pod in pods):
                results = self._attempt(pods, by_shape, single=True)
                if len(results.pods) == len(pods):
                    return results
        return NO_RESULTS

    def _requirements(self, pods: Sequence[Pod], among: Mask) -> list[_ByShape]:
        """Return the requirements to try in turn: with preferences required, and then without."""
        strict, relaxed = {}, {}
        narrowed: dict[int, tuple[Mask, Mask, bool]] = {}  # By the `id` of the first mask.
        for shape in dict.fromkeys(pod.shape for pod in pods):
            if id(compatible := self.offerings.compatible(shape)) not in narrowed:
                mask = compatible & among
                narrowed[id(compatible)] = compatible, mask, bool(mask.any())
            _, mask, has_any = narrowed[id(compatible)]
            if has_any:
                relaxed[shape] = NodeRequirements(shape, mask)
                preferred = self.offerings.preferred(shape, mask)
                strict[shape] = NodeRequirements(require_preferences(shape), preferred)
        differ = any(
            wanted.shape is not shape or wanted.mask is not relaxed[shape].mask
            for shape, wanted in strict.items()
        )
        return [strict, relaxed] if differ else [strict] if strict else []

    def _ration(self, pods: list[Pod], by_shape: _ByShape, served: list[Pod]) -> Results:
        """Find roughly the longest prefix of the pods in which every pod gets a node.

        The search starts from the number of pods that were `served` when order was ignored.
        """
        unlimited = self._unlimited
        safe = {shape for shape, wanted in by_shape.items() if (wanted.mask & unlimited).any()}
        certain = [pod for pod in pods if pod.shape in safe]
        competing = [pod for pod in pods if pod.shape not in safe]
        enough, too_many, best = 0, len(competing), NO_RESULTS
        count = sum(pod.shape not in safe for pod in served)
        step = 1 + count // 16
        while too_many - enough > 1 + enough // 15:
            count = count if enough < count < too_many else (enough + too_many) // 2
            results = self._attempt(competing[:count], by_shape)
            if results.ran_out:
                too_many, count = count, count - step
            else:
                enough, best, count = count, results, count + step
            step *= 2
        if best.new_claims:
            return best
        return self._attempt(competing[:too_many] + certain, by_shape)

    def _attempt(self, pods: Sequence[Pod], by_shape: _ByShape, *, single: bool = False) -> Results:
        domains = DomainTopology(self._ledger, self.offerings, self._ranks, self._usable)
        domains.assign(pods, {pod.shape: by_shape[pod.shape] for pod in pods})
        if not domains.batches:
            return NO_RESULTS
        quotas = self._new_quotas()
        builder = ClaimBuilder(self._ledger, quotas, list(domains.batches.values()))
        for tier in self._tiers:
            if not single:
                builder.fill(tier)
            elif builder.fill_one_node(tier):
                break
        allowed = quotas.within_quota(borrowing=self._borrowing)
        masks = {id(batch.required.mask): batch.required.mask for batch in builder.unserved()}
        ran_out = any(not (mask & allowed).any() for mask in masks.values())
        packed = {pod.uid: pod for claim in builder.claims for pod in claim.pods}
        existing = domains.on_existing_nodes
        ordered = [pod for pod in domains.order if packed.pop(pod.uid, None) or pod.uid in existing]
        return Results(builder.claims, existing, ordered + list(packed.values()), ran_out)
