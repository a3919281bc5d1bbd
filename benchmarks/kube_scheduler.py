"""Run the real kube-scheduler unthrottled under another name, and read its rate of decisions."""

import json
import re
import ssl
from collections.abc import Sequence
from contextlib import closing
from http.client import HTTPSConnection

from moorage.sandbox.binaries import find_binary
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.supervisor import LOOPBACK, free_port

_UNTHROTTLED = 100_000
_ALGORITHM = re.compile(
    r"^scheduler_scheduling_algorithm_duration_seconds_(sum|count) (\S+)$", re.MULTILINE
)


class KubeScheduler:
    """Starts kube-scheduler without waiting for it. With 0 percent of nodes, it has its default."""

    def __init__(
        self,
        plane: ControlPlane,
        scheduler_name: str,
        percent_of_nodes: int,
        plugin_config: Sequence[object] = (),
    ) -> None:
        self._port, self._tls = free_port(), ssl.create_default_context(cafile=plane.certificate)
        limits = {"qps": _UNTHROTTLED, "burst": _UNTHROTTLED}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(plane.kubeconfig), **limits},
            "leaderElection": {"leaderElect": False},
            "percentageOfNodesToScore": percent_of_nodes,
            "profiles": [{"schedulerName": scheduler_name, "pluginConfig": plugin_config}],
        }
        config_file = plane.supervisor.write("kube-scheduler.json", json.dumps(config).encode())
        command = [
            find_binary("kube-scheduler"),
            f"--config={config_file}",
            f"--authentication-kubeconfig={plane.kubeconfig}",
            f"--authorization-kubeconfig={plane.kubeconfig}",
            "--authentication-skip-lookup",
            "--authorization-always-allow-paths=/metrics",
            f"--bind-address={LOOPBACK}",
            f"--secure-port={self._port}",
            f"--tls-cert-file={plane.certificate}",
            f"--tls-private-key-file={plane.certificate.with_suffix('.key')}",
        ]
        self.process = plane.supervisor.spawn("kube-scheduler", command)

    def decision_rate(self) -> float:
        """Return the pods that it has filtered and scored in a second, by its own clock."""
        # No token is sent. kube-scheduler would have the API server review it, even for a path that
        # is open to all, and answer 401 if a paused or busy server did not reply in time.
        with closing(
            HTTPSConnection(LOOPBACK, self._port, timeout=60, context=self._tls)
        ) as server:
            server.request("GET", "/metrics")
            totals = dict(_ALGORITHM.findall(server.getresponse().read().decode()))
        return float(totals["count"]) / float(totals["sum"])
