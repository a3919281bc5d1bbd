"""Gangs on a real API server, in the forms that are custom resources or annotations.

Kubernetes' own PodGroup is newer than this server, which drops a pod's `schedulingGroup`. That form
is tested in simulation.
"""

import asyncio
import json
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial

import pytest
from msgspec.structs import replace

import moorage
from moorage.api.gangs.groups import SchedulerPluginsPodGroup, parse_custom_group
from moorage.kube.client.kubeconfig import load_connection
from moorage.kube.client.rest import Client
from moorage.kube.informer import Informer
from moorage.kube.tasks import first_of
from moorage.sandbox.errors import RequestError
from tests.support.builders import manifest, node, pod, priority_class
from tests.support.gang_crds import VERSIONS, install_pod_groups
from tests.support.gang_members import KOORDINATOR, group, member, members
from tests.support.live import MOORAGE, LiveCluster, eventually

pytestmark = pytest.mark.live

OURS = {"schedulerName": "moorage"}
ALONE = "--no-leader-elect"  # After kill -9, the next one need not wait for the Lease to run out.
FORM = "x-k8s.io"
ADMISSION = "admissionregistration.k8s.io/v1"


@pytest.fixture(scope="module")
def shared_cluster():
    with LiveCluster() as shared:
        install_pod_groups(shared)
        yield shared


@pytest.fixture(autouse=True)
def _no_groups_are_left(shared_cluster):
    yield
    shared_cluster.kubectl("delete", "--all", ",".join(f"podgroups.{api}" for api in VERSIONS))


def add_nodes(cluster, *names, **size):
    cluster.create(*(node(name, **size) for name in names))


def gang(name, size, form=FORM, **rest):
    return group(name, size, form), *members(name, size, form, spec=OURS, **rest)


def bound(cluster):
    """Return the node of each pod that has one, and is not being deleted."""
    return {
        found["metadata"]["name"]: found["spec"]["nodeName"]
        for found in cluster.get("pods")
        if found["spec"].get("nodeName") and not found["metadata"].get("deletionTimestamp")
    }


def messages(cluster):
    conditions = (found["status"].get("conditions") for found in cluster.get("pods"))
    return [own[0].get("message", "") for own in conditions if own]


def kill(scheduler):
    scheduler.kill()
    scheduler.wait()


