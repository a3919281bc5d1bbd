"""Slow decisions, a throttling API server, denials and dead connections, on a real API server."""

import asyncio
import gc
import time
import weakref
from contextlib import ExitStack, aclosing
from functools import partial
from types import SimpleNamespace

import pytest

from moorage.api.actions import Patch
from moorage.api.core.node import Node
from moorage.api.karpenter.labels import PRICE
from moorage.api.kinds import ObjectParser
from moorage.api.meta.objects import Kind
from moorage.engine import Engine
from moorage.kube import events, informer, probes, run_loop, standby
from moorage.kube.client import listing, rest
from moorage.kube.client.kubeconfig import load_connection
from moorage.kube.client.rest import ApiError, Client, identity_of
from moorage.kube.informer import Informer
from moorage.kube.server import RunOptions, run_scheduler
from moorage.kube.tasks import first_of
from moorage.sandbox.errors import RequestError
from moorage.sandbox.supervisor import LOOPBACK, free_port
from tests.support.live import NAMESPACE, LiveCluster, eventually
from tests.support.relay import ClusterRelay
from tests.support.replicas import (
    LEASES,
    NODES,
    PODS,
    add,
    condition,
    events_about,
    fetch,
    logged,
    metric,
    node,
    node_of,
    pod,
    pods_per_node,
    read_pod,
    ready,
)
from tests.support.seats import TWO_SEATS_A_SHARE, flow_metric, one_share

pytestmark = pytest.mark.live

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
CONFIG_MAP = Kind("", "v1", "ConfigMap", "configmaps", namespaced=True)
WIDGET = Kind("example.com", "v1", "Widget", "widgets")


@pytest.fixture(scope="module")
def shared_cluster():
    # ConfigMaps are listed from etcd, whose history is kept so short that continue tokens expire.
    forgetful = "--watch-cache-sizes=configmaps#0", "--etcd-compaction-interval=2s"
    with LiveCluster(apiserver_args=[*TWO_SEATS_A_SHARE, *forgetful]) as shared:
        yield shared


@pytest.fixture
def replica(cluster):
    """A scheduler in this process. `replica.run(check)` runs it for as long as `check` takes."""
    port = free_port()

    async def run(check, kubeconfig):
        options = RunOptions(lease_namespace=NAMESPACE, listen=(LOOPBACK, port))
        stop = asyncio.Event()
        connection = load_connection(kubeconfig or cluster.scheduler_kubeconfig)
        running = asyncio.create_task(run_scheduler(connection, options, stop))
        try:
            await asyncio.to_thread(check)
        finally:
            stop.set()
            await running

    return SimpleNamespace(
        url=f"http://{LOOPBACK}:{port}",
        check=lambda: None,
        run=lambda check, kubeconfig=None: asyncio.run(run(check, kubeconfig)),
    )


def lease(cluster):
    return cluster.request("GET", f"{LEASES}/moorage")["spec"]


def leave_the_lease_to_another(cluster):
    held = {"holderIdentity": "another", "leaseDurationSeconds": 600}
    cluster.request("POST", LEASES, {"metadata": {"name": "moorage"}, "spec": held})


def in_first_step(monkeypatch, work):
    """Have the first step call `work(engine)` too, and carry out the actions that it returns."""
    decide, undone = Engine.decide, [work]

    def decide_and_work(engine, now, limit):
        actions = decide(engine, now, limit)
        return [*(undone.pop()(engine) or ()), *actions] if undone else actions

    monkeypatch.setattr(Engine, "decide", decide_and_work)


def test_the_lease_and_probes_go_on_during_a_step_whose_work_is_then_kept(
    cluster, replica, monkeypatch
):
    def slow_step(_):
        before = lease(cluster)["renewTime"]
        eventually(lambda: lease(cluster)["renewTime"] != before, 20)
        for path in ("/healthz", "/readyz", "/metrics"):
            assert fetch(replica, path)[0] == 200

    add(cluster, node("n1"), pod("p"))
    in_first_step(monkeypatch, slow_step)
    replica.run(lambda: eventually(lambda: node_of(cluster, "p")))
    assert lease(cluster).get("leaseTransitions", 0) == 0


