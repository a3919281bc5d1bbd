"""A scenario: owners, outsiders and reservations of every kind crowd a few small nodes."""

from itertools import count

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from moorage.api.moorage.reservation_set import ReservationSet
from tests.faults.checker import ViolationError
from tests.faults.reservations import liveness, safety
from tests.faults.reservations.harness import ReservationHarness
from tests.support.builders import (
    HOSTNAME,
    ZONE,
    claim,
    node,
    pod,
    reservation,
    reservation_set,
    storage_class,
    volume,
)

_NODES = {"n1": (4, "a"), "n2": (4, "b"), "n3": (6, "a"), "n4": (8, "b"), "n5": (3, "a")}
_MOST_WAITING = 4
_SOLO = {"labelSelector": {"matchLabels": {"solo": "yes"}}, "topologyKey": HOSTNAME}
_APART = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_SOLO]}}
_INSISTS = {"scheduling.koordinator.sh/reservation-affinity": "{}"}


class Reservations:
    left_out = ()  # The traits that no pod or reservation has.
    spare_slots = 1  # How many more pods than CPUs a node has room for.

    def __init__(self, run):
        self._run, self._random = run, run.random
        self._harness = harness = self._start_harness()
        self._cluster = harness.cluster
        self._serials = count(1)
        single_use = safety.SingleUse(harness.link)
        harness.safety += [safety.QuantityReserved(harness), single_use]
        harness.liveness.append(single_use.used_reservations_have_ended)
        # Each run leans its own way, since rare races need many of one kind of object.
        self._odds = {
            trait: self._random.choice((0, odds, odds, min(1, 3 * odds)))
            for trait, odds in {
                "once": 0.35, "expires": 0.2, "pinned": 0.1, "pre-allocates": 0.15,
                "port": 0.1, "solo": 0.1, "zone": 0.1, "memory": 0.3, "priority": 0.25,
                "claim": 0.1, "insists": 0.08,
            }.items()
        }  # fmt: skip
        self._odds["adopts"] = self._random.choice((0.3, 0.7, 1))
        self._policies = self._random.choice(([None], *[["Aligned", "Restricted"]] * 3))
        self._policies = self._policies + [None] * (self._random.random() < 0.2)
        self._most_reservations = self._random.choice((2, 3, 6))
        self._has_sets = self._random.random() < 0.5
        self._create(storage_class("disks"))
        for name in list(_NODES)[: self._random.randint(3, 5)]:
            self._add_node(name)

    def changes(self):
        """What users and other controllers do, and how often."""
        return {
            self._add_pod: 10,
            self._end_pod: 3,
            self._end_member: 4,
            self._add_reservation: 5,
            self._delete_reservation: 1,
            self._change_set: 2 * self._has_sets,
            self._edit: 4,
            self._change_node: 0.6,
        }

    def finish(self):
        """Nothing has leaked if, with everything deleted, each node takes a pod of its own size."""
        cluster = self._cluster
        for of in (ReservationSet, Pod, Reservation):
            for stored in list(cluster.table(of).values()):
                cluster.delete(stored)
        for stored_node in cluster.objects(Node):
            if not stored_node.cordoned:
                size = _NODES[stored_node.name][0]
                needs = {
                    "cpu": size,
                    "memory": f"{size}Gi",
                    "node_selector": {HOSTNAME: stored_node.name},
                }
                self._create(pod(f"fill-{stored_node.name}", host_port=80, solo="yes", **needs))
        self._run.settle()
        if stuck := [filler.name for filler in cluster.objects(Pod) if not filler.node]:
            raise ViolationError(f"nothing_leaks: {stuck} do not fit empty nodes")

    def _start_harness(self):
        harness = self._run.add_harness(ReservationHarness)
        harness.safety += safety.RULES
        harness.liveness += liveness.RULES
        return harness

    def _add_pod(self):
        name, random = f"p{next(self._serials)}", self._random
        pods = (stored for key, stored in self._cluster.table(Pod).items() if key[0] == "default")
        waiting = [stored for stored in pods if not stored.pod.node]
        if len(waiting) >= _MOST_WAITING:
            self._run.trace("user gives up on", waiting[0].record)
            self._cluster.delete(waiting[0])
        needs = self._needs(random.choice((1, 1, 1, 2, 2, 3)))
        app = random.choice(("web", "web", "web", "web", "db", "batch", "batch"))
        if self._has("priority"):
            needs["priority"] = random.choice((10, 100))
        if self._has("claim"):
            needs["claims"] = [name]
            self._create(claim(name, of_class="disks"))
            if random.random() < 0.4:
                free = {"phase": "Available"}
                self._create(volume(name, of_class="disks", zone="a") | {"status": free})
        if self._has("insists"):
            needs["annotations"] = _INSISTS
        self._create(pod(name, app=app, **needs))

    def _add_reservation(self):
        random = self._random
        # Names come round again, so that a reservation can be mistaken for its predecessor.
        name = f"r{random.randrange(self._most_reservations)}"
        if stored := self._cluster.table(Reservation).get(("", name)):
            if not stored.record.ended:
                return
            self._cluster.delete(stored)
        needs = self._needs(random.choice((1, 2, 2, 3, 4)))
        built = reservation(
            name,
            owners={"app": random.choice(("web", "web", "db"))},
            adopts=self._has("adopts"),
            once=self._has("once"),
            policy=random.choice(self._policies),
            ttl=f"{random.choice((5, 20, 60)) if self._has('expires') else 0}s",
            on=random.choice(list(_NODES)) if self._has("pinned") else None,
            **{key: value for key, value in needs.items() if key != "spec"},
        )
        built["spec"]["template"]["spec"] |= needs.get("spec", {})
        if self._has("pre-allocates"):
            policy = {"enableMultiple": random.random() < 0.5}
            built["spec"] |= {"preAllocation": True, "preAllocationPolicy": policy}
        self._create(built)

    def _change_set(self):
        """Create a set, or else scale it, resize its members or delete it."""
        random = self._random
        name, way = f"s{random.randrange(2)}", random.random()
        stored = self._cluster.table(ReservationSet).get(("", name))
        built = reservation_set(
            name,
            replicas=random.randint(0, 3),
            owners={"app": random.choice(("web", "web", "db"))},
            adopts=self._has("adopts"),
            once=self._has("once"),
            policy=random.choice(self._policies),
            cpu=random.choice((1, 1, 2)),
        )
        if stored is None:
            self._create(built)
        elif way < 0.1:
            self._run.trace("user deletes", stored.record)
            self._cluster.delete(stored)
        else:
            resized = {"spec": {"template": built["spec"]["template"]["spec"]["template"]}}
            spec = {"template": resized} if way < 0.4 else {"replicas": built["spec"]["replicas"]}
            self._run.trace(f"user edits {stored.record}", spec)
            self._cluster.patch(stored, {"spec": spec})

    def _needs(self, cpu):
        needs = {"cpu": cpu}
        if self._has("memory"):
            needs["memory"] = f"{self._random.randint(1, 3)}Gi"
        if self._has("port"):
            needs["host_port"] = 80
        if self._has("solo"):
            needs |= {"solo": "yes", "spec": {"affinity": _APART}}
        if self._has("zone"):
            needs["node_selector"] = {ZONE: self._random.choice("ab")}
        return needs

    def _end_pod(self):
        if stored := self._pick(Pod):
            self._end(stored)

    def _end_member(self):
        """This is what sets reservations adopting and moving."""
        pods = self._cluster.table(Pod).values()
        if marked := [stored for stored in pods if stored.pod.allocation]:
            self._end(self._random.choice(marked))

    def _end(self, stored):
        self._run.trace("user ends", stored.record)
        way = self._random.random()
        if way < 0.25 and stored.pod.node and not stored.pod.finished:
            self._cluster.patch(stored, {"status": {"phase": "Succeeded"}})
        elif way < 0.5:
            self._harness.terminate(stored)
        else:
            self._cluster.delete(stored)

    def _delete_reservation(self):
        if stored := self._pick(Reservation):
            self._run.trace("user deletes", stored.record)
            self._cluster.delete(stored)

    def _edit(self):
        """An edit from outside makes any write in flight to that object conflict."""
        if not (stored := self._pick(self._random.choice((Pod, Reservation)))):
            return
        record, stamp = stored.record, str(next(self._serials))
        patches = [{"metadata": {"annotations": {"edited": stamp}}}] * 3
        patches.append({"metadata": {"labels": {"edited": stamp}}})
        if isinstance(record, Reservation):
            shut = not record.spec.unschedulable and self._random.random() < 0.5
            patches.append({"spec": {"unschedulable": shut}})
        patch = self._random.choice(patches)
        self._run.trace(f"user edits {record}", patch)
        self._cluster.patch(stored, patch)

    def _change_node(self):
        name = self._random.choice(list(_NODES))
        stored = self._cluster.table(Node).get(("", name))
        self._run.trace("user changes", name)
        if stored is None:
            self._add_node(name)
        elif stored.record.cordoned or self._random.random() < 0.5:
            self._cluster.patch(stored, {"spec": {"unschedulable": not stored.record.cordoned}})
        else:
            self._cluster.delete(stored)

    def _add_node(self, name):
        size, zone = _NODES[name]
        slots = size + self.spare_slots
        self._create(node(name, cpu=size, memory=f"{size}Gi", pods=slots, zone=zone))

    def _pick(self, of):
        """Objects that the engine is writing to are favoured, since that is where races are."""
        table, targets = self._cluster.table(of), self._harness.link.recent_targets
        hot = [
            table[target.key]
            for target in targets
            if isinstance(target, of) and target.key in table
        ]
        among = hot if hot and self._random.random() < 0.4 else list(table.values())
        return self._random.choice(among) if among else None

    def _has(self, trait):
        return self._random.random() < self._odds[trait] and trait not in self.left_out

    def _create(self, document):
        document["metadata"].pop("uid", None)  # The cluster's own follow from the seed alone.
        self._run.trace("user creates", document)
        self._cluster.create(document)
