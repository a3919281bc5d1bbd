"""What must hold of placeholders, and of nodes that two schedulers share."""

from collections import Counter

from moorage.api.core.pod import Pod
from tests.faults.checker import CHECKED, judge
from tests.faults.exemptions import Exemption
from tests.faults.facts import RESOURCES
from tests.faults.reservations.other_scheduler import NAME


class Safety:
    """The rules that depend on which pods the engine had been shown. Those are kept by uid."""

    def __init__(self, harness):
        self._harness = harness
        self.shown_for = {}  # When it decided to create each placeholder.
        self._facts = {}  # Of every pod and placeholder that there has been.
        self.after_each_write = (self.idle_room_is_never_left_open, self.no_node_is_overcommitted)

    @property
    def shown(self):
        """The pods that it had been shown when it decided the write that is being checked."""
        return self._harness.shown[Pod]

    def no_outsider_gets_reserved_room(self, view, node, pod, earlier):
        """The other scheduler has bound a pod, after `earlier` ones that its view does not show."""
        seen = [r for r in view.reservations_on(node) if view.standing(r) and not r.is_exposed]
        for name in filter(pod.requests.get, RESOURCES) if seen else ():
            used = sum(other.requests[name] for other in (*view.pods_on(node), *earlier, pod))
            excess = used + sum(view.left(r, name) for r in seen) - view.nodes[node].size[name]
            gone = sum(
                min(self._gone(view, r, self.shown_for[p.uid])[name] for p in view.standing(r))
                for r in seen
            )
            complaint = f"{pod} got {excess} {name} of {seen} on {node}"
            yield from judge(excess, [(Exemption.UNSEEN_DELETION, gone)], complaint)

    def idle_room_is_never_left_open(self, before, after):
        """A reservation comes to a node behind a placeholder, and loses one only to the next."""
        self._facts |= before.pods | before.placeholders | after.placeholders
        for reservation in after.available:
            standing = after.standing(reservation)
            has_arrived = before.reservations[reservation.uid].node != reservation.node
            has_lost_one = len(standing) < len(before.standing(reservation))
            if (has_arrived or has_lost_one) and not reservation.is_exposed:
                shown = dict(self.shown)
                for placeholder in standing:
                    shown |= self.shown_for[placeholder.uid]
                gone = self._gone(before, reservation, shown)
                for name in RESOURCES:
                    held = max((placeholder.requests[name] for placeholder in standing), default=0)
                    excess = after.left(reservation, name) - held
                    complaint = f"{excess} {name} of {reservation} is open"
                    yield from judge(excess, [(Exemption.UNSEEN_DELETION, gone[name])], complaint)

    def no_node_is_overcommitted(self, before, after):
        """No write of Moorage's gives out room that is not there, or is reserved for others."""
        bound = [pod for pod in after.running if not before.pods[pod.uid].node]
        arrived = [r for r in after.available if before.reservations[r.uid].node != r.node]
        for tenant in (tenant for tenant in (*bound, *arrived) if tenant.node in after.nodes):
            node, pods = tenant.node, after.pods_on(tenant.node)
            theirs = (pod for pod in pods if pod.scheduler == NAME and pod is not tenant)
            unseen = [pod for pod in theirs if not getattr(self.shown.get(pod.uid), "node", "")]
            for name in filter(tenant.requests.get, RESOURCES):
                excess = 0
                if tenant in bound:
                    excess = sum(pod.requests[name] for pod in pods) - after.nodes[node].size[name]
                # A shortage that the node had before is not this write's doing.
                excess = max(excess, min(before.free(node, name), 0) - after.free(node, name))
                allowances = [(Exemption.UNSEEN_BINDING, sum(pod.requests[name] for pod in unseen))]
                if tenant in arrived:
                    gone = self._gone(before, tenant, self.shown)
                    allowances.append((Exemption.UNSEEN_DELETION, gone[name]))
                yield from judge(excess, allowances, f"{node} is short of {excess} {name}")

    def _gone(self, snapshot, reservation, shown):
        """Add up the reservation's owners and placeholders that were shown, and have since gone."""
        present = {pod.uid for pod in snapshot.running} | snapshot.placeholders.keys()
        gone = Counter()
        for uid, record in shown.items():
            if uid not in present and (facts := self._facts.get(uid)):
                is_owner = record.node == reservation.node and reservation.is_for(facts)
                if is_owner or facts.placeholder_of == reservation.uid:
                    gone += facts.requests
        return gone


def no_placeholder_leaks(snapshot):
    """Each is the only one of an Available reservation, and is nominated to that one's node."""
    for placeholder in snapshot.placeholders.values():
        yield CHECKED
        reservation = snapshot.reservations.get(placeholder.placeholder_of)
        if not (reservation and reservation.node):
            yield f"{placeholder} has outlived its reservation"
        elif snapshot.standing(reservation) != [placeholder]:
            yield f"{placeholder} is not the one placeholder of {reservation}"


def all_idle_room_is_covered(snapshot):
    """A placeholder requests the idle room, or all of the node while the reservation has owners."""
    for reservation in snapshot.available:
        yield CHECKED
        held = sum((pod.requests for pod in snapshot.standing(reservation)), Counter())
        for name in RESOURCES:
            is_whole_node = held[name] == snapshot.nodes[reservation.node].size[name]
            is_closed = is_whole_node and snapshot.members(reservation)
            if held[name] != snapshot.left(reservation, name) and not is_closed:
                yield f"the placeholder of {reservation} requests {held[name]} {name}"
        if reservation.is_exposed:
            yield f"{reservation} still says that it is not protected"


def owners_can_end_without_warning(snapshot):
    """Were every owner on a node to vanish, no waiting pod could get reserved room there."""
    waiting = [pod for pod in snapshot.pods.values() if pod.scheduler == NAME and not pod.node]
    for node in snapshot.nodes.values():
        reservations = snapshot.reservations_on(node.name)
        outsiders = [pod for pod in snapshot.pods_on(node.name) if not snapshot.reservation_of(pod)]
        allowed = [pod for pod in waiting if pod.node_selector.items() <= node.labels.items()]
        # A node stays open to a pod that may preempt there.
        may_preempt = any(pod.priority > other.priority for pod in allowed for other in outsiders)
        if may_preempt or node.spec.get("unschedulable"):
            continue
        placeholders = [pod for r in reservations for pod in snapshot.standing(r)]
        for pod in allowed if any(map(snapshot.members, reservations)) else ():
            yield CHECKED
            looks_free = _fits(node, pod, [*outsiders, *placeholders])
            if looks_free and not _fits(node, pod, [*outsiders, *reservations]):
                yield f"{pod} would get reserved room on {node}"


def _fits(node, pod, others):
    taken = sum((other.requests for other in others), Counter(pod.requests))
    return all(taken[name] <= node.size[name] for name in RESOURCES if pod.requests[name])


AT_REST = (no_placeholder_leaks, all_idle_room_is_covered, owners_can_end_without_warning)