def test_a_stalled_leader_fails_its_probes_gives_up_the_lease_and_writes_nothing(
    cluster, replica, monkeypatch, caplog
):
    engines = []

    def stall(engine):
        with monkeypatch.context() as impatient:
            impatient.setattr(probes, "_STALLED_SECONDS", 0.5)
            eventually(lambda: "holderIdentity" not in lease(cluster), 20)
            assert fetch(replica, "/healthz")[0] == fetch(replica, "/readyz")[0] == 503
        taken = {"holderIdentity": "another", "leaseDurationSeconds": 600}
        cluster.request("PATCH", f"{LEASES}/moorage", {"spec": taken})
        engines.append(weakref.ref(engine))

    def check():
        eventually(lambda: "lost the lease" in caplog.text)
        ready(replica)
        assert fetch(replica, "/healthz")[0] == 200
        assert engines[0]() is None

    add(cluster, node("n1"), pod("p"))
    in_first_step(monkeypatch, stall)
    gc.disable()  # The replica itself must free what it knew as the leader.
    try:
        replica.run(check)
    finally:
        gc.enable()
    assert not node_of(cluster, "p")
    (stalled,) = (record for record in caplog.records if record.msg == "stalled")
    assert "in stall" in stalled.fields["stack"]


def test_a_standby_is_ready_only_if_it_could_list_and_watch(cluster, replica, monkeypatch):
    role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/" + next(
        found["metadata"]["name"]
        for found in cluster.get("clusterroles", "-l", "app.kubernetes.io/name=moorage")
        if any("pods/binding" in rule.get("resources", ()) for rule in found["rules"])
    )
    rules = cluster.request("GET", role)["rules"]
    unwatched = [
        rule | {"verbs": ["list"]} if "poddisruptionbudgets" in rule["resources"] else rule
        for rule in rules
    ]

    def check():
        ready(replica)
        cluster.request("PATCH", role, {"rules": unwatched})
        try:
            refused = 503, "cannot read: PodDisruptionBudget\n"
            eventually(lambda: fetch(replica, "/readyz") == refused, 20)
        finally:
            cluster.request("PATCH", role, {"rules": rules})
        ready(replica)

    leave_the_lease_to_another(cluster)
    monkeypatch.setattr(standby, "_AGAIN_SECONDS", 0.2)
    replica.run(check)


def test_a_binding_does_not_wait_behind_bookkeeping(cluster, replica, monkeypatch):
    def annotate_every_node(_):
        patch = {"metadata": {"annotations": {PRICE: "1"}}}
        for metadata in (stored["metadata"] for stored in nodes):
            identity = metadata["name"], "", metadata["uid"], metadata["resourceVersion"]
            yield Patch(Node(*identity, labels={}, allocatable={}), patch)

    def annotated():
        stored = (item["metadata"] for item in cluster.request("GET", NODES)["items"])
        return [int(found["resourceVersion"]) for found in stored if "annotations" in found]

    nodes = add(cluster, *(node(f"n{index}") for index in range(200)))
    add(cluster, pod("p"))
    in_first_step(monkeypatch, annotate_every_node)
    kubeconfig = cluster.install("provisioner=full")
    replica.run(lambda: eventually(lambda: len(annotated()) == 200), kubeconfig)

    assert node_of(cluster, "p")
    bound_at = int(read_pod(cluster, "p")["metadata"]["resourceVersion"])
    assert sum(version < bound_at for version in annotated()) < 100


def test_with_two_seats_it_binds_everything_and_is_seldom_refused(cluster):
    add(cluster, *(node(f"n{index}", cpu=100) for index in range(2)))
    add(cluster, *(pod(f"p{index}") for index in range(200)))
    with one_share(cluster, "moorage"):
        scheduler = cluster.start_scheduler()
        eventually(lambda: metric(scheduler, "moorage_writes_total", result="done") == 200)
        assert 0 < flow_metric(cluster, "rejected_requests_total", "moorage") < 100
    assert pods_per_node(cluster).total() == 200
    assert not logged(scheduler, "lost the lease; standing by")


