"""What the engine had been shown when it decided each write, and what users have set.

The rules use this to tell a wrong decision from one that no engine could have made better.
"""

import math
from collections import defaultdict
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

from moorage.api.actions import Create, Patch
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.karpenter.nodepool import NodeClaim
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.objects import Deleted
from tests.faults.pools.facts import DRAINING, PoolSnapshot, workload_of
from tests.faults.watches import subject

# A write may be sent again on what was known when it was decided, but not for longer than this.
# That covers the five minutes that a claim has to launch, and the minute that a request may take.
STALE_DECISION_SECONDS = 7 * 60


class VersionLog(list):
    """A cluster's event log that also keeps each version of each object, to be read later."""

    def __init__(self, cluster):
        super().__init__(cluster.events)
        self._cluster = cluster
        self.versions = {}

    def append(self, event):
        super().append(event)
        if not isinstance(event, Deleted):
            self.versions[id(event)] = copy(self._cluster.table(type(event))[event.key])


class View:
    """The objects that the engine's watches had shown at one moment."""

    def __init__(self, tables, now, earlier):
        self._tables, self.now, self._earlier = tables, now, earlier

    def table(self, of):
        return self._tables.get(of, {})

    @cached_property
    def snapshot(self):
        return PoolSnapshot(self, self._earlier)


@dataclass(eq=False)
class Decision:
    """One write of the engine's. A tick is a count of the writes that it has sent so far."""

    action: object
    view: View
    tick: int
    last_sent_tick: int = 0
    last_sent_at: float = 0
    copies: int = 0

    @property
    def shown(self):
        return self.view.snapshot


@dataclass(eq=False)
class Edit:
    """A user's change to a quota, or the deletion or creation of a cohort."""

    group: tuple
    event: object
    cut: dict = field(default_factory=dict)  # How much less of each resource the quota has.
    raised: dict = field(default_factory=dict)  # How much the user added to the pool's limits.
    changes_membership: bool = False
    shown_tick: float = math.inf
    is_absorbed: bool = False  # The group has since been at rest within its limits.


@dataclass(eq=False)
class ClaimHistory:
    """What is known of one claim, beyond what it says of itself."""

    facts: object  # As it was made.
    tick: int
    decision: Decision | None  # None if Karpenter made it.
    original: "ClaimHistory | None" = None  # For a duplicate, the claim that had the name before.
    shown_tick: float = math.inf
    has_raced: bool = False  # Quota was moving while the engine had yet to see it.

    @cached_property
    def pods(self):
        """The pods and reservations that it was made for, by uid. Their replacements are not."""
        shown = self.decision.shown
        return {
            pod.uid: pod
            for pod in (*shown.pods.values(), *shown.reservations.values())
            if workload_of(pod) in self.facts.packed_for and "deletionTimestamp" not in pod.metadata
        }

    @property
    def is_foreseen(self):
        """Whether the engine can count on it without having seen it."""
        return bool(self.decision and not self.original)


