"""Run the hub, its members and the stand-ins for Karmada until nothing changes."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.clusters import MEMBER, MemberCluster
from moorage.api.kinds import karmada_registry
from moorage.api.meta.objects import Deleted, Event, Json, Note
from moorage.api.meta.times import format_time
from moorage.engine import Settings
from moorage.engine.fleet import FleetScheduler
from moorage.fleet.failover import lasting_evictions
from moorage.fleet.patches import as_json
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.json_values import branch
from moorage.simulation.karmada.detector import detect
from moorage.simulation.karmada.members import PlannedMember
from moorage.simulation.kinds import Reference
from moorage.simulation.run import Simulation, WriteBudget

# A member that has any nodes or pools is planned down to its pods.
_CAPACITY_KINDS = (Reference("", "Node", "", ""), Reference("karpenter.sh", "NodePool", "", ""))


class FleetSimulation:
    """Plans a fleet. Its clusters and their clocks may be changed between calls of `settle`."""

    def __init__(self, hub: Cluster, members: Mapping[str, Cluster], settings: Settings) -> None:
        self.cluster, self._settings = hub, settings
        self.local = Simulation(hub, settings)  # This plans the objects that no policy selects.
        self.hub = FleetScheduler(settings)
        self.members = members
        self.planned: dict[str, PlannedMember] = {}
        self._watched = 0

    def documents(self) -> Iterator[Json]:
        yield from self.cluster.documents()
        for name, member in self.members.items():
            for document in member.documents():
                branch(document, "metadata", "annotations")[MEMBER] = name
                yield document

    def settle(self) -> None:
        cluster, hub = self.cluster, self.hub
        self._date_taints()
        detect(cluster)
        self.local.settle()
        self._start_members()
        if self._watched:  # An object may have changed, or time passed, though its binding has not.
            cluster.events += cluster.objects(ResourceBinding)
        self._catch_up()
        budget = WriteBudget(cluster)
        # With one binding at a time, a member places pods in the order in which they were
        # estimated.
        limit = 1 if self.planned else 1000
        while (actions := hub.decide(cluster.now, limit)) or hub.busy or self._end_any_evictions():
            budget.spend(actions)
            hub.learn(cluster.apply(actions), cluster.now)
            self._catch_up()

    def _date_taints(self) -> None:
        """Set `timeAdded` on NoExecute taints, as Karmada does, so that tolerations can expire."""
        now = format_time(self.cluster.now)
        for member in self.cluster.objects(MemberCluster):
            taints = member.profile.taints
            dated = tuple(
                replace(taint, time_added=taint.time_added or now)
                if taint.effect == "NoExecute"
                else taint
                for taint in taints
            )
            if dated != taints:
                self.cluster.patch(
                    self.cluster.stored(member), {"spec": {"taints": as_json(dated)}}
                )

    def _start_members(self) -> None:
        for name, member in self.members.items():
            kinds = filter(None, map(member.kinds.find, _CAPACITY_KINDS))
            if name not in self.planned and any(map(member.table, kinds)):
                self.planned[name] = PlannedMember(name, member, self.cluster, self._settings)
                self.hub.set_estimator(name, self.planned[name].estimator)
            if not self.cluster.get(MemberCluster, ("", name)):
                text = f"Objects are annotated for Cluster/{name}, which is not in the input"
                self.cluster.note(Note("warning", f"{text}, so nothing is assigned to it."))
            elif name not in self.planned:
                text = f"Cluster/{name} has no nodes or pools in the input, so its summary is used"
                self.cluster.note(Note("assumed", f"{text} and its objects are left as they are."))
        for planned in self.planned.values():
            planned.forget_models()
            self.hub.room_changed(may_have_grown=planned.settle())

    def _catch_up(self) -> None:
        log = self.cluster.events
        while self._watched < len(log):
            events = log[self._watched :]
            # The first pass lists all objects, which puts bindings in input order.
            if not self._watched:
                events = [event for event in events if isinstance(event, Deleted)]
                events += (stored.record for stored in self.cluster)
            self._watched = len(log)
            self._follow([event for event in events if type(_subject(event)) in karmada_registry()])

    def _follow(self, events: list[Event]) -> None:
        self.hub.observe(events)
        bindings = [
            (item, item is event)
            for event in events
            if type(item := _subject(event)) is ResourceBinding
        ]
        for binding, exists in bindings:
            for planned in self.planned.values():
                planned.deliver(binding, exists)
        for planned in self.planned.values():
            if not planned.is_settled:
                self.hub.room_changed(may_have_grown=planned.settle())
        for binding, exists in bindings:
            if (
                exists
                and binding.evictions
                and self.cluster.get(ResourceBinding, binding.key) is binding
            ):
                self._end_evictions(binding)

    def _end_any_evictions(self) -> bool:
        """Recheck all graceful evictions, since others may have made room.

        Return whether any ended.
        """
        before = len(self.cluster.events)
        for binding in self.cluster.objects(ResourceBinding):
            if binding.evictions:
                self._end_evictions(binding)
        return len(self.cluster.events) > before

    def _end_evictions(self, binding: ResourceBinding) -> None:
        """Remove the binding's eviction tasks that are over.

        In a member that is known only by its resource summary, replicas are taken to start at once.
        """
        is_healthy = sum(binding.clusters.values()) >= binding.replicas and all(
            not self.planned[name].estimator.has_unbound_pods(binding)
            for name in binding.clusters
            if name in self.planned
        )
        lasting = lasting_evictions(binding, is_healthy, self.cluster.now)
        if lasting != binding.evictions:
            patch = {"spec": {"gracefulEvictionTasks": as_json(lasting) or None}}
            self.cluster.patch(self.cluster.stored(binding), patch)


def _subject(event: Event) -> object:
    return event.last if isinstance(event, Deleted) else event
