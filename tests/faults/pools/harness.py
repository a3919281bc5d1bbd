"""A cluster with pools, which also notes what the engine could have known at each decision."""

import json

from moorage.api.actions import Create, Delete, Evict, MarkUnschedulable
from moorage.api.core.pod import Pod
from moorage.api.events import Result
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.simulation.controllers.cloud import Cloud as InstantCloud
from tests.faults.checker import ViolationError
from tests.faults.facts import Snapshots
from tests.faults.harness import Harness
from tests.faults.pools.facts import PoolSnapshot
from tests.faults.pools.karpenter import Cloud, Karpenter, schedule_other_pods

# The API server gives a request up after this long.
_REQUEST_SECONDS = 60


class PoolHarness(Harness):
    def __init__(self, settings, random, trace):
        self.mode = settings.provisioner
        self.has_reservations = self.has_priorities = self.seats_are_safe = False
        self.lost_its_cohort = self.was_overdrawn = False
        self.strays = set()  # Claims made by a second copy of a request, after the first had gone.
        self.bought_for = {}  # By the name of a claim, the uids of what it was packed for.
        self._print = trace
        self._shown = set()  # The uids of the claims that the engine has been told of.
        self._decisions = {}  # For each Create: itself, its time, and what had been shown.
        self._landed = set()
        self._known = set()
        self._refusals = {}
        super().__init__(settings, random, self._note)
        self._snapshots = Snapshots(self.cluster, PoolSnapshot)
        members = self._stand_ins.members
        members[:] = [each for each in members if not isinstance(each, InstantCloud)]
        self.cloud = Cloud(self, random, trace)
        self._karpenter = Karpenter(self, self.cloud, random, trace)

    @property
    def is_calm(self):
        return not self.link.fault_rate

    def snapshot(self):
        self._snapshot = self._snapshots.take()
        return self._snapshot

    def run_controllers(self):
        self.cloud.step()
        super().run_controllers()
        schedule_other_pods(self)
        if self.mode == "karpenter":
            self._karpenter.step()
        snapshot = self.snapshot()
        claims = snapshot.live_claims
        raced = [each for each in claims if not (each.packed_for or each.uid in self._shown)]
        self.was_overdrawn |= any(
            snapshot.usage(each.pool) > snapshot.pools[each.pool].limit for each in raced
        )

    def counts_against_the_engine(self, claim):
        """Not one that it had yet to hear of, nor one that it had begun to drain."""
        node = self._snapshot.nodes.get(claim.name)
        draining = node.annotations.get("moorage.dev/draining", "") if node else ""
        is_own = claim.packed_for and claim.uid not in self.strays
        is_leaving = draining and not draining.startswith("Reclaimed")
        return (is_own or claim.uid in self._known) and not is_leaving

    def was_seen_too_late(self, claim):
        """One of Karpenter's that the engine heard of after deciding on the claim being made."""
        return not claim.packed_for and claim.uid in self._shown - self._known

    def on_their_way(self, beside):
        """Claims whose seats nobody can have taken from their pods."""
        claims = self._snapshot.live_claims if self.seats_are_safe else ()
        return [
            each
            for each in claims
            if each.name != beside and not each.initialized and each.uid not in self.strays
        ]

    def _note(self, what, item):
        self._print(what, item)
        if what == "sees" and isinstance(item, NodeClaim):
            self._shown.add(item.uid)
        elif what == "decides" and isinstance(item, Create):
            is_repeat = id(item) in self._decisions
            _, _, shown = self._decisions.get(id(item), (0, 0, set(self._shown)))
            self._decisions[id(item)] = item, self.cluster.now, shown
            if not is_repeat:
                self.bought_for[item.target.name] = self._uids_of(item)
        elif (
            what == "decides"
            and isinstance(item, MarkUnschedulable)
            and id(item) not in self._refusals
        ):
            self._refusals[id(item)] = item
            self._check_that_no_node_is_coming(item.target)

    def _uids_of(self, create):
        """A pod that has run, and was evicted, is not the same pod as its replacement."""
        keys = json.loads(create.document["metadata"]["annotations"]["moorage.dev/packed-for"])
        pods = {f"default/{p.shape.controller.name}": p.uid for p in self.cluster.objects(Pod)}
        return {pods.get(key, key) for key in keys}

    def _check_that_no_node_is_coming(self, pod):
        """Karpenter could launch for a pod that is marked."""
        self.snapshot()
        for claim in self.on_their_way(None):
            if pod.uid in self.bought_for.get(claim.name, ()):
                raise ViolationError(f"no_second_node_for_one_pod: {pod} is marked beside {claim}")

    def _serve(self, action):
        target = action.target
        stored = self.cluster.table(type(target)).get(target.key)
        is_current = stored and stored.record.uid == target.uid
        if isinstance(action, Create):
            return self._create(action)
        if isinstance(action, Evict) and is_current:
            self.cluster.delete(stored, "evicted")
        elif isinstance(action, Delete) and is_current and isinstance(target, NodeClaim):
            if stored.record.version != target.version:
                return Result.CONFLICT
            self.cloud.terminate(target.name)
        else:
            return super()._serve(action)
        self._print("server: DONE", action)
        return Result.DONE

    def _create(self, action):
        _, sent, self._known = self._decisions[id(action)]
        if self.cluster.now > sent + _REQUEST_SECONDS:
            return Result.UNKNOWN
        if id(action) in self._landed and not self.cluster.get(NodeClaim, action.target.key):
            self._print("server: makes again", action)
            self.strays.add(self.cluster.create(action.document).record.uid)
            return Result.DONE
        result = super()._serve(action)
        if result is Result.DONE:
            self._landed.add(id(action))
            snapshot, pool = self.snapshot(), action.target.pool
            rivals = (each for each in snapshot.live_claims if each.pool == pool)
            has_raced = any(not (each.packed_for or each.uid in self._known) for each in rivals)
            self.was_overdrawn |= has_raced and snapshot.usage(pool) > snapshot.pools[pool].limit
        return result
