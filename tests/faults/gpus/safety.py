"""What must hold of gangs and devices at each decision, and after every write."""

from moorage.api.actions import Delete
from moorage.api.core.pod import Pod
from tests.faults.checker import CHECKED
from tests.faults.exemptions import Exemption
from tests.faults.gpus.facts import gang_of
from tests.support.plain_devices import is_overdrawn


def no_gang_is_bound_below_its_minimum(decision):
    """Only a member whose binding has failed before goes ahead alone, to spare the others."""
    yield CHECKED
    group, (first, *others) = decision.group, decision.binds
    if group is None:
        yield f"{first.target} is bound, though gang {decision.gang} has no group"
        return
    goes_ahead = not others and first.target.uid in decision.failed_before
    count = len(decision.members if goes_ahead else decision.nodes)
    if count < group.minimum:
        yield f"{first.target} is bound as one of {count}, and {group} needs {group.minimum}"


def no_gang_is_bound_across_domains(decision):
    if decision.group and (key := decision.group.topology_key):
        yield CHECKED
        labels = decision.node_labels
        domains = {labels[node].get(key) for node in decision.nodes.values() if node in labels}
        if len(domains) > 1 or None in domains:
            yield f"{decision.group} is bound in {sorted(map(str, domains))}"


def no_device_is_given_twice(before, after):
    """That covers a device that is taken whole, a shared one's capacity, and every counter."""
    for claim in after.claims.values():
        old = before.claims.get(claim.name)
        if claim.devices and not (old and old.devices == claim.devices):
            yield CHECKED
            if is_overdrawn(after.devices.values(), after.counters, after.taken):
                yield f"{claim} gets {claim.devices}, and then these are taken: {after.taken}"


def bound_pods_have_their_devices(_, after):
    for pod in after.running:
        for claim in after.claims_of(pod):
            yield CHECKED
            if not (claim and claim.devices):
                yield f"{pod} is bound, and its claim {claim} is not allocated"
            elif pod.uid not in claim.reserved_for:
                yield f"{pod} is bound, and {claim} is not reserved for it"
            elif not after.reaches(claim.devices, pod.node):
                yield f"{pod} is on {pod.node}, and {claim} has {claim.devices}"


class OnlyHalfBoundGangsAreReleased:
    """A pod is deleted only if its gang never ran with it, or was being preempted as a whole."""

    __name__ = "only_half_bound_gangs_are_released"

    def __init__(self, harness):
        self._harness = harness

    def __call__(self, before, _):
        harness, action = self._harness, self._harness.action
        if not (isinstance(action, Delete) and isinstance(action.target, Pod)):
            return
        pod = before.pods[action.target.uid]
        if not (gang_of(pod.name) and pod.node):
            yield f"{pod} is deleted, and is no bound member of a gang"
        elif pod.uid not in harness.ran_whole or pod.uid in harness.doomed:
            yield CHECKED
        elif harness.has_lost_sight_of(pod):
            yield Exemption.UNSEEN_MEMBER
        else:
            yield f"{pod} is deleted, though it ran in a whole gang"


ON_DECISION = (no_gang_is_bound_below_its_minimum, no_gang_is_bound_across_domains)
RULES = (no_device_is_given_twice, bound_pods_have_their_devices)
