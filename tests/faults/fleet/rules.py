"""What must hold of a fleet. Each rule yields its verdicts."""

import math

from tests.faults.checker import CHECKED
from tests.faults.exemptions import Exemption


class Rules:
    """Members only ever gain room, unless the hub fills it."""

    def __init__(self, link, members):
        self._link, self._members = link, members
        self.troubled = set()  # Tainted or deleted at some time since the last rest.
        self._given_up_on = set()  # Since then, they took too long to report some replicas.
        self._last_by_summary = {}  # By member, the latest such decision that has added to it.
        self.safety = [
            self.never_more_than_wanted,
            self.never_the_same_room_twice,
            self.no_placed_replica_is_lost,
            self.rivals_stay_apart,
            self.evictions_purge_as_asked,
        ]
        self.liveness = [
            self.everything_that_fits_is_delivered,
            self.failed_clusters_are_left,
            self.every_binding_tells_the_truth,
            self.only_a_spent_quota_is_blamed,
            self.nothing_leaks,
        ]

    def rest(self, fleet):
        members = fleet.clusters.items()
        healthy = {name for name, member in members if member.tainted_at == math.inf}
        self.troubled -= healthy
        self._given_up_on.clear()

    def never_more_than_wanted(self, before, after):
        for old, new in _changed(before, after):
            yield CHECKED
            counts = new.clusters.values() if new.is_duplicated else [new.assigned]
            if _grown(old, new) and max(counts) > new.wanted:
                yield f"{new} wants {new.wanted} and has {new.clusters}"
            if len(new.clusters) > new.most_clusters:
                yield f"{new} is on more than {new.most_clusters} clusters: {new.clusters}"

    def never_the_same_room_twice(self, before, after):
        """A summary hides how room is split over nodes, so only a watched member answers for it.

        A write that was overtaken by a later decision from the summary answers for the total only.
        """
        for binding in before.bindings.values():
            if binding.unreported_since + self._link.settings.unreported_seconds <= before.now:
                self._given_up_on.update(binding.unreported)
        careful = [binding for binding in after.bindings.values() if binding.checks_room]
        for old, new in _changed(before, after):
            _, number, watched = self._link.decisions[new.uid]
            for name in _grown(old, new) if new.checks_room else ():
                last_by_summary = self._last_by_summary.get(name, -1)
                if name not in watched:
                    self._last_by_summary[name] = max(last_by_summary, number)
                if name in self._given_up_on and name not in watched:
                    yield Exemption.UNREPORTED_REPLICAS
                    continue
                free = self._free(name, lambda pod: pod.name.startswith("local"))
                is_exact = name in watched and number > last_by_summary
                if is_exact and len(free) > 1:  # Then all replicas are of one size.
                    free = [cpus - cpus % new.cpu for cpus in free]
                given = sum(binding.clusters.get(name, 0) * binding.cpu for binding in careful)
                yield CHECKED
                if given > sum(free):
                    yield f"{name} has {sum(free)} CPUs, and with {new} gave out {given}"

    def no_placed_replica_is_lost(self, before, after):
        """Only a whole division may move replicas, and only if the policy bounds its clusters."""
        for old, new in _changed(before, after):
            may_move = new.groups or new.most_clusters < math.inf or old.assigned > new.wanted
            if new.checks_room and not (may_move and new.assigned == new.wanted):
                for name, replicas in old.clusters.items():
                    if new.clusters.get(name, 0) >= replicas:
                        yield CHECKED
                    elif name in self.troubled:
                        yield Exemption.FAILED_MEMBER
                    else:
                        yield f"{new} went from {old.clusters} to {new.clusters}"

    def rivals_stay_apart(self, before, after):
        for old, new in _changed(before, after):
            for name in _grown(old, new) if new.keeps_apart else ():
                yield CHECKED
                if rivals := after.rivals_on(name, new):
                    yield f"{new} went to {name}, which has {rivals}"

    def evictions_purge_as_asked(self, before, after):
        for old, new in _changed(before, after):
            for name in new.leaving.keys() - old.leaving.keys():
                yield CHECKED
                if new.leaving[name]["purgeMode"] != new.purge_mode:
                    yield f"{new} asks for {new.purge_mode}, and has {new.leaving[name]}"

    def everything_that_fits_is_delivered(self, fleet):
        for binding in fleet.bindings.values():
            usable = self._usable(fleet, binding)
            missing = binding.wanted - binding.assigned
            if binding.is_duplicated:
                is_short = any(binding.clusters.get(n) != binding.wanted for n in usable)
                if binding.wanted and is_short:
                    yield f"{binding} has {binding.clusters}, and should be whole on {usable}"
            elif missing < 0:
                yield f"{binding} wants {binding.wanted} and keeps {binding.clusters}"
            elif missing and binding.checks_room:
                yield CHECKED
                rooms = [self._room(name, binding) for name in usable]
                room = sum(rooms) if binding.most_clusters == math.inf else max(rooms, default=0)
                room = min(room, (fleet.cpu_limit - fleet.cpus_used) / binding.cpu)
                if room >= (1 if fleet.policies[binding.name].is_incremental else missing):
                    yield f"{binding} lacks {missing}, and {usable} have room for {rooms}"

    def failed_clusters_are_left(self, fleet):
        for binding in fleet.bindings.values():
            for name in binding.clusters:
                yield CHECKED
                if name not in fleet.clusters or _is_barred(fleet, binding, name):
                    yield f"{binding} is still on {name}"

    def every_binding_tells_the_truth(self, fleet):
        for binding in filter(lambda binding: binding.checks_room, fleet.bindings.values()):
            yield CHECKED
            condition, missing = binding.condition, binding.wanted - binding.assigned
            reason, is_incremental = (
                condition.get("reason"),
                fleet.policies[binding.name].is_incremental,
            )
            is_partial = False
            if not missing and reason != "NoClusterFit":
                is_right = condition.get("status") == "True" and (
                    binding.status.get("schedulerObservedGeneration") == binding.generation
                )
            else:
                is_partial = is_incremental and reason != "NoClusterFit"
                is_right = condition.get("status") == "False" and (
                    reason == "QuotaExceeded" or (reason == "PartiallyScheduled") == is_partial
                )
            pending = str(missing) if is_partial else None
            if not is_right or binding.pending != pending:
                yield f"{binding} lacks {missing}, and says {binding.pending}, {binding.status}"

    def only_a_spent_quota_is_blamed(self, fleet):
        for binding in fleet.bindings.values():
            if binding.condition.get("reason") == "QuotaExceeded":
                yield CHECKED
                is_incremental = fleet.policies[binding.name].is_incremental
                step = 1 if is_incremental else binding.wanted - binding.assigned
                if fleet.cpus_used + step * binding.cpu <= fleet.cpu_limit:
                    yield f"{binding} blames a quota of {fleet.cpu_limit} at {fleet.cpus_used}"

    def nothing_leaks(self, fleet):
        for binding in fleet.bindings.values():
            yield CHECKED
            for name in binding.unreported:
                if name not in fleet.clusters or fleet.clusters[name].is_ready:
                    yield f"{binding} still counts against {name}"

    def _usable(self, fleet, binding):
        """Where it could add replicas without moving any."""
        names = [
            name
            for name, cluster in fleet.clusters.items()
            if cluster.is_ready
            and not (name in binding.leaving or _is_barred(fleet, binding, name))
            and not fleet.rivals_on(name, binding)
        ]
        if len(binding.clusters) >= binding.most_clusters:
            return [name for name in names if name in binding.clusters]
        if binding.groups:
            group = binding.groups[binding.group or next(iter(binding.groups))]
            return [name for name in names if name in group]
        return names

    def _room(self, name, binding):
        free = self._free(name, lambda pod: True)
        if name in self._link.reachable:
            return sum(cpus // binding.cpu for cpus in free)
        pods = self._members[name].snapshot().pods.values()
        waiting = sum(pod.requests["cpu"] for pod in pods if not pod.node)
        return max(0, sum(free) - waiting) // binding.cpu

    def _free(self, name, counts):
        """The CPUs of each node, less those of the pods that count."""
        inside = self._members[name].snapshot()
        return [
            node.size["cpu"]
            - sum(pod.requests["cpu"] for pod in inside.pods_on(node.name) if counts(pod))
            for node in inside.nodes.values()
        ]


def _changed(before, after):
    for name, new in after.bindings.items():
        if new.clusters != before.bindings[name].clusters:
            yield before.bindings[name], new


def _grown(old, new):
    return [name for name, replicas in new.clusters.items() if replicas > old.clusters.get(name, 0)]


def _is_barred(fleet, binding, name):
    return fleet.clusters[name].tainted_at + binding.tolerated_seconds <= fleet.now
