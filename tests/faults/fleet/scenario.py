"""A scenario: workloads outgrow a few small member clusters, which grow, fail and come back."""

from itertools import count

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.karmada.policies import PropagationPolicy
from moorage.api.karmada.quotas import FederatedResourceQuota
from moorage.api.meta.times import format_time
from moorage.engine import Settings
from tests.faults.checker import ViolationError
from tests.faults.fleet.harness import HubHarness
from tests.support.builders import manifest, node, pod
from tests.support.fleets import (
    AGGREGATED,
    DOWN,
    DUPLICATED,
    DYNAMIC,
    federated_quota,
    groups,
    policy,
    spread,
    static,
)

_MOST_WORKLOADS = 5
_MOST_CPUS = 20


class Fleet:
    def __init__(self, run):
        self._run, self._random = run, run.random
        random = run.random
        settings = Settings(
            # Timers would hide a missed wake-up, so some runs all but turn them off.
            unreported_seconds=random.choice((300, 10**6)),
            reason_refresh_seconds=random.choice((0, 5, 10**6)),
            eviction_interval_seconds=random.choice((0, 2)),
        )
        self._names = ["a", "b", "c", "d"][: random.randint(2, 4)]
        self._harness = harness = HubHarness(self._names, settings, random, run.trace)
        run.harnesses.append(harness)
        self._hub, self._serials = harness.cluster, count(1)
        # With several sizes on several nodes, what fits would depend on the order of arrival.
        self._sizes = random.choice(((1,), (2,), (2,), (1, 2, 3)))
        self._is_mixed = len(self._sizes) > 1
        # A quota has a rule only for the strategies that look for room.
        self._has_quota = random.random() < 0.3
        if self._has_quota:
            self._hub.create(federated_quota(cpu=random.randint(3, 14)))
        watched = random.choice((0, 0.5, 0.5, 1))
        self._watched = [name for name in self._names if random.random() < watched]
        for member in harness.members.values():
            for _ in range(1 if self._is_mixed else random.randint(1, 2)):
                self._add_node(member)
            member.register()
            self._reconnect(member)

    def changes(self):
        """What users, members and Karmada do, and how often."""
        return {
            self._harness.take_step: self._random.choice((20, 60, 150)),
            self._add_workload: 4,
            self._scale: 8,
            self._delete_workload: 1,
            self._edit: 2,
            self._grow: 2,
            self._shake_summary: 3,
            self._lose_sight: 1.5,
            self._fail: 1,
            self._taint: 1,
            self._unregister: 0.5,
            self._change_quota: self._has_quota * 1.5,
        }

    def finish(self):
        """No room has leaked if, with everything deleted, one workload gets all there is."""
        for of in (ResourceBinding, PropagationPolicy, FederatedResourceQuota):
            for stored in list(self._hub.table(of).values()):
                self._hub.delete(stored)
        for member in self._harness.members.values():
            self._mend(member)
        self._create_workload("fill", 1000, policy("fill", incremental=True))
        self._run.settle()
        for name in self._harness.link.reachable:
            self._check_that_a_new_node_is_used_at_once(name)

    def _check_that_a_new_node_is_used_at_once(self, name):
        """No time passes and no summary changes, so only the member's watch can wake the hub."""
        harness = self._harness
        before = harness.snapshot().bindings["fill"].assigned
        self._add_node(harness.members[name], busy=False)
        harness.link.flush()
        harness.link.flush()
        if harness.snapshot().bindings["fill"].assigned <= before:
            raise ViolationError(f"everything_that_fits_is_delivered: a new node idles in {name}")
        self._run.settle()

    def _add_workload(self):
        random = self._random
        if len(self._hub.table(ResourceBinding)) >= _MOST_WORKLOADS:
            return
        strategies = [DYNAMIC, AGGREGATED] * 4
        if not (self._is_mixed or self._has_quota):
            strategies += [DUPLICATED, static(a=2, b=1)]
        scheduling, rules = random.choice(strategies), {}
        if scheduling in (DYNAMIC, AGGREGATED):
            ordered = groups(first=self._names[:1], second=self._names[1:])
            bounded = {"spreadConstraints": spread(cluster=(1, 2))}
            rules = random.choice(({}, {}, {}, bounded, {"clusterAffinities": ordered}))
            if random.random() < 0.25:
                rules["workloadAffinity"] = {"antiAffinity": {"groupByLabelKey": "tier"}}
        if random.random() < 0.3:
            rules["clusterTolerations"] = [{"operator": "Exists", "tolerationSeconds": 20}]
        name = f"w{next(self._serials)}"
        built = policy(name, scheduling, incremental=random.random() < 0.75, **rules)
        self._create_workload(name, random.randint(1, 8), built)

    def _create_workload(self, name, replicas, its_policy):
        """Its binding is made as Karmada's detector would make it."""
        random = self._random
        spec = {
            "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "replicas": replicas,
            "replicaRequirements": {"resourceRequest": {"cpu": str(random.choice(self._sizes))}},
            "placement": its_policy["spec"]["placement"],
            "schedulePriority": {"priority": random.choice((0, 0, 10))},
        }
        if "workloadAffinity" in spec["placement"]:
            spec["workloadAffinityGroups"] = {"antiAffinityGroup": "tier=db"}
        if random.random() < 0.3:
            spec["failover"] = {"cluster": {"purgeMode": "Directly"}}
        claim = {
            "propagationpolicy.karmada.io/name": name,
            "propagationpolicy.karmada.io/namespace": "default",
        }
        version, full_name = "work.karmada.io/v1alpha2", f"{name}-deployment"
        binding = manifest(version, "ResourceBinding", full_name, annotations=claim, spec=spec)
        binding["metadata"]["generation"] = 1
        self._run.trace("user creates", binding)
        self._hub.create(its_policy)
        self._hub.create(binding)

    def _scale(self):
        if stored := self._pick_binding():
            replicas = max(0, stored.record.replicas + self._random.choice((-6, -3, -1, 1, 2, 5)))
            self._run.trace(f"user scales to {replicas}", stored.record)
            self._harness.edit_spec(stored, {"replicas": replicas})

    def _delete_workload(self):
        if stored := self._pick_binding():
            self._run.trace("user deletes", stored.record)
            self._hub.delete(stored)
            self._hub.delete(self._policy_of(stored))

    def _edit(self):
        """An edit from outside makes any write in flight to that binding conflict."""
        if not (stored := self._pick_binding()):
            return
        marks = {"edited": str(next(self._serials))}
        if self._random.random() < 0.4:
            stored = self._policy_of(stored)
            marks = {"moorage.dev/incremental": None if stored.record.incremental else "true"}
        self._run.trace(f"user edits {stored.record}", marks)
        self._hub.patch(stored, {"metadata": {"annotations": marks}})

    def _change_quota(self):
        """It never falls below what is used, since Karmada would then refuse to scale down."""
        (stored,) = self._hub.table(FederatedResourceQuota).values()
        cpus = self._harness.snapshot().cpus_used + self._random.choice((0, 1, 3, 8))
        self._run.trace("user sets the quota to", str(cpus))
        self._hub.patch(stored, {"spec": {"overall": {"cpu": str(cpus)}}})

    def _grow(self):
        member = self._pick_member()
        cluster = member.cluster
        nodes = list(cluster.table(Node).values())
        cpus = sum(facts.size["cpu"] for facts in member.snapshot().nodes.values())
        local = [
            stored for stored in cluster.table(Pod).values() if stored.pod.name.startswith("local")
        ]
        self._run.trace("user makes room in", member.name)
        if local and self._random.random() < 0.5:
            cluster.delete(local[0])
        elif cpus < _MOST_CPUS and self._is_mixed:
            cluster.patch(nodes[0], {"status": {"allocatable": {"cpu": str(cpus + 2)}}})
        elif cpus < _MOST_CPUS:
            self._add_node(member, busy=False)

    def _add_node(self, member, *, busy=True):
        serial, random = next(self._serials), self._random
        member.cluster.create(node(f"n{serial}", cpu=random.randint(3, 7)))
        if busy and random.random() < 0.6:
            size = random.randint(1, 3)
            member.cluster.create(pod(f"local{serial}", cpu=size, on=f"n{serial}", app="local"))

    def _shake_summary(self):
        member = self._pick_member()
        if member.steps():
            self._run.trace("something else changes the summary of", member.name)
            member.summarise(regardless=True)

    def _lose_sight(self):
        """Karmada still reaches the member, and the hub's own watch of it does not."""
        member, link = self._pick_member(), self._harness.link
        self._run.trace("the watch comes or goes:", member.name)
        if member.name in link.reachable:
            link.disconnect(member.name)
        else:
            self._reconnect(member)

    def _fail(self):
        if member := self._pick_healthy("fails"):
            self._harness.link.faults["failed member"] += 1
            self._harness.link.disconnect(member.name)
            member.fail()
            if self._random.random() < 0.7:
                self._add_taint(member)

    def _taint(self):
        if member := self._pick_healthy("is tainted"):
            self._add_taint(member)

    def _unregister(self):
        if member := self._pick_healthy("leaves the fleet"):
            self._harness.rules.troubled.add(member.name)
            self._hub.delete(member.registration)

    def _add_taint(self, member):
        self._harness.rules.troubled.add(member.name)
        member.edit(spec={"taints": [DOWN | {"timeAdded": format_time(self._hub.now)}]})

    def _pick_healthy(self, what):
        """If some member is in trouble, that is more often mended instead."""
        members = self._harness.members.values()
        ailing = [
            member
            for member in members
            if not member.steps() or member.registration.record.profile.taints
        ]
        member = self._random.choice(ailing + ailing + list(members))
        self._run.trace(f"Cluster/{member.name}", "is mended" if member in ailing else what)
        if member not in ailing:
            return member
        self._mend(member)
        return None

    def _mend(self, member):
        if not member.registration:
            member.register()
        if not member.is_up:
            member.recover()
        member.edit(spec={"taints": None})
        self._reconnect(member)

    def _reconnect(self, member):
        link, name = self._harness.link, member.name
        if member.is_up and name in self._watched and name not in link.reachable:
            link.connect(name, member.cluster)

    def _pick_member(self):
        return self._harness.members[self._random.choice(self._names)]

    def _pick_binding(self):
        """Those that the hub is writing to are favoured, since that is where races are."""
        table = self._hub.table(ResourceBinding)
        hot = [
            table[target.key] for target in self._harness.link.recent_targets if target.key in table
        ]
        among = hot if hot and self._random.random() < 0.4 else list(table.values())
        return self._random.choice(among) if among else None

    def _policy_of(self, binding):
        return self._hub.table(PropagationPolicy)["default", binding.record.resource.name]