def test_a_denied_binding_leaves_a_condition_and_an_event(cluster):
    bindings = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/binding"]}
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [bindings | {"operations": ["CREATE"]}]},
            "validations": [{"expression": "false", "message": "not today"}],
        },
        "validatingadmissionpolicybindings": {"policyName": "deny", "validationActions": ["Deny"]},
    }

    def is_in_force():
        binding = {"metadata": {"name": "p"}, "target": {"name": "n1"}}
        try:
            cluster.request("POST", f"{PODS}/p/binding?dryRun=All", binding)
        except RequestError as error:
            return "not today" in str(error)

    add(cluster, node("n1"), pod("p"))
    with ExitStack() as policy:
        for plural, spec in specs.items():
            body = {"metadata": {"name": "deny"}, "spec": spec}
            cluster.request("POST", f"{ADMISSION}/{plural}", body)
            policy.callback(cluster.request, "DELETE", f"{ADMISSION}/{plural}/deny")
        eventually(is_in_force)
        scheduler = cluster.start_scheduler()
        writes = partial(metric, scheduler, "moorage_writes_total")
        eventually(lambda: writes(action="bind", result="rejected") >= 3)

        told = condition(read_pod(cluster, "p"))
        assert (told.get("status"), told.get("reason")) == ("False", "SchedulerError")
        assert "not today" in told["message"]
        (event,) = eventually(lambda: events_about(cluster, "p"))
        assert (event["reason"], event["note"]) == ("FailedScheduling", told["message"])
        assert writes(action="refuse", result="done") == 1
    eventually(lambda: node_of(cluster, "p"))


def test_a_pod_that_goes_on_waiting_gets_a_new_event_before_the_last_expires(
    cluster, replica, monkeypatch
):
    add(cluster, node("n1"), pod("big", cpu=8), pod("fits"))
    monkeypatch.setattr(events, "_REMINDER_SECONDS", 1)
    monkeypatch.setattr(run_loop, "_REMIND_EVERY_SECONDS", 0.1)

    replica.run(lambda: eventually(lambda: len(events_about(cluster, "big")) >= 3, 20))

    stored = read_pod(cluster, "big")
    said = {(event["reason"], event["note"]) for event in events_about(cluster, "big")}
    assert said == {("FailedScheduling", condition(stored)["message"])}
    assert len(events_about(cluster, "fits")) == 1


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_after_one_timeout_no_other_dead_connection_is_tried(cluster, method):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    reviews = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    request = ("POST", reviews, review) if method == "POST" else ("GET", "/version")

    async def story(relay):
        async with Client(load_connection(relay.kubeconfig)) as client:
            await asyncio.gather(*(client.request(*request) for _ in range(4)))
            relay.silence()
            with pytest.raises(ApiError, match="timed out"):
                await client.request(*request, seconds=0.2)
            assert await client.request(*request, seconds=10)

    with ClusterRelay(cluster) as relay:
        asyncio.run(story(relay))


def test_a_request_that_outlasts_the_first_timeout_closes_no_new_watch(cluster, monkeypatch):
    async def story(relay):
        async with Client(load_connection(relay.kubeconfig)) as client:
            get = partial(client.request, "GET", "/version")
            await asyncio.gather(get(), get())
            relay.silence()
            stuck = asyncio.create_task(get(seconds=2))
            with pytest.raises(ApiError, match="timed out"):
                await get(seconds=0.2)
            async with aclosing(listing.watch_events(client, Node.kind, "")) as batches:
                await anext(batches)
                with pytest.raises(ApiError, match="timed out"):
                    await stuck
                add(cluster, node("n1"))
                while not await anext(batches):
                    pass

    monkeypatch.setattr(rest, "_SILENT_SECONDS", 0)
    with ClusterRelay(cluster) as relay:
        asyncio.run(story(relay))