@contextmanager
def refusing_to_bind(cluster, name):
    """Have the API server deny one pod's bindings, which stops a gang between two of them."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": f"object.metadata.name != '{name}'", "message": "barred"}],
    }
    binding = {"policyName": "bar", "validationActions": ["Deny"]}
    cluster.create(
        manifest(ADMISSION, "ValidatingAdmissionPolicy", "bar", spec=policy),
        manifest(ADMISSION, "ValidatingAdmissionPolicyBinding", "bar", spec=binding),
    )

    def is_barred():
        body = manifest("v1", "Binding", name, target={"name": "nowhere"})
        try:
            cluster.request(
                "POST", f"/api/v1/namespaces/default/pods/{name}/binding?dryRun=All", body
            )
        except RequestError as error:
            return "barred" in str(error)

    try:
        eventually(is_barred)
        yield
    finally:
        cluster.kubectl(
            "delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", "bar"
        )
        eventually(lambda: not is_barred())


def test_each_form_binds_whole_once_there_is_room(cluster):
    marks = {f"{KOORDINATOR}/name": "d", f"{KOORDINATOR}/min-available": "2"}
    add_nodes(cluster, "n0")
    cluster.create(*gang("a", 2), *gang("b", 2, "sigs.k8s.io"), *gang("c", 2, "volcano"))
    cluster.create(*(pod(f"d-{index}", cpu=4, annotations=marks, spec=OURS) for index in range(2)))
    scheduler = cluster.start_scheduler()
    eventually(lambda: sum("has room for 1" in text for text in messages(cluster)) == 8)
    assert bound(cluster) == {}

    add_nodes(cluster, "n1", "n2")
    eventually(lambda: len(bound(cluster)) == 2)
    add_nodes(cluster, "big", cpu=20)
    eventually(lambda: len(bound(cluster)) == 8)
    assert "forbidden" not in scheduler.log().lower()


def test_a_gang_that_a_crash_left_half_bound_is_finished_first(cluster):
    add_nodes(cluster, "n0", "n1", "n2")
    cluster.create(priority_class("high", 10, preempts=False), *gang("train", 3))
    with refusing_to_bind(cluster, "train-1"):
        scheduler = cluster.start_scheduler(ALONE)
        eventually(lambda: len(bound(cluster)) == 2)
        kill(scheduler)
    cluster.create(pod("urgent", cpu=4, priority_class="high", spec=OURS))

    cluster.start_scheduler(ALONE)
    eventually(lambda: len(bound(cluster)) == 3)
    assert sorted(bound(cluster)) == ["train-0", "train-1", "train-2"]


def test_a_half_bound_gang_is_released_and_one_that_shrank_is_not(cluster):
    add_nodes(cluster, *(f"n{index}" for index in range(6)))
    cluster.create(*gang("shrunk", 3), *gang("train", 3))
    with refusing_to_bind(cluster, "train-1"):
        scheduler = cluster.start_scheduler(ALONE)
        eventually(lambda: len(bound(cluster)) == 5)
        kill(scheduler)
    cluster.kubectl("delete", "pod", "shrunk-0", "--force")
    free = {f"n{index}" for index in range(6)} - set(bound(cluster).values())
    cluster.kubectl("delete", "nodes", *free)
    cluster.create(member("shrunk-3", FORM, spec=OURS))

    cluster.start_scheduler(ALONE, "--gang-binding-timeout=2")
    eventually(lambda: len(bound(cluster)) == 2)
    released = ("events.events.k8s.io", "--field-selector=reason=GangReleased")
    eventually(lambda: len(cluster.get(*released)) == 2)
    assert {event["regarding"]["name"] for event in cluster.get(*released)} == {
        "train-0",
        "train-2",
    }
    time.sleep(3)
    assert sorted(bound(cluster)) == ["shrunk-1", "shrunk-2"]


def test_a_member_that_is_refused_for_good_costs_its_gang_its_room_only_once(cluster):
    add_nodes(cluster, "n0", "n1", "n2")
    cluster.create(*gang("train", 3))
    with refusing_to_bind(cluster, "train-1"):
        cluster.start_scheduler("--gang-binding-timeout=2")
        eventually(lambda: len(bound(cluster)) == 2)
        eventually(lambda: bound(cluster) == {})
        cluster.kubectl("delete", "pods", "train-0", "train-2", "--force")
        cluster.create(*(member(f"train-{index}", FORM, spec=OURS) for index in (3, 4)))
        time.sleep(5)
        assert bound(cluster) == {}
    eventually(lambda: len(bound(cluster)) == 3)


def test_no_gang_stays_partly_bound_across_crashes_in_a_burst(cluster):
    size, fitting = 40, 10
    add_nodes(cluster, *(f"n{index}" for index in range(9)), cpu=47)
    cluster.create(*(one for at in range(fitting + 2) for one in gang(f"g{at}", size, cpu=1)))

    def sizes():
        return Counter(name.partition("-")[0] for name in bound(cluster))

    was_partial = False
    for _ in range(3):
        if sizes().total() == size * fitting:
            break
        scheduler = cluster.start_scheduler(ALONE, "--log-level=debug")
        deadline = time.monotonic() + 20
        while '"bind"' not in scheduler.log() and time.monotonic() < deadline:
            time.sleep(0.005)
        kill(scheduler)
        was_partial |= set(sizes().values()) != {size}
    assert was_partial, "no crash fell between two bindings"

    cluster.start_scheduler(ALONE)
    eventually(lambda: list(sizes().values()) == [size] * fitting)


def test_a_dry_run_reads_the_groups_before_it_decides(cluster):
    add_nodes(cluster, "n0", "n1", "n2")
    cluster.create(*gang("first", 2), *gang("second", 2, "volcano"))

    scheduler = cluster.start_scheduler("--dry-run", "--once")

    assert scheduler.wait(60) == 0
    assert scheduler.log().count('"action": "bind"') == 2
    assert "has room for 1" in scheduler.log()
    assert "waits for a PodGroup" not in scheduler.log()


def test_a_snapshot_has_the_groups(cluster, tmp_path):
    add_nodes(cluster, "n0")
    cluster.create(*gang("train", 2, "volcano"))

    command = [MOORAGE, "snapshot", f"--kubeconfig={cluster.kubeconfig}"]
    (file := tmp_path / "snapshot.json").write_bytes(subprocess.check_output(command))

    planned = json.dumps(moorage.plan(file).objects())
    assert planned.count("needs 2 members at once, and has room for 1") == 2


def test_a_kind_is_watched_in_the_first_of_its_versions_that_is_served(cluster):
    kind = replace(SchedulerPluginsPodGroup.kind, version="v9", other_versions=("v8", "v1alpha1"))
    parse = partial(parse_custom_group, SchedulerPluginsPodGroup, namespace="default")
    cluster.create(group("listed", 1, FORM))

    async def watch():
        async with Client(load_connection(cluster.kubeconfig, None)) as client:
            informer = Informer(client, kind, parse, len)

            async def until_it_has(count):
                while len(informer.objects) < count:
                    await asyncio.sleep(0.05)

            await first_of(informer.run(), until_it_has(1))
            cluster.create(group("watched", 1, FORM))
            await first_of(informer.run(), until_it_has(2))
            return [name for _, name in informer.objects]

    assert asyncio.run(asyncio.wait_for(watch(), 60)) == ["listed", "watched"]
