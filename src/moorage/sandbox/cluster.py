"""Runs a whole sandbox: the control plane, the user's objects, the stand-ins and Moorage."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from moorage.api.meta.objects import Note
from moorage.api.moorage.crds import custom_resource_definitions
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.loading import load
from moorage.sandbox.manifests import Manifest
from moorage.sandbox.stand_ins import stand_ins
from moorage.sandbox.supervisor import LOOPBACK, answers_ok, free_port

SCHEDULER_NAMES = ("moorage", "default-scheduler", "koord-scheduler")
SCHEDULER_PROCESS = "moorage"

# No container runs, so no webhook could answer and no pod has a use for its service account.
NO_CONTAINERS = (
    "--disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ServiceAccount"
)


@contextmanager
def running_cluster(
    manifests: Sequence[Manifest],
    strategy: str,
    notes: list[Note],
    etcd_of: ControlPlane | None = None,
) -> Iterator[ControlPlane]:
    with ControlPlane(controllers=True, apiserver_args=[NO_CONTAINERS], etcd_of=etcd_of) as plane:
        load(plane, manifests, notes, custom_resource_definitions())
        with stand_ins(plane.client):
            # The scheduler starts last so that, like `plan`, it sees all input before deciding.
            start_scheduler(plane, f"--strategy={strategy}", "--provisioner=full")
            yield plane


def start_scheduler(plane: ControlPlane, *flags: str) -> None:
    address = f"{LOOPBACK}:{free_port()}"
    command = [
        *(sys.executable, "-m", "moorage", "run"),
        *(f"--scheduler-name={name}" for name in SCHEDULER_NAMES),
        f"--kubeconfig={plane.kubeconfig}",
        *flags,
        f"--listen={address}",
        "--no-leader-elect",
        "--log-level=debug",
        "--log-format=text",
    ]
    scheduler = plane.supervisor.spawn(SCHEDULER_PROCESS, command)
    scheduler.wait_until(lambda: answers_ok(f"http://{address}/readyz"))