def test_a_poll_for_an_absent_api_reveals_dead_watches_and_stays_synced(cluster, monkeypatch):
    async def until(is_true):
        async with asyncio.timeout(25):  # Neither a list nor the watch would time out so soon.
            while not is_true():
                await asyncio.sleep(0.01)

    async def story(relay):
        async with Client(load_connection(relay.kubeconfig)) as client:
            states = []
            nodes = Informer(client, Node.kind, partial(ObjectParser().parse, Node.kind), list)
            widgets = Informer(client, WIDGET, None, lambda _: states.append(widgets.is_synced))

            async def check():
                await until(lambda: nodes.is_synced and widgets.is_synced)
                await asyncio.sleep(1)  # The watch opens, and the polls get their own connection.
                relay.silence()
                add(cluster, node("n1"))
                await until(lambda: nodes.objects)

            await first_of(check(), nodes.run(), widgets.run())
            return states

    monkeypatch.setattr(informer, "_ABSENT_SECONDS", 0.2)
    monkeypatch.setattr(listing, "_POLL_SECONDS", 2)
    monkeypatch.setattr(rest, "_SILENT_SECONDS", 1)
    with ClusterRelay(cluster, cluster.kubeconfig) as relay:
        assert asyncio.run(story(relay)) == [True]


def test_when_every_connection_falls_silent_the_lease_gives_it_away(cluster, replica, monkeypatch):
    def check():
        eventually(lambda: metric(replica, "moorage_synced"))
        relay.silence()
        add(cluster, pod("p"))
        eventually(lambda: node_of(cluster, "p"))

    add(cluster, node("n1"))
    monkeypatch.setattr(listing, "_WATCH_SECONDS", (600, 600))
    with ClusterRelay(cluster) as relay:
        replica.run(check, relay.kubeconfig)


def test_a_new_leader_lists_on_no_connection_that_died_while_it_stood_by(cluster, replica):
    def check():
        ready(replica)
        relay.silence()
        cluster.request("PATCH", f"{LEASES}/moorage", {"spec": {"holderIdentity": None}})
        eventually(lambda: node_of(cluster, "p"), 45)

    add(cluster, node("n1"), pod("p"))
    leave_the_lease_to_another(cluster)
    with ClusterRelay(cluster) as relay:
        replica.run(check, relay.kubeconfig)


def test_a_list_retries_the_page_that_failed(cluster, monkeypatch):
    async def names(relay):
        seen = []
        async with Client(load_connection(relay.kubeconfig)) as client:
            async for page in listing.list_pages(client, Node.kind):
                seen += (identity_of(raw).name for raw in page.items)
                relay.cut()
                relay.refusals_left = 1
        return seen

    add(cluster, *map(node, "abcd"))
    monkeypatch.setattr(listing, "_PAGE_SIZE", 2)
    with ClusterRelay(cluster) as relay:
        assert asyncio.run(names(relay)) == list("abcd")


def test_a_list_whose_pages_come_too_slowly_is_asked_for_whole(cluster, monkeypatch):
    maps = rest.path_of(CONFIG_MAP, "slow")

    def has_expired(token):
        cluster.request("PATCH", f"{maps}/c", {"data": {"now": str(time.time())}})
        try:
            cluster.request("GET", f"{maps}?limit=1&continue={token}")
        except RequestError as error:
            return error.status == 410

    def outlast_the_token(items):
        if not pages:
            token = cluster.request("GET", f"{maps}?limit=1")["metadata"]["continue"]
            cluster.request("DELETE", f"{maps}/a")
            eventually(lambda: has_expired(token))
        pages.append([identity_of(raw).name for raw in items])
        return pages[-1]

    async def names():
        async with Client(load_connection(cluster.kubeconfig)) as client:
            selector = "metadata.namespace=slow"
            return await listing.list_all(client, CONFIG_MAP, outlast_the_token, selector)

    pages = []
    cluster.create_namespace("slow")
    for name in "abc":
        cluster.request("POST", maps, {"metadata": {"name": name}})
    monkeypatch.setattr(listing, "_PAGE_SIZE", 1)
    assert asyncio.run(names()) == ["b", "c"]
    assert pages == [["a"], ["b"], ["c"]]
