"""Karmada's own programs on loopback, with two push-mode members and Moorage as a scheduler."""

import base64
import os
import re
import socket
import subprocess
from contextlib import suppress
from itertools import count
from pathlib import Path

import yaml

from moorage.sandbox.cluster import running_cluster
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.supervisor import LOOPBACK, answers_ok, free_port
from tests.support.live import CHART, MOORAGE, helm
from tests.upstream.karmada.objects import CLUSTERS, CPUS, node, plain
from tests.upstream.karmada.relay import Relay

PROGRAMS, SOURCE = "MOORAGE_KARMADA", "MOORAGE_KARMADA_SOURCE"  # The environment's variables.
GRACE_SECONDS = 45

_SYSTEM = "karmada-system"
_AGGREGATED = "karmada-aggregated-apiserver"
_SHORTER_WAITS = (
    f"--graceful-eviction-timeout={GRACE_SECONDS}s",
    "--cluster-failure-threshold=5s",
    "--cluster-success-threshold=5s",
    "--federated-resource-quota-sync-period=5s",
)
_NO_LISTENERS = ("--metrics-bind-address=0", "--health-probe-bind-address=0")


class KarmadaHub:
    """Karmada has its default settings, or with `all_gates` every gate, and eviction by taints."""

    def __init__(self, folder, stack):
        self._folder, self._stack, self._numbers = folder, stack, count(1)
        self.processes, self.members, self.relays = {}, {}, {}
        self._has_all_gates = self._is_watching = None
        self._webhook_port, self._aggregated_port = free_port(), free_port()
        self.plane = stack.enter_context(self._new_control_plane())
        self._install_karmada()
        for name in CPUS:
            self._join(name)
        self._install_moorage()

    def configure(self, *, all_gates, watching):
        """Start again whatever does not run, or runs with other settings."""
        if all_gates != self._has_all_gates:
            self._has_all_gates = all_gates
            self.start_webhook()
            flags = "--leader-elect=false", *_NO_LISTENERS, *self._gated()
            self._start("karmada-scheduler", *flags)
            self.start_controllers()
        if watching != self._is_watching or self.processes["moorage"].poll() is not None:
            self._is_watching = watching
            self.start_moorage().wait_until(self.is_moorage_ready)

    def start_aggregated(self):
        self._start(
            _AGGREGATED,
            f"--authentication-kubeconfig={self.plane.kubeconfig}",
            f"--authorization-kubeconfig={self.plane.kubeconfig}",
            "--etcd-servers=unix://etcd:0",
            f"--tls-cert-file={self._folder}/tls.crt",
            f"--tls-private-key-file={self._folder}/tls.key",
            f"--bind-address={LOOPBACK}",
            f"--secure-port={self._aggregated_port}",
        )

    def start_webhook(self):
        def listens():
            with suppress(OSError), socket.create_connection((LOOPBACK, self._webhook_port)):
                return True

        self._start(
            "karmada-webhook",
            f"--bind-address={LOOPBACK}",
            f"--secure-port={self._webhook_port}",
            f"--cert-dir={self._folder}",
            *_NO_LISTENERS,
            *self._gated("--allow-no-execute-taint-policy=true"),
        ).wait_until(listens)

    def start_controllers(self):
        gated = self._gated("--enable-no-execute-taint-eviction=true")
        flags = "--leader-elect=false", *_NO_LISTENERS, *_SHORTER_WAITS, *gated
        self._start("karmada-controller-manager", *flags)

    def start_moorage(self):
        if (running := self.processes.get("moorage")) and running.poll() is None:
            running.terminate()  # It gives up its Lease, so that the next need not wait.
            running.wait(30)
        self._probes = f"{LOOPBACK}:{free_port()}"
        watched = CPUS if self._is_watching else ()
        command = [
            *(MOORAGE, "run", "--fleet", f"--kubeconfig={self._kubeconfigs['hub']}"),
            *(f"--member={name}={self._kubeconfigs[name]}" for name in watched),
            *(f"--lease-namespace={_SYSTEM}", f"--listen={self._probes}", "--log-format=text"),
        ]
        name = f"moorage-{next(self._numbers)}"
        self.processes["moorage"] = self.plane.supervisor.spawn(name, command)
        return self.processes["moorage"]

    def is_moorage_ready(self):
        return answers_ok(f"http://{self._probes}/readyz")

    def _start(self, name, *flags):
        program = Path(os.environ[PROGRAMS], name).resolve()
        command = [program, f"--kubeconfig={self.plane.kubeconfig}", *flags]
        self.processes[name] = self.plane.supervisor.spawn(name, command)
        return self.processes[name]

    def _gated(self, *more):
        return ("--feature-gates=AllAlpha=true,AllBeta=true", *more) if self._has_all_gates else ()

    def _new_control_plane(self):
        folder, names = self._folder, f"IP:{LOOPBACK},DNS:{_AGGREGATED}.{_SYSTEM}.svc"
        for stem, subject in (("tls", "karmada"), ("proxy", "front-proxy-client")):
            command = (
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
                f" -keyout {stem}.key -out {stem}.crt -subj /CN={subject}"
                f" -addext subjectAltName={names}"
            )
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        return ControlPlane(
            controllers="namespace,garbagecollector,serviceaccount,clusterrole-aggregation",
            apiserver_args=[
                f"--proxy-client-cert-file={folder}/proxy.crt",
                f"--proxy-client-key-file={folder}/proxy.key",
                f"--requestheader-client-ca-file={folder}/proxy.crt",
                "--requestheader-allowed-names=front-proxy-client",
                "--requestheader-extra-headers-prefix=X-Remote-Extra-",
                "--requestheader-group-headers=X-Remote-Group",
                "--requestheader-username-headers=X-Remote-User",
                "--disable-admission-plugins=StorageObjectInUseProtection,ServiceAccount",
            ],
        )

    def _install_karmada(self):
        plane, source = self.plane, Path(os.environ[SOURCE])
        plane.create_namespace(_SYSTEM)
        plane.create_namespace("karmada-cluster")
        bundle = _base64((self._folder / "tls.crt").read_bytes())
        address = f"https://{LOOPBACK}:{self._webhook_port}"
        for path in sorted(source.glob("charts/karmada/_crds/bases/*/*.yaml")):
            crd = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            if len(crd["spec"]["versions"]) > 1:
                client = {"url": f"{address}/convert", "caBundle": bundle}
                webhook = {"clientConfig": client, "conversionReviewVersions": ["v1"]}
                crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
            plane.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
        self._serve_clusters(bundle)
        self.start_webhook()
        text = (source / "artifacts/deploy/webhook-configuration.yaml").read_text()
        text = re.sub(r"https://karmada-webhook\.[^/]*", address, text)
        plane.kubectl("apply", "-f-", stdin=text.replace("{{caBundle}}", bundle))

    def _serve_clusters(self, bundle):
        plane = self.plane
        self.start_aggregated()
        local = {"type": "ExternalName", "externalName": LOOPBACK}
        service = plain("Service", _AGGREGATED, spec=local)
        plane.request("POST", f"/api/v1/namespaces/{_SYSTEM}/services", service)
        spec = {
            "group": "cluster.karmada.io",
            "version": "v1alpha1",
            "groupPriorityMinimum": 2000,
            "versionPriority": 10,
            "caBundle": bundle,
            "service": {"name": _AGGREGATED, "namespace": _SYSTEM, "port": self._aggregated_port},
        }
        version = "apiregistration.k8s.io/v1"
        api = plain("APIService", "v1alpha1.cluster.karmada.io", version, spec=spec)
        plane.request("POST", f"/apis/{version}/apiservices", api)
        self.processes[_AGGREGATED].wait_until(lambda: plane.client.serves(CLUSTERS))

    def _join(self, name):
        member = self._stack.enter_context(running_cluster([], "spread", [], etcd_of=self.plane))
        self.members[name], self.relays[name] = member, Relay(member.url)
        self._stack.callback(self.relays[name].cut)
        member.request("POST", "/api/v1/nodes", node(f"{name}-1", CPUS[name]))
        token, authority = member.token.encode(), member.certificate.read_bytes()
        secret = plain(
            "Secret", name, data={"token": _base64(token), "caBundle": _base64(authority)}
        )
        self.plane.request("POST", "/api/v1/namespaces/karmada-cluster/secrets", secret)
        spec = {
            "id": name,
            "syncMode": "Push",
            "apiEndpoint": self.relays[name].url,
            "secretRef": {"namespace": "karmada-cluster", "name": name},
        }
        cluster = plain("Cluster", name, "cluster.karmada.io/v1alpha1", spec=spec)
        self.plane.request("POST", CLUSTERS, cluster)

    def _install_moorage(self):
        """These are the steps of docs/fleets-live.md."""
        flags = f"--namespace {_SYSTEM} --set fleet.enabled=true --show-only templates/rbac.yaml"
        role = helm("template", "moorage-fleet", CHART, *flags.split())
        self.plane.kubectl("apply", "-f-", stdin=role)
        token = self.plane.service_account_token(_SYSTEM, "moorage-fleet")
        self._kubeconfigs = {"hub": self.plane.write_kubeconfig("moorage", token)}
        for name, member in self.members.items():
            member.kubectl("apply", "-f", CHART / "files/member-rbac.yaml")
            token = member.service_account_token("kube-system", "moorage-fleet")
            path = self._kubeconfigs[name] = member.write_kubeconfig("fleet", token)
            path.write_text(path.read_text().replace(member.url, self.relays[name].url))


def _base64(content):
    return base64.b64encode(content).decode()
