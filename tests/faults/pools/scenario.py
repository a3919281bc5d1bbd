"""Three pools that compete for too little quota, beside Karpenter or without it."""

from itertools import count

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.karpenter.nodepool import NodeClaim, NodePool
from moorage.api.koordinator.reservation import Reservation
from moorage.api.moorage.cohort import Cohort
from moorage.api.pool_policy import PoolPolicy
from tests.faults.checker import ViolationError
from tests.faults.pools.harness import PoolHarness
from tests.faults.pools.karpenter import OTHER_SCHEDULER
from tests.faults.pools.rules import PoolRules, Quotas
from tests.faults.reservations import safety
from tests.support.builders import reservation
from tests.support.cohorts import cohort_of, small_catalog, team_pod, team_pool

_TEAMS = ("committed", "general", "batch")
_MOST_WAITING = 5


class Pools:
    def __init__(self, run):
        self._run, self._random = run, (random := run.random)
        run.length = 1.5  # A machine's life takes a dozen events.
        self._harness = harness = run.add_harness(
            PoolHarness,
            provisioner=random.choice(("karpenter", "karpenter", "full")),
            scheduler_names=frozenset({"default-scheduler"}),
            pools=PoolPolicy(moves_limits=True, batch_seconds=random.choice((0, 0, 1))),
        )
        self._cluster, self._serials = harness.cluster, count(1)
        self._quotas = Quotas({team: random.choice((4, 6, 8, 12)) for team in _TEAMS})
        self._appetites = [random.choice((1, 3, 8)) for _ in _TEAMS]
        harness.has_reservations, harness.has_priorities = self._odds(0.35), self._odds(0.35)
        harness.cloud.failure_rate = random.choice((0, 0.1, 0.3))
        self._share_of_others = share = random.choice((0, 0, 0, 0, 0.5, 1))
        # Room that is kept for another scheduler's pod is there for Moorage's own to take.
        harness.seats_are_safe = not (
            harness.has_priorities or share == 0.5 or (share and harness.has_reservations)
        )
        self._edits_quotas = self._odds(0.3)
        self._quota_is_the_cohorts = self._odds(0.3)
        rules = PoolRules(harness, self._quotas)
        harness.safety += rules.safety
        harness.liveness += rules.liveness
        if not share:  # Two schedulers can give out the same room.
            harness.safety.append(safety.no_node_is_overcommitted)
        self._set_up_pools()

    def changes(self):
        """What users and the cloud do, and how often."""
        return {
            self._add_pod: 5,
            self._end_pod: 3,
            self._empty_a_node: 1,
            self._lose_a_machine: 0.3,
            self._edit: 2,
            self._change_reservations: 1.5 * self._harness.has_reservations,
            self._change_quota: 0.3 * self._edits_quotas,
            self._toggle_cohort: 0.1 * self._edits_quotas,
            self._harness.run_controllers: 15,
        }

    def finish(self):
        """With nothing left to run, every node goes and every pool has its own limit again."""
        for of in (Pod, Reservation):
            for stored in list(self._cluster.table(of).values()):
                self._remove(stored)
        self._run.settle()
        snapshot = self._harness.snapshot()
        limits = {name: pool.limit for name, pool in snapshot.pools.items()}
        if snapshot.claims or limits != self._quotas.nominal:
            raise ViolationError(f"nothing_leaks: {list(snapshot.claims)} remain, with {limits}")

    def _set_up_pools(self):
        random, harness = self._random, self._harness
        self._members = {team: {"nodePool": team} for team in _TEAMS}
        is_prepaid = self._members["committed"]["prepaid"] = self._odds(0.7)
        harness.order = random.choice(("OwnQuotaFirst", "PrepaidFirst"))
        self._reclaim = random.choice(("Never", "LowerPriority", "Any", "Any"))
        harness.borrowing_limits = dict.fromkeys(_TEAMS, float("inf"))
        self._create(small_catalog())
        for team, member in self._members.items():
            if self._odds(0.2):
                member["lendingLimit"] = {"cpu": "4"}
            if self._odds(0.2):
                member["borrowingLimit"], harness.borrowing_limits[team] = {"cpu": "6"}, 6
            family = "m" if is_prepaid and team == "committed" else None
            cpu, pause = self._quotas.nominal[team], random.choice(("0s", "20s"))
            self._create(team_pool(team, cpu, family=family, consolidate_after=pause))
        self._create(self._cohort())

    def _cohort(self):
        for team, member in self._members.items() if self._quota_is_the_cohorts else ():
            member["quota"] = {"cpu": str(self._quotas.nominal[team])}
        return cohort_of(*self._members.values(), order=self._harness.order, reclaim=self._reclaim)

    def _add_pod(self):
        name, random = f"p{next(self._serials)}", self._random
        waiting = [each for each in self._cluster.table(Pod).values() if not each.pod.node]
        if len(waiting) >= _MOST_WAITING:
            self._remove(waiting[0])
        needs = {"cpu": random.choice((1, 2, 2, 3, 4, 4, 7))}
        if self._harness.has_priorities:
            needs["priority"] = random.choice((0, 0, 10, 100))
        if self._odds(self._share_of_others):
            needs["spec"] = {"schedulerName": OTHER_SCHEDULER}
        if self._odds(0.2):
            needs["app"] = "owner"
        # Each has a controller of its own, so a claim names the very pods that it is for.
        self._create(team_pod(name, self._team(), owner=f"ReplicaSet/{name}", **needs))

    def _team(self):
        return None if self._odds(0.15) else self._random.choices(_TEAMS, self._appetites)[0]

    def _end_pod(self):
        if stored := self._pick(Pod):
            self._remove(stored)

    def _empty_a_node(self):
        if node := self._pick(Node):
            for stored in list(self._cluster.table(Pod).values()):
                if stored.pod.node == node.record.name:
                    self._remove(stored)

    def _lose_a_machine(self):
        if stored := self._pick(self._random.choice((Node, NodeClaim))):
            self._run.trace("the cloud loses", stored.record)
            if isinstance(stored.record, Node):
                self._cluster.delete(stored)
            else:
                self._harness.cloud.terminate(stored.record.name)

    def _change_reservations(self):
        if len(self._cluster.table(Reservation)) >= self._random.choice((1, 2, 3)):
            self._remove(self._pick(Reservation))
            return
        team, name = self._team(), f"r{next(self._serials)}"
        needs = {"cpu": self._random.choice((2, 3, 4)), "node_selector": team and {"team": team}}
        self._create(reservation(name, owners={"app": "owner"}, **needs))

    def _edit(self):
        """As Karpenter's own updates do, this makes any write in flight to the object conflict."""
        if stored := self._pick(self._random.choice((NodePool, NodePool, NodeClaim, Node))):
            self._run.trace("user edits", stored.record)
            annotations = {"edited": str(next(self._serials))}
            self._cluster.patch(stored, {"metadata": {"annotations": annotations}})

    def _change_quota(self):
        team, cpu = self._random.choice(_TEAMS), self._random.choice((4, 6, 8, 12))
        cohort, facts = self._pick(Cohort), self._harness.snapshot().pools[team]
        limit = facts.limit
        self._run.trace("user sets the quota of", f"{team} to {cpu}")
        if self._quota_is_the_cohorts:
            self._quotas.set(team, cpu)
            self._cluster.patch(cohort, {"spec": self._cohort()["spec"]})
        # Writing the limit that is there, or that Moorage last wrote, cannot be told from nothing.
        elif cpu != limit and f'"written":{{"cpu":"{cpu}"}}' not in str(facts.annotations):
            self._quotas.set(team, cpu)
            self._quotas.overwritten += max(0, cpu - limit)
            pool = self._cluster.table(NodePool)["", team]
            patch = {"spec": {"limits": {"cpu": str(cpu)}}}
            self._cluster.patch(pool, patch)

    def _toggle_cohort(self):
        if self._quota_is_the_cohorts:
            return
        if stored := self._pick(Cohort):
            self._harness.lost_its_cohort = True
            self._remove(stored)
        else:
            self._create(self._cohort())

    def _remove(self, stored):
        self._run.trace("user deletes", stored.record)
        self._cluster.delete(stored, "scaled down")

    def _pick(self, of):
        table = list(self._cluster.table(of).values())
        return self._random.choice(table) if table else None

    def _odds(self, odds):
        return self._random.random() < odds

    def _create(self, document):
        document["metadata"].pop("uid", None)  # The cluster's own follow from the seed alone.
        self._run.trace("user creates", document)
        self._cluster.create(document)
