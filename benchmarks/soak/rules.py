"""What must hold of the stored objects. It is worked out from their JSON, with none of Moorage.

A checker sees each change in order, and yields what is wrong with it. `overdue` yields what Moorage
ought to be doing just now, which is a violation only if it goes on for too long.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Container, Iterator

from benchmarks.soak.clusters import MEMBERS, QUOTAS, SLOT, SLOTS
from benchmarks.soak.history import Change
from tests.support.cohorts import TYPES

_ALLOCATED = "scheduling.koordinator.sh/reservation-allocated"
_LARGEST_NODE = 4


class Checker:
    def __init__(self) -> None:
        self.objects: defaultdict[str, dict[str, dict]] = defaultdict(dict)  # By kind and name.
        self.counts = Counter[str]()  # What it has seen happen, and so has checked.

    def store(self, change: Change) -> dict | None:
        """Apply the change, and return the object as it was before."""
        of_kind, name = self.objects[change.kind], _name(change.stored)
        before = of_kind.pop(name, None)
        if not change.is_deletion:
            of_kind[name] = change.stored
        return before


class MemberChecker(Checker):
    def __init__(self, deleted_by_user: Container[str]) -> None:
        super().__init__()
        self._deleted_by_user = deleted_by_user
        self._used_up: set[str] = set()  # The uids of single-use reservations that had an owner.

    def check(self, change: Change) -> Iterator[str]:
        before, after = self.store(change), change.stored
        if change.is_deletion:
            yield from self._check_deletion(change.kind, after)
        elif change.kind == "Pod" and _node(after) and not (before and _node(before)):
            self.counts["bindings"] += 1
            yield from self._check_room(_node(after), f"Pod/{_name(after)}")
            yield from self._check_allocation(after)
        elif change.kind == "Reservation":
            yield from self._check_reservation(before or {}, after)
        elif change.kind == "NodeClaim" and before is None:
            yield from self._check_claim(after)
        elif change.kind == "NodePool" and before and before["spec"] != after["spec"]:
            self.counts["moves of a limit"] += 1
            limits = [_amount(pool["spec"]["limits"]) for pool in self.objects["NodePool"].values()]
            if sum(limits) > sum(QUOTAS.values()):
                yield f"quota granted twice: the limits are {limits}"

    def overdue(self) -> Iterator[str]:
        usage = self._usage(self.objects["NodeClaim"].values())
        for pod in self.objects["Pod"].values():
            if _node(pod) or _is_leaving(pod):
                continue
            team = pod["spec"].get("nodeSelector", {}).get("team")
            if self._fits(pod["spec"]):
                yield f"Pod/{_name(pod)} waits, though it fits a node"
            elif team in QUOTAS and usage[team] + _LARGEST_NODE <= QUOTAS[team]:
                yield f"Pod/{_name(pod)} waits, though its pool has quota"
            if not pod["status"].get("conditions"):
                yield f"Pod/{_name(pod)} has neither a node nor a reason"
        for held in self.objects["Reservation"].values():
            is_pending = _phase(held) in ("", "Pending")
            if is_pending and self._fits(held["spec"]["template"]["spec"]):
                yield f"Reservation/{_name(held)} waits, though it fits a node"
        used = {_node(pod) for pod in self.objects["Pod"].values()}
        for claim in self.objects["NodeClaim"].values():
            if claim.get("status", {}).get("nodeName") not in used:
                yield f"NodeClaim/{_name(claim)} is paid for, and runs nothing"

    def _check_deletion(self, kind: str, last: dict) -> Iterator[str]:
        metadata = last["metadata"]
        self._used_up.discard(metadata["uid"])
        is_the_churns = kind in ("Pod", "Reservation") and not metadata.get("ownerReferences")
        if not is_the_churns or metadata["uid"] in self._deleted_by_user:
            return
        conditions = last.get("status", {}).get("conditions", ())
        reasons = [entry["reason"] for entry in conditions if entry["type"] == "DisruptionTarget"]
        if reasons == ["PreemptionByScheduler"] and not last["spec"]["priority"]:
            self.counts["preemptions"] += 1
        elif (
            reasons == ["EvictionByEvictionAPI"] and last["spec"]["nodeSelector"]["team"] in QUOTAS
        ):
            self.counts["evictions"] += 1
        else:
            yield f"lost: {kind}/{_name(last)} was deleted, with the reasons {reasons}"

    def _check_reservation(self, before: dict, after: dict) -> Iterator[str]:
        was, now = _held_on(before), _held_on(after)
        if now and not was:
            self.counts["placed reservations"] += 1
            yield from self._check_room(now, f"Reservation/{_name(after)}")
        elif now != was and after["metadata"]["uid"] not in self._used_up:
            yield f"lost: Reservation/{_name(after)} has left {was}, and is {_phase(after)}"

    def _check_allocation(self, pod: dict) -> Iterator[str]:
        uid, reservations = _reservation_of(pod), self.objects["Reservation"].values()
        held = next((held for held in reservations if held["metadata"]["uid"] == uid), None)
        if held is None:
            return
        self.counts["bindings into a reservation"] += 1
        subject = f"Pod/{_name(pod)} in Reservation/{_name(held)}"
        (owners,) = (owner["labelSelector"]["matchLabels"] for owner in held["spec"]["owners"])
        if owners != pod["metadata"].get("labels") or _held_on(held) != _node(pod):
            yield f"reserved room misused: {subject} is no owner, or is on another node"
        if uid in self._used_up or self._used_of(held) > _size(held):
            yield f"reserved room granted twice: to {subject}"
        if held["spec"]["allocateOnce"]:
            self._used_up.add(uid)

    def _check_room(self, node: str, subject: str) -> Iterator[str]:
        for resource in ("cpu", SLOT) if node in self.objects["Node"] else ():
            if (free := self._free(node, resource)) < 0:
                yield f"node room granted twice: with {subject}, {node} has {free:g} {resource}"

    def _check_claim(self, claim: dict) -> Iterator[str]:
        # The quota of a node that is on its way out may go to its replacement, unless it is owed.
        staying = (other for other in self.objects["NodeClaim"].values() if self._stays(other))
        usage = self._usage(staying)
        self.counts["claims"] += 1
        self.counts["claims on a loan"] += usage[_pool(claim)] > QUOTAS[_pool(claim)]
        if usage.total() > sum(QUOTAS.values()):
            yield f"quota granted twice: with NodeClaim/{_name(claim)}, pools use {dict(usage)}"

    def _stays(self, claim: dict) -> bool:
        node = self.objects["Node"].get(claim.get("status", {}).get("nodeName"), {"metadata": {}})
        drain = node["metadata"].get("annotations", {}).get("moorage.dev/draining", "")
        return drain.startswith("Reclaimed") or not (drain or _is_leaving(claim))

    @staticmethod
    def _usage(claims) -> Counter[str]:
        usage = Counter[str]()
        for claim in claims:
            types = {rule["key"]: rule["values"] for rule in claim["spec"]["requirements"]}
            usage[_pool(claim)] += TYPES[types["node.kubernetes.io/instance-type"][0]][0]
        return usage

    def _fits(self, spec: dict) -> bool:
        wanted = spec.get("nodeSelector", {}).items()
        return any(
            all(
                _request(spec, resource) <= self._free(name, resource) for resource in ("cpu", SLOT)
            )
            for name, node in self.objects["Node"].items()
            if wanted <= node["metadata"]["labels"].items()
            if not (node["spec"].get("taints") or node["spec"].get("unschedulable"))
        )

    def _free(self, node: str, resource: str) -> float:
        """Return what is left once every pod, even a terminating one, and idle room are counted."""
        free = _amount(self.objects["Node"][node]["status"]["allocatable"], resource)
        pods = (pod for pod in self.objects["Pod"].values() if _node(pod) == node)
        free -= sum(_request(pod["spec"], resource) for pod in pods)
        for held in self.objects["Reservation"].values() if resource == "cpu" else ():
            if _held_on(held) == node and held["metadata"]["uid"] not in self._used_up:
                free -= max(0, _size(held) - self._used_of(held))
        return free

    def _used_of(self, held: dict) -> float:
        uid, pods = held["metadata"]["uid"], self.objects["Pod"].values()
        return sum(_request(pod["spec"]) for pod in pods if _reservation_of(pod) == uid)


class HubChecker(Checker):
    def check(self, change: Change) -> Iterator[str]:
        before, after = self.store(change), change.stored
        old, new = _assigned(before) if before else Counter[str](), _assigned(after)
        if old == new:
            return
        self.counts["assignments"] += 1
        wanted, subject = after["spec"]["replicas"], f"ResourceBinding/{_name(after)}"
        self.counts["partial assignments"] += new.total() < wanted
        went = f"{subject} wants {wanted}, and went from {dict(old)} to {dict(new)}"
        if new.total() > wanted:
            yield f"replicas granted twice: {went}"
        if new.total() < min(old.total(), wanted) or (old - new and old.total() <= wanted):
            yield f"lost: {went}"
        for member in new - old:
            if (given := self._given()[member]) > SLOTS:
                yield f"a member's room granted twice: {member} has {given} of {SLOTS}, as {went}"

    def overdue(self) -> Iterator[str]:
        has_room = any(self._given()[member] < SLOTS for member in MEMBERS)
        for name, binding in self.objects["ResourceBinding"].items():
            wanted, assigned = binding["spec"]["replicas"], _assigned(binding).total()
            if assigned > wanted or (assigned < wanted and has_room):
                yield f"ResourceBinding/{name} stays at {assigned} replicas, though it could follow"

    def _given(self) -> Counter[str]:
        return sum(map(_assigned, self.objects["ResourceBinding"].values()), Counter())


def _name(stored: dict) -> str:
    return stored["metadata"]["name"]


def _is_leaving(stored: dict) -> bool:
    return "deletionTimestamp" in stored["metadata"]


def _node(pod: dict) -> str:
    return pod["spec"].get("nodeName", "")


def _pool(claim: dict) -> str:
    return claim["metadata"]["labels"]["karpenter.sh/nodepool"]


def _phase(held: dict) -> str:
    return held.get("status", {}).get("phase", "")


def _held_on(held: dict) -> str:
    return held["status"]["nodeName"] if _phase(held) == "Available" else ""


def _size(held: dict) -> float:
    return _request(held["spec"]["template"]["spec"])


def _reservation_of(pod: dict) -> str:
    return json.loads(pod["metadata"].get("annotations", {}).get(_ALLOCATED) or "{}").get("uid", "")


def _request(spec: dict, resource: str = "cpu") -> float:
    return _amount(spec["containers"][0]["resources"]["requests"], resource)


def _amount(amounts: dict, resource: str = "cpu") -> float:
    text = str(amounts.get(resource, 0))
    return float(text[:-1]) / 1000 if text.endswith("m") else float(text)


def _assigned(binding: dict) -> Counter[str]:
    targets = binding["spec"].get("clusters", ())
    return +Counter({target["name"]: target.get("replicas", 0) for target in targets})
