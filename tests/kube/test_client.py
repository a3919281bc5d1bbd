"""The client, its credentials, watches and writes, without the engine."""

import asyncio
import json
import ssl
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from msgspec import Raw
from msgspec.structs import replace

from moorage.api.actions import Bind, Delete, MarkUnschedulable, Patch, Preempt, Result
from moorage.api.core.node import Node
from moorage.api.core.pod import Pod, PodScheduledCondition
from moorage.api.kinds import ObjectParser
from moorage.api.koordinator.annotations import ALLOCATED, Allocation
from moorage.api.meta.objects import Deleted, Kind
from moorage.kube.client import kubeconfig, listing
from moorage.kube.client.kubeconfig import load_connection
from moorage.kube.client.rest import ApiError, Client
from moorage.kube.informer import Informer
from moorage.kube.writer import Writer
from tests.support.live import NAMESPACE, LiveCluster
from tests.support.replicas import NODES, PODS, add, condition, node, pod, read_pod, remove_pod

pytestmark = pytest.mark.live

PLUGIN = """
import json, os, pathlib, sys
asked = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
assert asked["spec"]["cluster"]["server"] == os.environ["SERVER"]
tokens = pathlib.Path(sys.argv[1])
first, *rest = tokens.read_text().split()
tokens.write_text(" ".join(rest))
print(json.dumps(asked | {"status": {"token": first}}))
"""


