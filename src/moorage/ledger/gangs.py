"""The index of gangs: each one's rules, its members, and which of those take room."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from moorage.api.core.pod import Pod, Shape
from moorage.api.gangs.groups import GangRules, PodGroup
from moorage.api.gangs.membership import GangKey, GroupKey, Membership
from moorage.api.reasons import GangReason, GangRule
from moorage.ledger.holds import PodInfo
from moorage.ledger.nodes import NodeTable

_NO_RULES = GangRules()


class _Terms:
    """What follows from a gang's group and its members' shapes, worked out when first needed."""

    def __init__(self, key: GangKey, group: PodGroup | None, shapes: Collection[Shape]) -> None:
        self._key, self._shapes = key, shapes
        self.memberships: list[Membership] = [shape.gang for shape in shapes if shape.gang]
        declared = group.rules.get(key.entry) if group else None
        if minimum := max((own.minimum for own in self.memberships), default=0):
            declared = declared or GangRules(minimum)
        self.is_declared = declared is not None
        self.rules = declared or _NO_RULES
        keys = {self.rules.topology_key, *(own.topology_key for own in self.memberships)}
        self._topology_keys = sorted(keys - {""})
        self.priority = min((shape.needs.priority for shape in shapes), default=0)
        self.topology_key = self._topology_keys[0] if self._topology_keys else ""

    @cached_property
    def problem(self) -> GangReason | None:
        key, rules, needs = self._key, self.rules, [shape.needs for shape in self._shapes]
        if not self.is_declared:
            return GangReason(GangRule.NO_GROUP, str(key), key.form)
        if problem := rules.problem or max((own.problem for own in self.memberships), default=""):
            return GangReason(GangRule.UNSUPPORTED, str(key), problem)
        priorities = {rules.priority, *(own.priority for own in needs)}
        for rule, values in (
            (GangRule.SCHEDULERS_DIFFER, sorted({own.scheduler for own in needs})),
            (GangRule.PRIORITIES_DIFFER, [] if rules.priority is None else list(priorities)),
            (GangRule.TOPOLOGIES_DIFFER, self._topology_keys),
        ):
            if len(values) > 1:
                return GangReason(rule, str(key), " and ".join(sorted(map(str, values))[:2]))
        return None


class Gang:
    """The pods of which a minimum must be bound together, or none."""

    def __init__(self, key: GangKey, group: PodGroup | None) -> None:
        self.key, self.group = key, group
        # As last observed, whoever schedules them. Gated, terminating and finished pods are not.
        self.members: dict[str, Pod] = {}
        # The members that take room in the ledger, also in a trial: bound, being bound, or waiting
        # for a node in flight. One that is nominated to a node while it preempts is not placed.
        self.placed: dict[str, PodInfo] = {}
        self.leaving: set[str] = set()  # These are being deleted, which the watch has yet to show.
        self.never_bound: set[str] = set()  # These were seen to be deleted without a node.
        self.shapes: Counter[Shape] = Counter()  # Of `members`.
        self.revision = 0  # It rises when the group changes, or a member comes, goes or changes.
        self._known_terms: _Terms | None = None
        self._bound_count = 0

    @property
    def _terms(self) -> _Terms:
        if self._known_terms is None:
            self._known_terms = _Terms(self.key, self.group, self.shapes)
        return self._known_terms

    @property
    def rules(self) -> GangRules:
        """Its rules, or those of a lone pod while nothing declares it."""
        return self._terms.rules

    @property
    def subject(self) -> PodGroup | Pod:
        """The object that stands for it in a message: its group, or else a member."""
        return self.group or next(iter(self.members.values()))

    @property
    def is_declared(self) -> bool:
        return self._terms.is_declared

    @property
    def priority(self) -> int:
        """The lowest of its members' priorities, by which it preempts."""
        return self._terms.priority

    @property
    def has_started(self) -> bool:
        """Whether enough members have been seen bound, and are staying."""
        if self._bound_count < self.rules.minimum:
            return False
        if not (self.leaving or self.rules.role_minimums):
            return True
        return not self.shortfall_of([pod for pod in self.bound() if pod.uid not in self.leaving])

    @property
    def topology_key(self) -> str:
        """The label of which all confined members' nodes must have one value, or ""."""
        return self._terms.topology_key

    @property
    def is_placed(self) -> bool:
        """Whether it has its minimum, so that further members may be placed one by one."""
        return not (self._terms.problem or self.shortfall())

    def launches_together(self, shape: Shape) -> bool:
        """Say whether a node for such a member may be launched only with the gang in view."""
        is_short = self.rules.minimum > 1 and not self.has_started
        return bool(is_short or self._terms.problem or self.confines(shape))

    def confines(self, shape: Shape) -> bool:
        """Say whether members of this shape must keep to the gang's topology domain."""
        return bool(self.rules.topology_key or (shape.gang and shape.gang.topology_key))

    def domain(self, nodes: NodeTable) -> str | None:
        """Return the value of the topology key that its placed members fix, if they fix one."""
        row = self.anchor(nodes)
        return None if row is None else nodes[row].labels[self.topology_key]

    def anchor(self, nodes: NodeTable) -> int | None:
        """Return the row of a node whose member fixes the domain, if any does."""
        if key := self.topology_key:
            # A member that is leaving still counts, since its eviction may yet fail.
            for member in self.placed.values():
                node = nodes.nodes[member.row]
                if node and key in node.labels and self.confines(member.shape):
                    return member.row
        return None

    def staying(self) -> Iterator[PodInfo]:
        """Yield the placed members that are not being deleted."""
        return (member for uid, member in self.placed.items() if uid not in self.leaving)

    def pending(self) -> list[Pod]:
        """Return the members that have no place yet."""
        return [pod for uid, pod in self.members.items() if uid not in self.placed]

    def bound(self) -> list[Pod]:
        """Return the members that have been seen bound."""
        return [pod for pod in self.members.values() if pod.node]

    def shortfall(self, also_placed: Collection[Pod] = ()) -> int:
        """Return how many more members need a place, if these pending ones got theirs."""
        if not (self.leaving or self.rules.role_minimums):
            return max(0, self.rules.minimum - len(self.placed) - len(also_placed))
        return self.shortfall_of([*(member.pod for member in self.staying()), *also_placed])

    def shortfall_of(self, pods: Collection[Pod]) -> int:
        """Return how many members these pods alone lack of the minimum, and of each role's."""
        return max(self.rules.minimum - len(pods), self.roles_lacking(pods).total())

    def roles_lacking(self, pods: Collection[Pod]) -> Counter[str]:
        if not self.rules.role_minimums:
            return Counter()
        roles = Counter(pod.shape.gang.role for pod in pods if pod.shape.gang)
        return Counter(self.rules.role_minimums) - roles

    def split_by_need(
        self, pods: Iterable[Pod], placed: Collection[Pod]
    ) -> tuple[list[Pod], list[Pod]]:
        """Return the first of the pods that the minimums by role still call for, and the others."""
        lacking, needed, others = self.roles_lacking(placed), list[Pod](), list[Pod]()
        for pod in pods:
            role = pod.shape.gang.role if pod.shape.gang else ""
            (needed if lacking[role] > 0 else others).append(pod)
            lacking[role] -= 1
        return needed, others

    def obstacle(self) -> GangReason | None:
        """Return why no amount of room would let it be placed, or None if room is all it needs."""
        if problem := self._terms.problem:
            return problem
        members = [pod for uid, pod in self.members.items() if uid not in self.leaving]
        if lacking := self.shortfall_of(members):
            count = len(members)
            return GangReason(GangRule.TOO_FEW, str(self.key), found=count, needed=count + lacking)
        return None

    def unheeded(self) -> list[str]:
        """Return the fields and annotations that ask for something, and have no effect."""
        rules, found = self.rules, list(self.rules.unheeded)
        found += (field for own in self._terms.memberships for field in own.unheeded)
        classes = {shape.needs.spec.priority_class_name for shape in self.shapes}
        if rules.priority is None and rules.priority_class and classes - {rules.priority_class}:
            found.append("spec.priorityClassName, where the pods have another")
        asked: Counter[str] = Counter()
        for pod in self.members.values() if rules.min_resources else ():
            asked.update(pod.shape.needs.requests)
        # Controllers also list counts of pods and sums of limits there, which no pod requests.
        exceeds = any(0 < asked[name] < least for name, least in rules.min_resources.items())
        if exceeds and len(self.members) >= rules.minimum:
            found.append("spec.minResources, beyond what the pods request")
        return list(dict.fromkeys(found))

    def set_group(self, group: PodGroup | None) -> None:
        if (self.group and self.group.rules) != (group and group.rules):
            self._changed()
        self.group = group

    def set_member(self, uid: str, pod: Pod | None) -> None:
        before = self.members.get(uid)
        self._bound_count += bool(pod and pod.node) - bool(before and before.node)
        if pod:
            self.members[uid] = pod
        else:
            self.members.pop(uid, None)
            self.leaving.discard(uid)
        if before and pod and before.shape is pod.shape:
            return
        self._changed()
        if pod:
            self.shapes[pod.shape] += 1
        if before:
            self.shapes[before.shape] -= 1
            if not self.shapes[before.shape]:
                del self.shapes[before.shape]

    def _changed(self) -> None:
        self.revision += 1
        self._known_terms = None


