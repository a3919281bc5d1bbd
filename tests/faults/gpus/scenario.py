"""A scenario: gangs and lone pods compete for the CPUs and GPUs of a few nodes in two racks."""

from itertools import count

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.koordinator.reservation import Reservation
from moorage.api.resource.claims import ResourceClaim
from tests.faults.checker import ViolationError
from tests.faults.gpus import liveness, safety
from tests.faults.gpus.facts import gang_of
from tests.faults.gpus.harness import GpuHarness
from tests.faults.reservations import liveness as reservations_liveness
from tests.faults.reservations.safety import no_node_is_overcommitted
from tests.support.builders import node, pod, reservation
from tests.support.devices import (
    claim_template,
    device,
    device_class,
    request,
    resource_claim,
    resource_slice,
    using,
)
from tests.support.gang_members import RACK, group, member
from tests.support.plain_devices import model_is

_MOST_NODES, _MOST_GANGS, _MOST_LONE_PODS = 5, 4, 5
_TEMPLATES = {
    "one": request(model_is("gpu")),
    "two": request(model_is("gpu"), count=2),
    "half": request(model_is("half")),
    "share": request(model_is("sliced"), capacity={"requests": {"memory": "3"}}),
}
# The first of these is served on one node, and the second by a device that all nodes reach.
_SHARED_CLAIMS = {"local": request(model_is("gpu")), "fabric": request(model_is("fabric"))}