class History:
    """`groups` are the sets of pools that share quota whenever their cohort exists."""

    def __init__(self, cluster, take_snapshot):
        self._cluster, self._take_snapshot = cluster, take_snapshot
        self._log = cluster.events = VersionLog(cluster)
        self.groups = []
        self.nominal = {}  # Each pool's quota as users have set it, never read from an object.
        self.edits = []
        self.claims = {}  # By uid.
        self.drained = set()  # The uids of the nodes that the engine has asked to drain.
        self.replaced = {}  # By the name of a replacement, the uids of the nodes drained for it.
        self._tick = 0
        self._decisions = {}
        self._shown = defaultdict(dict)
        self._view = None
        self._waited = {}  # By uid, each pod or reservation and the last tick at which it waited.

    def group_of(self, pool):
        return next(group for group in self.groups if pool in group)

    def sharing(self, group, resource):
        """Return the pools with a quota of the resource. The others neither lend nor borrow it."""
        return [pool for pool in group if resource in self.nominal[pool]]

    def total(self, pools, resource):
        return sum(self.nominal[pool][resource] for pool in pools)

    def decision_of(self, action):
        return self._decisions[id(action)]

    def unseen_edits(self, decision, group):
        edits = (edit for edit in self.edits if edit.group == group)
        return [edit for edit in edits if self._was_unseen(edit, decision)]

    def unseen_claims(self, decision, group):
        """Return Karpenter's claims and duplicates that a decision could not take into account."""
        return [
            claim
            for claim in self.claims.values()
            if not claim.is_foreseen and claim.facts.pool in group
            if self._was_unseen(claim, decision)
        ]

    def requested_before(self, decision):
        """Return the documents of the claims that were asked for, and not yet seen, by then."""
        seen = {
            claim.decision for claim in self.claims.values() if claim.shown_tick < decision.tick
        }
        return [
            earlier.action.document
            for earlier in self._decisions.values()
            if isinstance(earlier.action, Create) and earlier.tick < decision.tick
            if earlier not in seen and decision.view.now < earlier.view.now + STALE_DECISION_SECONDS
        ]

    def waited_since(self, tick):
        """Return the pods and reservations that the engine has seen waiting since that tick."""
        waited = {uid: stored for uid, (stored, last) in self._waited.items() if last >= tick}
        tables = {
            of: {uid: stored for uid, stored in waited.items() if isinstance(stored.record, of)}
            for of in (Pod, Reservation)
        }
        snapshot = View(tables, self._cluster.now, self._take_snapshot()).snapshot
        return [*snapshot.pods.values(), *snapshot.reservations.values()]

    def add_edit(self, pool, **effects):
        """Record the user's edit that the cluster has just stored."""
        self.edits.append(Edit(self.group_of(pool), self._log[-1], **effects))

    def add_claim(self, name, decision=None):
        """Record the claim that the cluster has just stored."""
        facts = self._take_snapshot().claims[name]
        claim = ClaimHistory(facts, self._tick, decision)
        for earlier in self.claims.values() if decision else ():
            if earlier.facts.name == name and earlier.shown_tick >= decision.tick:
                claim.original = earlier
        self.claims[facts.uid] = claim

    def note_sent(self, action):
        self._tick += 1
        now = self._cluster.now
        if (decision := self._decisions.get(id(action))) is None:
            if self._view is None or self._view.now != now:
                tables = {of: dict(table) for of, table in self._shown.items()}
                self._view = View(tables, now, self._take_snapshot())
            decision = self._decisions[id(action)] = Decision(action, self._view, self._tick)
        decision.last_sent_tick, decision.last_sent_at = self._tick, now
        decision.copies += 1
        if isinstance(action, Patch) and isinstance(action.target, Node):
            annotations = action.patch.get("metadata", {}).get("annotations", {})
            if record := annotations.get(DRAINING):
                self.drained.add(action.target.uid)
                for name in record.split()[2:]:
                    self.replaced.setdefault(name, set()).add(action.target.uid)
        return decision

    def note_shown(self, event):
        record, self._view = subject(event), None
        if isinstance(event, Deleted):
            self._shown[type(record)].pop(record.uid, None)
        else:
            self._shown[type(record)][record.uid] = self._log.versions[id(record)]
        if isinstance(record, NodeClaim):
            self._mark_shown(self.claims[record.uid])
        elif isinstance(record, Pod | Reservation):
            self._note_waiting(event, record)
        for edit in self.edits:
            if edit.event is event:
                self._mark_shown(edit)

    def note_listed(self, kind_name):
        for edit in self.edits:
            if type(subject(edit.event)).__name__ == kind_name:
                self._mark_shown(edit)

    def note_restart(self):
        """A new engine knows nothing but what it lists, which shows the effect of every edit."""
        self._shown, self._view = defaultdict(dict), None
        for edit in self.edits:
            self._mark_shown(edit)
        for uid, (stored, last) in self._waited.items():
            self._waited[uid] = stored, min(last, self._tick)

    def _note_waiting(self, event, record):
        if not (isinstance(event, Deleted) or record.node):
            self._waited[record.uid] = self._log.versions[id(record)], math.inf
        elif record.uid in self._waited:
            stored, last = self._waited[record.uid]
            self._waited[record.uid] = stored, min(last, self._tick)

    def _mark_shown(self, item):
        item.shown_tick = min(item.shown_tick, self._tick)

    def _was_unseen(self, item, decision):
        is_fresh = self._cluster.now < decision.view.now + STALE_DECISION_SECONDS
        return item.shown_tick >= (decision.tick if is_fresh else decision.last_sent_tick)
