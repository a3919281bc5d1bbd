"""A hub under test: its decider, Karmada's controllers, and the checker that watches its writes."""

from collections import Counter

from msgspec.structs import replace

from moorage.api.actions import Outcome, Result
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.quotas import FederatedResourceQuota
from moorage.simulation import Cluster
from tests.faults.checker import ViolationError, enforce
from tests.faults.facts import Snapshots
from tests.faults.fleet.facts import HubSnapshot
from tests.faults.fleet.karmada import MemberStandIn
from tests.faults.fleet.link import HubLink
from tests.faults.fleet.rules import Rules
from tests.faults.harness import describe
from tests.support.stories import START


class HubHarness:
    def __init__(self, names, settings, random, trace):
        self.cluster = Cluster(START)
        self.link = HubLink(self.cluster, settings, self._serve, random, trace)
        self.members = {name: MemberStandIn(name, self.cluster, self.link) for name in names}
        self.rules = Rules(self.link, self.members)
        self.counts = Counter()
        self.leaving = {}  # When each graceful eviction times out.
        self._random, self._trace = random, trace
        self._snapshots = Snapshots(self.cluster, HubSnapshot)

    def snapshot(self):
        return self._snapshots.take()

    def steps(self):
        steps = [step for member in self.members.values() for step in member.steps()]
        return [*steps, self._end_evictions, self._count_quota]

    def take_step(self):
        step = self._random.choice(self.steps())
        self._trace(f"Karmada: {step.__name__}", getattr(step.__self__, "name", ""))
        step()

    def run_controllers(self):
        """While there are faults they lag, each by its own amount."""
        for step in [self.take_step] if self.link.fault_rate else self.steps():
            step()

    def edit_spec(self, stored, spec):
        self.cluster.patch(stored, _with_generation(stored.record, {"spec": spec}))

    def check_at_rest(self):
        enforce(self.rules.liveness, self.counts, self.snapshot())
        if writes := self.link.engine.counts().writes_in_flight:
            raise ViolationError(f"nothing_leaks: {writes} writes are in flight for ever")
        self.rules.rest(self.snapshot())

    def check_against_a_new_engine(self, *, reasons):
        """A new one does not know what the quota allows until the webhook has refused it too."""
        hub, now = self.link.new_hub(), self.cluster.now
        while actions := hub.decide(now, 1):
            (action,) = actions
            if denial := self._denial(action):
                hub.learn([Outcome(action, Result.REJECTED, denial)], now)
            elif reasons or not action.status:
                raise ViolationError(f"a_restart_changes_nothing: {describe(action)}")

    def _serve(self, action):
        """Through its JSON, as an API server would."""
        if denial := self._denial(action):
            self._trace("server: denies", action)
            self.link.denial = denial
            return Result.REJECTED
        before = self.snapshot()
        sent = replace(action, patch=_with_generation(action.target, action.patch), result=None)
        result = self.cluster.apply([sent])[0].result
        self._trace(f"server: {result.name}", sent)
        if result is Result.DONE:
            enforce(self.rules.safety, self.counts, before, self.snapshot())
        return result

    def _denial(self, action):
        """Return the words in which Karmada's webhook would refuse a write, if it would."""
        fleet, stored = self.snapshot(), self.cluster.get(ResourceBinding, action.target.key)
        spec = action.patch.get("spec", {})
        if "clusters" not in spec or not stored or stored.version != action.target.version:
            return ""
        binding = fleet.bindings[stored.resource.name]
        added = sum(target["replicas"] for target in spec["clusters"] or ()) - binding.assigned
        total = fleet.cpus_used + added * binding.cpu
        if not added or total <= fleet.cpu_limit:
            return ""
        amounts = f"requested sum {total}, limit {fleet.cpu_limit}"
        return f"FederatedResourceQuota(default/team) exceeded for resource cpu: {amounts}."

    def _count_quota(self):
        for stored in self.cluster.table(FederatedResourceQuota).values():
            used = {"cpu": str(self.snapshot().cpus_used)}
            self.cluster.patch(stored, {"status": {"overallUsed": used}})

    def _end_evictions(self):
        self.leaving = {}
        for name, binding in self.snapshot().bindings.items():
            is_replaced = binding.condition.get("status") == "True" and (
                binding.status.get("schedulerObservedGeneration") == binding.generation
            )
            ends = {
                source: 0 if is_replaced else binding.leaves_at(source)
                for source in binding.leaving
            }
            lasting = {source: end for source, end in ends.items() if end > self.cluster.now}
            self.leaving |= {(name, source): end for source, end in lasting.items()}
            if lasting != ends:
                stored = self.cluster.table(ResourceBinding)["default", f"{name}-deployment"]
                tasks = [binding.leaving[source] for source in lasting]
                self.edit_spec(stored, {"gracefulEvictionTasks": tasks or None})


def _with_generation(binding, patch):
    if "spec" not in patch:
        return patch
    return patch | {"metadata": patch.get("metadata", {}) | {"generation": binding.generation + 1}}