class Gpus:
    def __init__(self, run):
        self._run, self._random = run, run.random
        timeout = self._random.choice((5, 5, 120))
        self._harness = harness = run.add_harness(GpuHarness, gang_timeout_seconds=timeout)
        self._cluster, self._serials = harness.cluster, count(1)
        history = liveness.GangHistory(harness)
        harness.on_decision += safety.ON_DECISION
        harness.safety += [*safety.RULES, no_node_is_overcommitted]
        harness.safety.append(safety.OnlyHalfBoundGangsAreReleased(harness))
        harness.liveness += [*liveness.RULES, reservations_liveness.every_status_is_true]
        harness.liveness += [
            history.no_gang_stays_partly_bound,
            history.whole_gangs_are_evicted_whole,
        ]
        self._gangs = {}  # The arguments from which each gang's members are built.
        self._late = []  # Groups and slices that are yet to be created.
        # Each run leans its own way, since rare races need many of one kind of object.
        self._claim_odds = self._random.choice((0, 0.5, 0.9))
        self._priorities = self._random.choice((1, 3, 3))
        run.length = 1.25
        self._create(device_class())
        self._create(*(claim_template(name, asked) for name, asked in _TEMPLATES.items()))
        self._create(*(resource_claim(name, asked) for name, asked in _SHARED_CLAIMS.items()))
        self._create(resource_slice(None, [_device("link", "fabric")], pool="fabric"))
        for _ in range(self._random.randint(3, 4)):
            self._add_node()

    def changes(self):
        return {
            self._add_gang: 4, self._add_member: 1.5, self._delete_gang: 1.5,
            self._add_lone_pod: 3, self._end_pod: 3, self._edit: 3, self._create_late: 2,
            self._add_urgent_pod: 1.5, self._add_node: 0.7, self._change_node: 1.5,
        }  # fmt: skip

    def finish(self):
        """With all work deleted, one gang gets every CPU that there is."""
        cluster = self._cluster
        for of in (Pod, Reservation):
            for stored in list(cluster.table(of).values()):
                cluster.delete(stored)
        self._run.settle()
        nodes = [
            one
            for one in self._harness.snapshot().nodes.values()
            if not one.spec.get("unschedulable")
        ]
        if size := sum(one.size["cpu"] // 4 for one in nodes):
            self._create(group("last", size), *(member(f"last-{index}") for index in range(size)))
        self._run.settle()
        if len(self._harness.snapshot().running) != size:
            raise ViolationError("nothing_leaks: the empty nodes do not take a gang of their size")

    def _add_gang(self):
        if len(self._gangs) >= _MOST_GANGS:
            return
        random, name = self._random, f"g{next(self._serials)}"
        size, form = (
            random.randint(2, 4),
            random.choice(("v1beta1", "v1beta1", "volcano", "x-k8s.io")),
        )
        self._gangs[name] = needs = self._needs() | {"form": form}
        rules = {}
        if form == "v1beta1":
            rules["priority"] = needs["priority"]
            rules["within"] = random.choice((None, RACK))
            rules["disruptionMode"] = random.choice(({"all": {}}, {"all": {}}, {"single": {}}))
        if random.random() < 0.25:
            once = random.random() < 0.5
            cpu = needs["cpu"] * (1 if once else random.randint(1, 2))
            self._create(
                reservation(name, owners={"job": name}, cpu=cpu, once=once, policy="Aligned")
            )
        self._create_soon(group(name, random.choice((size, size, size - 1)), form, **rules))
        for _ in range(size):
            self._add_member(name)

    def _add_member(self, gang=None):
        if self._gangs:
            gang = gang or self._random.choice(list(self._gangs))
            self._create(member(f"{gang}-{next(self._serials)}", **self._gangs[gang]))

    def _delete_gang(self):
        if self._gangs:
            del self._gangs[gang := self._random.choice(list(self._gangs))]
            self._run.trace("user deletes gang", gang)
            for stored in list(self._cluster.table(Pod).values()):
                if gang_of(stored.record.name) == gang:
                    self._harness.terminate(stored)
            if held := self._cluster.table(Reservation).get(("", gang)):
                self._cluster.delete(held)

    def _add_lone_pod(self):
        if sum(not gang_of(name) for _, name in self._cluster.table(Pod)) < _MOST_LONE_PODS:
            self._create(pod(f"lone{next(self._serials)}", **self._needs()))

    def _add_urgent_pod(self):
        """It takes a whole node, and the place of the last such pod."""
        for (_, name), stored in list(self._cluster.table(Pod).items()):
            if name.startswith("urgent"):
                self._harness.terminate(stored)
        if stored := self._pick(Node):
            size = self._harness.snapshot().nodes[stored.record.name].size["cpu"]
            self._create(pod(f"urgent{next(self._serials)}", cpu=size, priority=3))

    def _needs(self):
        random, claims = self._random, None
        if random.random() < self._claim_odds:
            shared = random.choice(([], [], [], ["local"], ["fabric"]))
            template = None if shared == ["local"] else random.choice(["one", *_TEMPLATES])
            claims = using(*shared, template=template)
        priority = random.randrange(self._priorities)
        return {"cpu": random.choice((1, 2, 2, 4)), "priority": priority, "spec": claims}

    def _end_pod(self):
        if stored := self._pick(Pod):
            self._run.trace("user ends", stored.record)
            if stored.pod.node and self._random.random() < 0.2:
                self._cluster.patch(stored, {"status": {"phase": "Failed"}})
            else:
                self._harness.terminate(stored)

    def _edit(self):
        """An edit from outside makes any write in flight to that object conflict."""
        if stored := self._pick(self._random.choice((Pod, Pod, ResourceClaim))):
            self._run.trace("user edits", stored.record)
            stamp = {"edited": str(next(self._serials))}
            self._cluster.patch(stored, {"metadata": {"annotations": stamp}})

    def _add_node(self):
        if len(self._cluster.table(Node)) < _MOST_NODES:
            random, name = self._random, f"n{next(self._serials)}"
            self._create(node(name, cpu=random.choice((4, 8)), labels={RACK: random.choice("ab")}))
            self._create_soon(random.choice((_whole_gpus, _partitioned_gpu, _sliced_gpu))(name))

    def _change_node(self):
        if stored := self._pick(Node):
            self._run.trace("user changes", stored.record)
            if stored.record.cordoned or self._random.random() < 0.75:
                self._cluster.patch(stored, {"spec": {"unschedulable": not stored.record.cordoned}})
            else:
                self._cluster.delete(stored)

    def _pick(self, of):
        """Objects that the engine is writing to are favoured, since that is where races are."""
        table, targets = self._cluster.table(of), self._harness.link.recent_targets
        hot = [table[one.key] for one in targets if isinstance(one, of) and one.key in table]
        among = hot if hot and self._random.random() < 0.5 else list(table.values())
        return self._random.choice(among) if among else None

    def _create_soon(self, document):
        if self._random.random() < 0.15:
            self._late.append(document)
        else:
            self._create(document)

    def _create_late(self):
        if self._late:
            self._create(self._late.pop(0))

    def _create(self, *documents):
        for document in documents:
            document["metadata"].pop("uid", None)  # The cluster's own follow from the seed alone.
            self._run.trace("user creates", document)
            self._cluster.create(document)


def _device(name, model, **rest):
    return device(name, model=model, capacity={"memory": 8}, **rest)


def _whole_gpus(name):
    return resource_slice(name, [_device(f"{name}-gpu-{index}", "gpu") for index in range(3)])


def _partitioned_gpu(name):
    """One GPU, which is given out whole or as two halves, and a second that is only whole."""
    chip = f"{name}-chip"
    halves = (_device(f"{name}-half-{at}", "half", counters={chip: {"cores": 2}}) for at in "ab")
    whole = _device(f"{name}-gpu-0", "gpu", counters={chip: {"cores": 4}})
    devices = [whole, *halves, _device(f"{name}-gpu-1", "gpu")]
    return resource_slice(name, devices, counters={chip: {"cores": 4}})


def _sliced_gpu(name):
    sliced = _device(f"{name}-sliced", "sliced", fields={"allowMultipleAllocations": True})
    return resource_slice(name, [sliced, _device(f"{name}-gpu-0", "gpu")])
