"""A control plane with the real Karpenter and Moorage on it, and the checks of one scenario."""

import json
import os
import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from moorage.sandbox.binaries import find_binary
from moorage.sandbox.supervisor import answers_ok
from tests.support.clouds import POOL, TYPE, catalog
from tests.support.live import MOORAGE, LiveCluster
from tests.upstream.karpenter import objects
from tests.upstream.karpenter.kubelets import Kubelets, running
from tests.upstream.karpenter.objects import condition, cpus, is_deleted, is_true, label, maker
from tests.upstream.karpenter.record import Record

PROGRAM, CRDS = "MOORAGE_KARPENTER", "MOORAGE_KARPENTER_CRDS"  # The environment's variables.

_CONTROLLERS = "daemonset,deployment,disruption,garbagecollector,replicaset,serviceaccount"
_NODE_CLASS = "/apis/karpenter.kwok.sh/v1alpha1/kwoknodeclasses/default"


@contextmanager
def open_lab(mode, folder):
    """Yield a lab that leaves its timeline, and the logs of both programs, in `folder`."""
    crds = sorted(Path(os.environ[CRDS]).glob("karpenter.sh_*.yaml"))
    flags = objects.APISERVER_FLAGS
    with LiveCluster(crds=crds, controllers=_CONTROLLERS, apiserver_args=flags) as cluster:
        try:
            yield Lab(cluster, mode, folder)
        finally:
            for pattern in ("karpenter.log", "moorage-*.log"):
                for log in cluster.supervisor.directory.glob(pattern):
                    shutil.copy(log, folder)


