import json
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.live import MOORAGE, ROOT, eventually
from tests.support.processes import children_of, is_running

pytestmark = pytest.mark.live

# It names no nodes, scheduler or storage class, and a namespace that nothing creates.
DATABASE = """
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: main, image: db}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: unknown}}
"""


@pytest.fixture
def scratch():
    """The sandbox's temporary folder, which must be left empty."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def sandbox(scratch, manifests, *flags):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [MOORAGE, "sandbox", "-", *flags],
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch), "COLUMNS": "500"},
    ) as process:
        process.stdin.write(manifests)
        process.stdin.close()
        try:
            yield process
        finally:
            process.kill()


def shell_as_told(process):
    """Wait until it is ready, and return a way to run commands with the settings it prints."""
    exports = []
    for line in process.stdout:
        if line.strip().startswith("export"):
            exports.append(line)
        if "Ctrl-C" in line:
            return lambda command: subprocess.check_output(["sh", "-c", "".join(exports) + command])
    pytest.fail(process.stderr.read())


def test_beside_runs_the_real_kube_scheduler_and_keeps_it_out_of_reserved_room(scratch):
    trial = (ROOT / "examples" / "reservations" / "trial.yaml").read_text()
    with sandbox(scratch, trial, "--beside") as process:
        shell = shell_as_told(process)

        def placeholder_status():
            command = "kubectl --cache-dir= get pods -A -l moorage.dev/placeholder -o json"
            return json.dumps([pod["status"] for pod in json.loads(shell(command))["items"]])

        eventually(lambda: '"nominatedNodeName": "node-' in placeholder_status())
        eventually(lambda: "not eligible due to preemptionPolicy=Never" in placeholder_status())
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0


def test_it_schedules_its_input_and_cleans_up_on_ctrl_c(scratch):
    with sandbox(scratch, DATABASE) as process:
        shell = shell_as_told(process)

        def kubectl(arguments):
            return shell(f"kubectl --cache-dir= --namespace=shop {arguments}")

        def listed(what):
            return json.loads(kubectl(f"get {what} -o json"))["items"]

        eventually(lambda: listed("statefulsets")[0]["status"].get("readyReplicas") == 2)
        assert kubectl("get nodes").count(b" Ready ") == 3
        assert all(volume["spec"]["nodeAffinity"] for volume in listed("pv"))
        kubectl("delete statefulsets,pvc --all --wait=false")
        eventually(lambda: not listed("pods,pv"))

        children = children_of(process.pid)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        assert "skipped: 1 of kind Widget" in process.stderr.read()
    assert not any(map(is_running, children))
    assert not any(scratch.iterdir())


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_it_cleans_up_if_it_is_ended_while_starting(scratch, ending):
    with sandbox(scratch, DATABASE) as process:
        eventually(lambda: any(scratch.glob("*/kube-apiserver.log")))
        children = children_of(process.pid)
        process.send_signal(ending)
        process.wait()
        assert "Traceback" not in process.stderr.read()
    eventually(lambda: not any(map(is_running, children)) and not any(scratch.iterdir()))


def test_what_the_api_server_refuses_is_named_and_leaves_nothing(scratch):
    with sandbox(
        scratch, DATABASE.replace("replicas: 2", "podManagementPolicy: Random")
    ) as process:
        assert process.wait() == 2
        error = process.stderr.read()
    assert "<stdin>:2: StatefulSet/db" in error
    assert "spec.podManagementPolicy" in error
    assert not any(scratch.iterdir())


def test_bad_input_is_reported_before_anything_starts(scratch):
    bad = "{apiVersion: v1, kind: Node, metadata: {name: a}, status: {capacity: {cpu: lots}}}"
    with sandbox(scratch, bad) as process:
        assert process.wait() == 2
        assert process.stderr.read().startswith("error: <stdin>:1: Node/a: status.capacity.cpu")


TRAINING = """
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpus}
spec:
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com, count: 8}}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  containers: [{name: main, image: train}]
  resourceClaims: [{name: gpus, resourceClaimTemplateName: gpus}]
"""


def test_its_default_nodes_have_devices_for_an_input_with_claims(scratch):
    with sandbox(scratch, TRAINING) as process:
        shell = shell_as_told(process)
        shell("kubectl wait --for=condition=Ready pod/train --timeout=60s")
        [claim] = json.loads(shell("kubectl get resourceclaims -o json"))["items"]
        process.send_signal(signal.SIGINT)
        process.wait()

    assert len(claim["status"]["allocation"]["devices"]["results"]) == 8
