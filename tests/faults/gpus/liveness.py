"""What must hold of gangs and devices once the engine has come to rest."""

from collections import Counter

from tests.faults.checker import CHECKED
from tests.faults.exemptions import Exemption
from tests.faults.gpus.facts import gang_of
from tests.support.plain_devices import first_solution


def every_claim_that_fits_is_bound(snapshot):
    """This judges lone pods, with claims or without."""
    for pod in snapshot.pods.values():
        if not (gang_of(pod.name) or pod.node or pod.finished or pod.terminating):
            yield CHECKED
            if _room(snapshot, pod, list(snapshot.nodes), 1):
                yield f"{pod} is pending, but fits"
            yield from _says_why(pod, "Unschedulable")


def every_gang_that_fits_is_bound(snapshot):
    """A gang's members are all alike here, so a greedy search has no excuse."""
    for name, members in snapshot.gangs.items():
        group, bound = snapshot.groups.get(name), snapshot.bound_members(name)
        pending = [pod for pod in members if not pod.node]
        has_enough = group and len(members) >= group.minimum
        if pending and has_enough:
            yield CHECKED
            needed = max(1, group.minimum - len(bound))
            for nodes in _domains(snapshot, group, bound):
                if _room(snapshot, pending[0], nodes, needed) >= needed:
                    yield f"gang {name} needs {needed} more, and they fit {nodes}"
        for pod in pending:
            yield from _says_why(pod, "Unschedulable" if has_enough else "WaitingForGang")


def every_gang_is_in_one_domain(snapshot):
    for group in snapshot.groups.values():
        if group.topology_key and (bound := snapshot.bound_members(group.name)):
            yield CHECKED
            if len({snapshot.nodes[pod.node].labels[group.topology_key] for pod in bound}) > 1:
                yield f"{group} is on {sorted(pod.node for pod in bound)}"


def no_claim_leaks(snapshot):
    """So a gang that waits holds no device either."""
    running = {pod.uid for pod in snapshot.running}
    for claim in snapshot.claims.values():
        if claim.devices:
            yield CHECKED
            if not claim.reserved_for & running:
                yield f"{claim} has {claim.devices}, and no pod of its runs"


class GangHistory:
    """The rules that need to know what has happened to a gang."""

    def __init__(self, harness):
        self._harness = harness

    def no_gang_stays_partly_bound(self, snapshot):
        """A gang may be below its minimum only because it has shrunk."""
        for group in snapshot.groups.values():
            bound = snapshot.bound_members(group.name)
            for pod in bound:
                if len(bound) >= group.minimum or self._has_started(pod, group):
                    yield CHECKED
                elif self._harness.has_lost_sight_of(pod):
                    yield Exemption.UNSEEN_MEMBER
                else:
                    yield f"{group} needs {group.minimum}, and {bound} hold room"

    def whole_gangs_are_evicted_whole(self, snapshot):
        staying = [pod for pod in snapshot.running if not pod.terminating]
        for victims, was_announced in self._harness.evicted_together.items():
            if not (left := [pod for pod in staying if pod.uid in victims]):
                yield CHECKED
            elif not was_announced and self._harness.link.faults["restart"]:
                yield Exemption.UNRECORDED_PREEMPTION
            else:
                yield f"{left} still run, though their gang was preempted"

    def _has_started(self, pod, group):
        """Say whether enough of the bindings that the pod's was decided with have ever landed."""
        harness = self._harness
        own = (decision.nodes for decision in harness.decisions if pod.uid in decision.nodes)
        return pod.uid in harness.ran_whole or any(
            len(harness.ever_bound.intersection(nodes)) >= group.minimum for nodes in own
        )


def _says_why(pod, reason):
    if pod.conditions.get("PodScheduled", {}).get("reason") != reason:
        yield f"{pod} is pending, and its reason is not {reason}"
    if pod.nominated_node:
        yield f"{pod} is still nominated"


def _domains(snapshot, group, bound):
    """Return the names of the nodes in each domain that the gang may use."""
    if not (key := group.topology_key):
        return [list(snapshot.nodes)]
    value_of = {name: node.labels[key] for name, node in snapshot.nodes.items()}
    values = {value_of[pod.node] for pod in bound} or set(value_of.values())
    return [[name for name in value_of if value_of[name] == value] for value in sorted(values)]


def _room(snapshot, pod, nodes, most):
    """Return how many pods like this one fit these nodes together, counting to `most` on each."""
    claims = snapshot.claims_of(pod)
    shared = next((claim for claim in claims if not claim.owner), None)
    own = next((claim for claim in claims if claim.owner), None)
    by_devices = Counter()  # Pods that share a claim add up only where they would share devices.
    for node in nodes:
        if snapshot.nodes[node].spec.get("unschedulable"):
            continue
        devices, taken, chosen = snapshot.devices_on(node), list(snapshot.taken), ()
        if shared:
            chosen = shared.devices or _allocate(snapshot, shared.wants, devices, taken)
            if not (chosen and snapshot.reaches(chosen, node)):
                continue
        for _ in range(min(most, _cpu_for(snapshot, pod, node) // pod.requests["cpu"])):
            if not own or _allocate(snapshot, own.wants, devices, taken):
                by_devices[tuple(chosen)] += 1
    return max(by_devices.values(), default=0)


def _cpu_for(snapshot, pod, node):
    own = (held for held in snapshot.reservations_on(node) if held.is_for(pod))
    return snapshot.free(node, "cpu") + sum(snapshot.left(held, "cpu") for held in own)


def _allocate(snapshot, wants, devices, taken):
    """Add the first devices that serve a claim to `taken`, and return their names."""
    picks = first_solution([wants], devices, snapshot.counters, taken) or ()
    names = [name for _, _, name in picks]
    taken += snapshot.uses(wants, names)
    return names


RULES = (
    every_claim_that_fits_is_bound,
    every_gang_that_fits_is_bound,
    every_gang_is_in_one_domain,
    no_claim_leaks,
)