@pytest.fixture(scope="module")
def client_pem(tmp_path_factory):
    """A key, and a certificate for the user `holder` that is its own authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=holder")
    valid = now - timedelta(hours=1), now + timedelta(hours=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    path = tmp_path_factory.mktemp("keys") / "client.pem"
    path.write_bytes(
        builder.sign(key, SHA256()).public_bytes(Encoding.PEM)
        + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    return path


@pytest.fixture(scope="module")
def shared_cluster(client_pem):
    with LiveCluster(apiserver_args=[f"--client-ca-file={client_pem}"]) as shared:
        yield shared


def connect(cluster, folder, user):
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = user
    (folder / "config").write_text(json.dumps(config))
    return load_connection(folder / "config")


def using(connection, work):
    async def run():
        async with asyncio.timeout(60), Client(connection) as client:
            return await work(client)

    return asyncio.run(run())


async def who(client):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    return json.loads(await client.request("POST", path, review))["status"]["userInfo"]["username"]


def typed(stored):
    kind = Pod.kind if stored["kind"] == "Pod" else Node.kind
    return ObjectParser().parse(kind, Raw(msgspec.json.encode(stored)))


def carry_out(cluster, action, seconds=10):
    connection = load_connection(cluster.scheduler_kubeconfig)
    outcome = using(connection, lambda client: Writer(client, lambda: seconds).carry_out(action))
    return outcome.result


def test_a_replaced_token_file_is_picked_up(cluster, tmp_path):
    (tmp_path / "token").write_text("expired\n")

    async def rotate(client):
        with pytest.raises(ApiError, match="401"):
            await who(client)
        (tmp_path / "token").write_text(cluster.token + "\n")
        return await who(client)

    assert using(connect(cluster, tmp_path, {"tokenFile": "token"}), rotate) == "admin"


def test_inside_a_pod_it_uses_the_service_account(cluster, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(cluster.service_account_token(NAMESPACE, "moorage"))
    (tmp_path / "ca.crt").write_bytes(cluster.certificate.read_bytes())
    (tmp_path / "namespace").write_text(NAMESPACE)
    host, port = cluster.url.removeprefix("https://").split(":")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", port)

    connection = load_connection()

    assert using(connection, who) == f"system:serviceaccount:{NAMESPACE}:moorage"
    assert connection.own_namespace == NAMESPACE


def test_an_exec_plugin_runs_again_only_when_its_token_is_refused(cluster, tmp_path):
    (tmp_path / "tokens").write_text(f"revoked {cluster.token} spare")
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", PLUGIN, str(tmp_path / "tokens")],
        "env": [{"name": "SERVER", "value": cluster.url}],
        "provideClusterInfo": True,
    }

    async def many_at_once(client):
        return await asyncio.gather(*(who(client) for _ in range(10)))

    assert set(using(connect(cluster, tmp_path, {"exec": plugin}), many_at_once)) == {"admin"}
    assert (tmp_path / "tokens").read_text() == "spare"


def test_a_client_certificate_works_from_a_file_or_a_plugin(cluster, tmp_path, client_pem):
    pem = client_pem.read_text()
    issued = json.dumps({"status": {"clientCertificateData": pem, "clientKeyData": pem}})
    plugin = {"apiVersion": "v1", "command": "printf", "args": ["%s", issued]}
    files = {"client-certificate": str(client_pem), "client-key": str(client_pem)}

    async def read_and_ask(client):
        await client.request("GET", "/apis")
        return await who(client)

    for user in (files, {"exec": plugin}):
        assert using(connect(cluster, tmp_path, user), read_and_ask) == "holder"


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has files in memory")
def test_a_certificate_needs_no_writable_folder_and_may_come_with_a_username(
    cluster, tmp_path, client_pem, monkeypatch
):
    user = {"client-certificate": str(client_pem), "client-key": str(client_pem), "username": "me"}
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert using(connect(cluster, tmp_path, user), who) == "holder"


def test_the_older_auth_provider_section_works(cluster, tmp_path):
    config = {"id-token": cluster.service_account_token(NAMESPACE, "moorage")}
    user = {"auth-provider": {"name": "oidc", "config": config}}
    assert using(connect(cluster, tmp_path, user), who).endswith(":moorage")


def test_it_impersonates_whom_the_kubeconfig_says(cluster, tmp_path):
    assert using(connect(cluster, tmp_path, {"token": cluster.token, "as": "ops"}), who) == "ops"


def test_a_server_that_is_not_trusted_is_sent_nothing(cluster):
    connection = replace(load_connection(cluster.kubeconfig), authority=b"")
    with pytest.raises(ApiError, match=ssl.SSLCertVerificationError.__name__) as failure:
        using(connection, who)
    assert not failure.value.may_have_landed


def test_a_watch_pages_through_a_list_and_resumes_without_another(cluster, monkeypatch):
    monkeypatch.setattr(listing, "_PAGE_SIZE", 2)
    monkeypatch.setattr(listing, "_WATCH_SECONDS", (1, 1))
    add(cluster, *(node(f"n{index}") for index in range(5)))
    parsed, events = [], []

    def parse(raw):
        parsed.append(ObjectParser().parse(Node.kind, raw))
        return parsed[-1]

    async def follow(client):
        informer = Informer(client, Node.kind, parse, events.extend)
        running = asyncio.create_task(informer.run())
        await asyncio.sleep(1.5)
        await client.request("DELETE", f"{NODES}/n0")
        while len(events) < 6:
            await asyncio.sleep(0.01)
        running.cancel()
        return sorted(name for _, name in informer.objects)

    assert using(load_connection(cluster.kubeconfig), follow) == ["n1", "n2", "n3", "n4"]
    assert events == [*parsed, Deleted(parsed[0], is_final_state=True)]


@pytest.mark.parametrize(
    ("kind", "is_absent"),
    [
        (Kind("example.com", "v1", "Widget", "widgets"), True),
        (Kind("batch", "v1", "CronJob", "cronjobs"), False),
    ],
)
def test_a_forbidden_api_counts_as_absent_only_if_it_is(cluster, caplog, kind, is_absent):
    async def first_verdict(client):
        informer = Informer(client, kind, partial(ObjectParser().parse, kind), lambda _: None)
        running = asyncio.create_task(informer.run())
        while not (informer.is_synced or "watch interrupted" in caplog.text):
            await asyncio.sleep(0.01)
        running.cancel()
        return informer.is_synced

    assert using(load_connection(cluster.scheduler_kubeconfig), first_verdict) == is_absent


def test_a_binding_carries_its_reservation(cluster):
    target = typed(*add(cluster, pod("p")))

    assert carry_out(cluster, Bind(target, "n1", Allocation("web", "uid-1"))) is Result.DONE

    bound = read_pod(cluster, "p")
    assert bound["spec"]["nodeName"] == "n1"
    assert json.loads(bound["metadata"]["annotations"][ALLOCATED])["uid"] == "uid-1"


def test_no_write_lands_on_a_changed_replaced_or_deleted_object(cluster):
    def results(*more):
        guarded = (
            Bind(old, "n1"),
            MarkUnschedulable(old, PodScheduledCondition("Unschedulable", "no")),
            Delete(old),
        )
        patch = Patch(old, {"metadata": {"labels": {"a": "b"}}})
        return {carry_out(cluster, action) for action in (*guarded, patch, *more)}

    old = typed(*add(cluster, pod("p")))
    changed = cluster.request("PATCH", f"{PODS}/p", {"metadata": {"labels": {"c": "d"}}})
    assert results() == {Result.CONFLICT}
    assert read_pod(cluster, "p") == changed

    remove_pod(cluster, "p")
    assert results(Preempt(old, old)) == {Result.CONFLICT}

    (replacement,) = add(cluster, pod("p"))
    assert results(Preempt(old, old)) == {Result.CONFLICT}
    assert read_pod(cluster, "p") == replacement


def test_a_refusal_is_not_mistaken_for_a_change(cluster):
    gated, host = map(typed, add(cluster, pod("p", schedulingGates=[{"name": "g"}]), node("n1")))

    assert carry_out(cluster, Bind(gated, "n1")) is Result.REJECTED
    assert carry_out(cluster, Patch(gated, {"spec": {"priority": 7}})) is Result.REJECTED
    assert carry_out(cluster, Delete(host)) is Result.REJECTED


def test_a_new_reason_keeps_other_conditions_and_the_transition_time(cluster):
    add(cluster, pod("p"))
    since = "2020-01-01T00:00:00Z"
    refused = {"type": "PodScheduled", "status": "False", "lastTransitionTime": since}
    conditions = [refused, {"type": "example.com/Checked", "status": "True"}]
    status = {"conditions": conditions, "nominatedNodeName": "n1"}
    target = typed(cluster.request("PATCH", f"{PODS}/p/status", {"status": status}))
    unscheduled = PodScheduledCondition("Unschedulable", "no room")

    assert carry_out(cluster, MarkUnschedulable(target, unscheduled)) is Result.DONE

    stored = read_pod(cluster, "p")
    assert condition(stored)["lastTransitionTime"] == since
    assert condition(stored, "example.com/Checked")["status"] == "True"
    assert (typed(stored).condition, typed(stored).nominated_node) == (unscheduled, "")
    assert carry_out(cluster, MarkUnschedulable(typed(stored), unscheduled)) is Result.UNCHANGED


def test_nothing_is_sent_without_the_lease(cluster):
    (stored,) = add(cluster, pod("p"))
    assert carry_out(cluster, Bind(typed(stored), "n1"), seconds=0) is Result.REJECTED
    assert read_pod(cluster, "p") == stored


def test_a_write_does_not_leave_if_the_lease_is_lost_while_it_connects(cluster):
    (stored,) = add(cluster, pod("p"))
    labelling = Patch(typed(stored), {"metadata": {"labels": {"a": "b"}}})

    async def lose_the_lease(action, client):
        seconds = [10]
        asyncio.get_running_loop().call_soon(seconds.append, 0)
        await Writer(client, lambda: seconds[-1]).carry_out(action)

    for action in (Bind(typed(stored), "n1"), labelling):
        using(load_connection(cluster.scheduler_kubeconfig), partial(lose_the_lease, action))
    assert read_pod(cluster, "p") == stored