class Lab:
    """Moorage runs as the chart's service account. A failed check does not end the scenario."""

    def __init__(self, cluster, mode, folder):
        self.cluster, self.mode, self.folder = cluster, mode, folder
        self.record = Record(cluster, folder / "timeline.txt")
        self.kubelets = Kubelets(cluster, self.record)
        self.has_failed = False
        self._moorage = None

    # What a user does.

    def start(
        self,
        *documents,
        listed=objects.TYPES,
        offered=objects.TYPES,
        boot_seconds=15,
        moorage=True,
        gates="",
    ):
        """Start everything. The catalog has the types `listed`, and the provider `offered`."""
        cluster = self.cluster
        cluster.create(objects.node_class_definition(), *objects.true_capacity())
        cluster.install(f"provisioner={self.mode}")
        cluster.create(objects.node_class(boot_seconds), catalog(*listed), *documents)
        ready = {"conditions": running("Ready")["conditions"]}
        cluster.request("PATCH", f"{_NODE_CLASS}/status", {"status": ready})
        self.record.start()
        stock = [find_binary("kube-scheduler"), f"--kubeconfig={cluster.kubeconfig}"]
        cluster.supervisor.spawn(
            "kube-scheduler", [*stock, "--leader-elect=false", "--secure-port=0"]
        )
        self._start_karpenter(offered, gates)
        if moorage:
            self.start_moorage()
            self._moorage.wait_until(partial(answers_ok, f"{self._moorage.url}/readyz"))
        time.sleep(5)  # Karpenter's own controllers start after it has found the pools ready.
        self.record.began = time.monotonic()

    def start_moorage(self):
        flags = "--no-leader-elect", "--log-level=debug", "--log-format=text"
        self._moorage = self.cluster.start_provisioner(self.mode, *flags)

    def kill_moorage(self):
        self._moorage.kill()
        self.record.note("The user kills Moorage.")

    def run_moorage(self, *arguments):
        """Run a command as an administrator, and return what it prints."""
        environment = os.environ | {"KUBECONFIG": str(self.cluster.kubeconfig)}
        return subprocess.check_output([MOORAGE, *arguments], env=environment, text=True)

    def create(self, *documents):
        self.cluster.create(*documents)

    def patch(self, subject, **patch):
        self.record.note(f"The user patches {subject} with {json.dumps(patch)}.")
        self.cluster.kubectl("patch", subject, "--type=merge", f"--patch={json.dumps(patch)}")

    def scale(self, name, replicas):
        self.patch(f"deployment/{name}", spec={"replicas": replicas})

    # What the cluster holds.

    def nodes(self):
        return self.record.all("Node")

    def claims(self, pool=None):
        return [
            claim for claim in self.record.all("NodeClaim") if pool in (None, label(claim, POOL))
        ]

    def claim_names(self, pool=None):
        return {claim["metadata"]["name"] for claim in self.claims(pool)}

    def makers(self):
        """Count every claim that there has been, by who made it."""
        return Counter(map(maker, list(self.record.claims_made.values())))

    def evictions(self):
        return len(self.record.stopped_pods)

    def limits(self, resource="cpu"):
        pools = self.record.all("NodePool")
        limits = {pool["metadata"]["name"]: pool["spec"]["limits"] for pool in pools}
        return {name: int(amounts[resource]) for name, amounts in limits.items()}

    def running(self, app=None):
        pods = (pod for pod in self.record.all("Pod") if app in (None, label(pod, "app")))
        return sum(pod["status"]["phase"] == "Running" and not is_deleted(pod) for pod in pods)

    def why_pending(self):
        pods = (pod for pod in self.record.all("Pod") if not pod["spec"].get("nodeName"))
        return {condition(pod, "PodScheduled").get("message", "") for pod in pods}

    def reservation_phases(self):
        path = "/apis/scheduling.koordinator.sh/v1alpha1/reservations"
        reservations = self.cluster.request("GET", path)["items"]
        return [reservation.get("status", {}).get("phase") for reservation in reservations]

    # Checks.

    def wait(self, probe, seconds):
        """Say whether `probe` returns something true within so many seconds."""
        deadline = time.monotonic() + seconds
        while not (result := probe()) and time.monotonic() < deadline:
            time.sleep(0.25)
        return bool(result)

    def check(self, promise, is_kept):
        self.has_failed |= not is_kept
        claims = Counter(f"{label(claim, POOL)}/{label(claim, TYPE)}" for claim in self.claims())
        state = (
            f"claims {dict(claims)}, ever {dict(self.makers())}, {self.evictions()} pods stopped"
        )
        pending = "" if is_kept else f", pending {self.why_pending()}"
        line = f"{'PASS' if is_kept else 'FAIL'} {promise} ({state}{pending})"
        self.record.note(line)
        print(line, flush=True)

    def expect_running(self, app, count, seconds=100):
        are_running = self.wait(lambda: self.running(app) >= count, seconds)
        self.check(f"{count} pods of {app or 'any app'} run", are_running)

    def audit(self, total, *, allows_surge=False):
        """Replay every change, and check that limits and usage never summed above `total` CPUs.

        With `allows_surge` only the limits count, since a replacement comes before its node goes.
        """
        amounts = {"NodePool": {}, "NodeClaim": {}}
        most = Counter()
        for _, document, is_gone in sorted(self.record.changes, key=lambda change: change.version):
            kind, name = document["kind"], document["metadata"]["name"]
            if kind == "NodePool":
                amounts[kind][name] = cpus(document["spec"].get("limits", {}))
            elif kind == "NodeClaim":
                capacity = document.get("status", {}).get("capacity", {})
                amounts[kind][name] = 0 if is_gone or is_deleted(document) else cpus(capacity)
            most |= {kind: sum(by_name.values()) for kind, by_name in amounts.items()}
        limits, usage = most["NodePool"], most["NodeClaim"]
        promise = f"of {total} CPUs, the limits sum to at most {limits:g} and usage to {usage:g}"
        self.check(promise, limits <= total and (usage <= total or allows_surge))

    def _start_karpenter(self, offered, gates):
        supervisor = self.cluster.supervisor
        types = json.dumps([objects.for_kwok(entry) for entry in offered]).encode()
        command = [
            *("env", f"KUBECONFIG={self.cluster.kubeconfig}", Path(os.environ[PROGRAM]).absolute()),
            "--disable-leader-election=true",
            "--log-level=debug",
            f"--instance-types-file-path={supervisor.write('types.json', types)}",
            *([f"--feature-gates={gates}"] if gates else ()),
        ]

        def are_pools_ready():
            pools = self.record.all("NodePool")
            return pools and all(is_true(pool, "Ready") for pool in pools)

        supervisor.spawn("karpenter", command).wait_until(are_pools_ready)