class Gangs:
    """Finds a pod's gang. A gang is kept while it has members, whether or not it has a group."""

    def __init__(self) -> None:
        self.by_key: dict[GangKey, Gang] = {}
        self.gang_of: dict[str, Gang] = {}  # By the uid of each member.
        self.changed: dict[Gang, None] = {}  # The scheduler takes these, and looks at each.
        self.revision = 0  # It rises when a group's rules change.
        self._groups: dict[GroupKey, PodGroup] = {}
        self._by_group: dict[GroupKey, dict[Gang, None]] = {}

    def __iter__(self) -> Iterator[Gang]:
        return iter(self.by_key.values())

    def __len__(self) -> int:
        return len(self.by_key)

    def of(self, shape: Shape) -> Gang | None:
        """Return the gang that pods of this shape belong to, if any."""
        return self.by_key.get(shape.gang.key) if shape.gang else None

    def group_of(self, key: GangKey) -> PodGroup | None:
        return self._groups.get(key.group)

    def going_with(self, member: PodInfo) -> Gang | None:
        """Return the gang of a pod in the ledger, if that may only be disrupted as a whole."""
        gang = self.of(member.shape)
        is_whole = gang and gang.rules.is_disrupted_whole and member.pod.uid in gang.placed
        return gang if is_whole else None

    def set_group(self, group: PodGroup, exists: bool) -> bool:
        """Take note of a group, and say whether that changes the nodes which its pods may use."""
        key = group.kind.full_name, group.namespace, group.name
        before = self._groups.pop(key, None)
        if exists:
            self._groups[key] = group
        self.revision += not (before and exists and before.rules == group.rules)
        changes_topology = False
        for gang in self._by_group.get(key, ()):
            topology_key = gang.rules.topology_key
            gang.set_group(group if exists else None)
            changes_topology |= topology_key != gang.rules.topology_key
            self.changed[gang] = None
        return changes_topology

    def observe(self, pod: Pod, exists: bool) -> None:
        """Take note of a pod. Its labels may have moved it from one gang to another."""
        shape, uid = pod.shape, pod.uid
        is_member = exists and shape.presence == "present" and not shape.needs.spec.scheduling_gates
        gang = self._find_or_add(shape.gang.key) if is_member and shape.gang else None
        if (before := self.gang_of.get(uid)) and before is not gang:
            del self.gang_of[uid]
            before.set_member(uid, None)
            self.changed[before] = None
            self._drop_if_empty(before)
        if gang:
            self.gang_of[uid] = gang
            gang.set_member(uid, pod)
            self.changed[gang] = None

    def note_leaving(self, uid: str) -> None:
        """Stop counting a pod that has gone, though it is to stay in the ledger for now."""
        if gang := self.gang_of.get(uid):
            gang.leaving.add(uid)
            self.changed[gang] = None

    def note_final_state(self, pod: Pod) -> None:
        """Take note of how a pod was when it was deleted."""
        if not pod.node and (gang := self.of(pod.shape)):
            gang.never_bound.add(pod.uid)
            self.changed[gang] = None

    def count(self, pod_info: PodInfo, sign: int) -> Gang | None:
        """Note that a pod takes room if `sign` is 1, or no longer does if it is -1."""
        gang = self.of(pod_info.shape)
        if gang is None or pod_info.shape.presence != "present":
            return None
        if sign > 0:
            gang.placed[pod_info.pod.uid] = pod_info
        else:
            gang.placed.pop(pod_info.pod.uid, None)
        return gang

    def _find_or_add(self, key: GangKey) -> Gang:
        gang = self.by_key.get(key)
        if gang is None:
            gang = self.by_key[key] = Gang(key, self.group_of(key))
            self._by_group.setdefault(key.group, {})[gang] = None
        return gang

    def _drop_if_empty(self, gang: Gang) -> None:
        if not gang.members:
            group_key = gang.key.group
            del self.by_key[gang.key], self._by_group[group_key][gang]
            if not self._by_group[group_key]:
                del self._by_group[group_key]
