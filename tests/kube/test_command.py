"""The flags, logs and endpoints of `moorage run`, with no API server to be found."""

import json
import logging
import socket
import subprocess
import sys

import pytest

from moorage.api.errors import MoorageError
from moorage.kube import logs, probes
from moorage.sandbox.supervisor import LOOPBACK, Supervisor, free_port
from tests.support.live import MOORAGE, eventually
from tests.support.replicas import fetch, logged


@pytest.fixture
def kubeconfig(tmp_path):
    """Return a kubeconfig whose server refuses connections: its port is bound but not open."""
    with socket.socket() as held:
        held.bind((LOOPBACK, 0))
        cluster = {"server": f"https://{LOOPBACK}:{held.getsockname()[1]}"}
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        yield f"--kubeconfig={tmp_path / 'config'}"


@pytest.mark.parametrize(
    ("flag", "problem"),
    [
        ("--listen=8080", "write it like 0.0.0.0:10270"),
        ("--scheduler-name=My/Own", "is not a valid name"),
        ("--member=eu=eu.yaml", "--member needs --fleet"),
        ("--fleet --member=eu", "write it like eu=eu.kubeconfig"),
        ("--fleet --member=eu=no-such-file", "no-such-file: cannot read this kubeconfig"),
        ("--fleet --provisioner=full", "run it in each member instead"),
        ("--beside=moorage", "name the cluster's other scheduler"),
        ("--beside=", "is not a valid name"),
        ("--fleet --beside=default-scheduler", "run it in each member instead"),
        ("--context=b", 'contexts has no "b"'),
        ("--kubeconfig=no-such-file", "no-such-file: cannot read this kubeconfig"),
    ],
)
def test_a_bad_flag_is_refused_with_the_fix(kubeconfig, flag, problem):
    done = subprocess.run(
        [MOORAGE, "run", kubeconfig, *flag.split()], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert problem in " ".join(done.stderr.split())


def test_without_an_api_server_it_is_alive_but_not_ready_and_still_stops(kubeconfig):
    address = f"{LOOPBACK}:{free_port()}"
    with Supervisor() as supervisor:
        scheduler = supervisor.spawn("moorage", [MOORAGE, "run", kubeconfig, "--listen", address])
        scheduler.url = f"http://{address}"
        (first, *_) = eventually(lambda: logged(scheduler, "cannot reach the lease"))

        assert first["lease"].endswith("/moorage")
        assert fetch(scheduler, "/healthz")[0] == 200
        assert fetch(scheduler, "/readyz") == (503, "cannot reach the lease\n")
        scheduler.terminate()
        assert scheduler.wait(30) == 0


STUCK = """
import runpy, time
from moorage.cli import run
from moorage.kube import logs

async def get_stuck(*_):
    logs.info("stuck")
    time.sleep(600)

run.run_scheduler, run._EXIT_SECONDS = get_stuck, 0.1
runpy.run_module("moorage", run_name="__main__")
"""


def test_a_signal_ends_even_a_process_that_is_stuck_and_shows_where(kubeconfig):
    with Supervisor() as supervisor:
        scheduler = supervisor.spawn("moorage", [sys.executable, "-c", STUCK, "run", kubeconfig])
        eventually(lambda: logged(scheduler, "stuck"))
        scheduler.terminate()
        assert scheduler.wait(30) == 1
        assert "in get_stuck" in scheduler.log()


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(monkeypatch):
    with socket.create_server((LOOPBACK, 0)) as taken:
        monkeypatch.setattr(probes, "DEFAULT_ADDRESS", taken.getsockname())
        with probes.open_listener(None) as other:
            assert other.getsockname()[0] == LOOPBACK
        with pytest.raises(MoorageError, match="change --listen"):
            probes.open_listener(taken.getsockname())


def test_text_from_the_cluster_cannot_forge_a_log_line():
    record = logging.makeLogRecord(
        {"msg": "write failed", "levelname": "WARNING", "created": 0}
        | {"fields": {"node": "n1", "error": "no\n\x1b[2J"}}
    )
    assert logs.Formatter("text").format(record) == (
        '1970-01-01T00:00:00.000Z warning write failed node=n1 error="no\\n\\u001b[2J"'
    )
