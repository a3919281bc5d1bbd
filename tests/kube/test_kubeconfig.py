import asyncio
import base64
import json
import os
import sys

import pytest
from yarl import URL

from moorage.api.errors import InputError
from moorage.kube.client.connection import CredentialError
from moorage.kube.client.kubeconfig import load_connection
from moorage.kube.client.proxy import proxy_from_environment


def config(name="a", cluster=None, user=None):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [
            {"name": name, "cluster": {"server": f"https://{name}.test", **(cluster or {})}}
        ],
        "users": [{"name": name, "user": user or {"token": f"token-{name}"}}],
    }


@pytest.fixture
def write(tmp_path):
    def write(content, name="config"):
        path = tmp_path / name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


def credential(connection):
    return asyncio.run(connection.credentials())


def test_listed_files_are_merged_and_the_first_to_define_a_name_wins(write, monkeypatch):
    shadowed = config("a", {"server": "https://shadowed.test"})
    files = write(config("a"), "1"), "missing", write(shadowed, "2"), write(config("b"), "3")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))

    assert load_connection().server.host == "a.test"
    assert credential(load_connection(context="b")).token == "token-b"


def test_it_reads_what_kubectl_writes_with_paths_relative_to_the_file(write):
    write("CERTIFICATE", "client.crt")
    text = f"""
        current-context: a
        preferences: {{}}
        contexts: [{{name: a, context: {{cluster: a, user: a}}}}]
        clusters: [{{name: a, cluster: {{server: "a.test:6443", extensions: null}}}}]
        users:
          - name: a
            user:
              client-certificate: client.crt
              client-key-data: {base64.b64encode(b"KEY").decode()}
    """
    connection = load_connection(write(text))

    assert str(connection.server) == "https://a.test:6443"
    assert credential(connection).certificate == b"CERTIFICATE\nKEY"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("users:\n- token: 'secret\n", r"config:\d: is not valid YAML"),
        ("", "current-context is not set; choose one with --context"),
        ("clusters: 3", "clusters: must be a list"),
        (config() | {"current-context": "b"}, 'contexts has no "b"; it has "a"'),
        (config(cluster={"server": "ftp://a.test"}), 'cluster "a": server: is not an HTTP address'),
        (config(user={"client-key-data": "x"}), 'user "a": client-key-data: is not valid base64'),
        (config(user={"as": "me\r\nX: y"}), "must be one line of text"),
        (config(user={"username": "me"}), "use a token or a certificate"),
    ],
)
def test_a_bad_kubeconfig_is_refused_with_the_place_and_the_fix(write, content, problem):
    with pytest.raises(InputError, match=problem) as failure:
        load_connection(write(content))
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("raise SystemExit('please log in')", "exited with status 1: please log in"),
        ("print('secret')", "printed no valid ExecCredential$"),
        ("print('{\"status\": {}}')", "printed neither a token nor a certificate"),
    ],
)
def test_a_failing_plugin_is_explained(write, script, problem):
    plugin = {"apiVersion": "v1", "command": sys.executable, "args": ["-c", script]}
    with pytest.raises(CredentialError, match=problem):
        credential(load_connection(write(config(user={"exec": plugin}))))


def test_a_plugin_beside_the_kubeconfig_is_found_and_its_expiry_is_kept(write):
    status = {"token": "t", "expirationTimestamp": "1970-01-01T00:01:00Z"}
    write(f"#!/bin/sh\necho '{json.dumps({'status': status})}'", "login").chmod(0o700)
    user = {"exec": {"apiVersion": "v1", "command": "./login"}}

    issued = credential(load_connection(write(config(user=user))))

    assert (issued.token, issued.stale_at) == ("t", 60)


@pytest.mark.parametrize(
    ("exemption", "direct", "proxied"),
    [
        ("", "127.0.0.1 localhost [::1]", "a.test"),
        ("*.inner.test", "api.inner.test", "inner.test winner.test"),
        (".inner.test, 192.0.2.0/24", "api.inner.test 192.0.2.1", "inner.test 198.51.100.1"),
        ("Inner.Test", "inner.test api.inner.test", "winner.test"),
        ("a.test:6443,[2001:db8::1]:443", "a.test:6443 [2001:db8::1]", "a.test [2001:db8::1]:1"),
        ("b.test,*", "a.test 192.0.2.1", ""),
    ],
)
def test_the_environments_proxy_is_used_unless_the_server_is_exempt(
    monkeypatch, exemption, direct, proxied
):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exemption)
    for hosts, proxy in ((direct, None), (proxied, "http://proxy.test:3128")):
        for host in hosts.split():
            assert proxy_from_environment(URL(f"https://{host}")) == proxy, host


@pytest.mark.parametrize("proxy", ["socks5://me:secret@proxy.test", "me:secret@proxy.test:port"])
def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(monkeypatch, proxy):
    monkeypatch.delenv("HTTPS_PROXY", raising=False)
    monkeypatch.setenv("https_proxy", proxy)
    monkeypatch.setenv("NO_PROXY", "b.test")
    with pytest.raises(InputError, match="HTTPS_PROXY: is not an HTTP proxy") as failure:
        proxy_from_environment(URL("https://a.test"))
    assert "secret" not in str(failure.value)
