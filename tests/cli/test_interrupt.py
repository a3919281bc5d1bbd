"""Long work says what it is doing, and Ctrl-C ends it with all that it has started."""

import os
import signal
import subprocess
import sys
import time

import pytest

from moorage.questions.plan.plan import make_plan
from moorage.questions.request import PlanRequest
from tests.support.builders import deployment
from tests.support.clouds import catalog, machine, pool
from tests.support.processes import is_running
from tests.support.repositories import chart, write

# `fit` is made to wait in a copy of a copy of itself.
STUCK_IN_A_TRIAL = """
import os, pathlib, time
from moorage.cli import main
from moorage.questions import fit, trial

def wait():
    pathlib.Path("pids").write_text(f"{os.getpid()} {os.getppid()}\\n")
    time.sleep(600)

fit.fit = lambda *_: trial.on_a_copy(lambda: trial.on_a_copy(wait))
main()
"""
SOURCE = {"kind": "GitRepository", "name": "flux-system"}
RELEASE = {
    "apiVersion": "helm.toolkit.fluxcd.io/v2",
    "kind": "HelmRelease",
    "metadata": {"name": "shop", "namespace": "flux-system"},
    "spec": {
        "chart": {
            "spec": {
                "chart": "./chart",
                "sourceRef": SOURCE,
            }
        }
    },
}


def wait_until(is_so):
    for _ in range(6000):
        if is_so():
            return
        time.sleep(0.01)
    raise TimeoutError


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the process", "to its group"])
@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", STUCK_IN_A_TRIAL, "fit", "Deployment/web", "-"],
        ["-m", "moorage", "plan", "chart"],
        ["-m", "moorage", "plan", "release.yaml"],
    ],
    ids=["in a trial", "rendering a chart", "rendering a release"],
)
def test_ctrl_c_ends_quietly_and_leaves_nothing_behind(arguments, send, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pids, temporary = tmp_path / "pids", tmp_path / "temporary"
    helm = f"#!/bin/sh\necho $$ > {pids}\nexec sleep 600\n"
    write(chart("chart") | {"release.yaml": RELEASE, "bin/helm": helm, ".git/config": ""})
    (tmp_path / "bin/helm").chmod(0o755)
    temporary.mkdir()
    settings = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "TMPDIR": str(temporary)}
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | settings,
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A shell starts a background job with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(lambda: pids.exists() and pids.read_text().endswith("\n"))
            send(process.pid, signal.SIGINT)
            _, errors = process.communicate(timeout=30)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise

    assert (process.returncode, errors) == (130, b"")
    wait_until(lambda: not any(map(is_running, pids.read_text().split())))
    assert not list(temporary.iterdir())


def test_a_plan_names_each_of_its_steps():
    steps = []
    given = [catalog(machine("m.4", 4, 0.2)), pool(), deployment("web", 3)]

    make_plan(PlanRequest(given), lambda step, *_: steps.append(step))

    expected = ["Reading", "Checking", "Placing", "Placing and buying nodes", "Consolidating"]
    assert list(dict.fromkeys(steps)) == [*expected, "Summing up"]
