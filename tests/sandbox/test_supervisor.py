import stat
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.sandbox.errors import SandboxError
from moorage.sandbox.supervisor import Supervisor
from tests.support.live import eventually
from tests.support.processes import children_of, is_running

SLEEP = ["sleep", "600"]
SUPERVISING = f"""
from moorage.sandbox.supervisor import Supervisor
supervisor = Supervisor()
sleeper = supervisor.spawn("sleeper", {SLEEP})
print(supervisor.directory, flush=True)
sleeper.wait()
"""


def test_processes_and_files_end_with_the_block():
    with Supervisor() as supervisor:
        sleeper = supervisor.spawn("sleeper", SLEEP)
        secret = supervisor.write("secret", b"token")
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
        assert stat.S_IMODE(supervisor.directory.stat().st_mode) == 0o700
    assert not is_running(sleeper.pid)
    assert not supervisor.directory.exists()


def test_processes_and_files_end_even_if_their_supervisor_is_killed():
    with subprocess.Popen([sys.executable, "-c", SUPERVISING], stdout=subprocess.PIPE) as owner:
        directory = Path(owner.stdout.readline().decode().strip())
        children = children_of(owner.pid)
        owner.kill()
    assert len(children) == 2  # They are the sleeper and the cleanup script.
    eventually(lambda: not directory.exists() and not any(map(is_running, children)))


def test_a_process_that_fails_to_start_is_reported_with_its_log():
    with Supervisor() as supervisor:
        failing = supervisor.spawn("etcd", ["sh", "-c", "echo no such flag; exit 3"])
        with pytest.raises(SandboxError, match=r"etcd exited with status 3.*\nno such flag"):
            failing.wait_until(lambda: False)


def test_a_program_that_cannot_be_run_is_named(tmp_path):
    with Supervisor() as supervisor, pytest.raises(SandboxError, match=r"Cannot start .*absent"):
        supervisor.spawn("etcd", [tmp_path / "absent"])
