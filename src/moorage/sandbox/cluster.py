"""Runs a whole sandbox, of one cluster or a fleet: control planes, objects, stand-ins, Moorage."""

import logging
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from moorage.api.core.pod import DEFAULT_SCHEDULER
from moorage.api.errors import InputError
from moorage.api.karmada.clusters import MemberCluster
from moorage.api.meta.objects import Document, Note, is_true
from moorage.api.moorage.crds import KARMADA, custom_resource_definitions
from moorage.api.resource import slices
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.devices import FEATURE_GATES
from moorage.sandbox.karmada import karmada
from moorage.sandbox.manifests import Manifest, load, manifests_of, with_defaults
from moorage.sandbox.stand_ins import stand_ins
from moorage.sandbox.supervisor import LOOPBACK, answers_ok, free_port
from moorage.simulation.karmada import load_fleet
from moorage.simulation.kinds import type_meta

SCHEDULER_NAMES = ("moorage", DEFAULT_SCHEDULER, "koord-scheduler")
SCHEDULER_PROCESS = "moorage"

# No container runs, so no webhook could answer and no pod has a use for its service account.
NO_CONTAINERS = (
    "--disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ServiceAccount"
)

log = logging.getLogger(__name__)

MOST_MEMBERS = 10
DOWN = "sandbox.moorage.dev/down"  # This annotation on a Cluster stops that member's API server.

# As in Karmada, nothing on the hub makes pods.
_HUB_CONTROLLERS = "namespace-controller,serviceaccount-controller"


@contextmanager
def running_cluster(
    manifests: Sequence[Manifest],
    strategy: str,
    notes: list[Note],
    etcd_of: ControlPlane | None = None,
    *,
    beside: bool = False,
) -> Iterator[ControlPlane]:
    """Run one cluster. With `beside`, the real kube-scheduler serves `default-scheduler`."""
    has_devices = any(manifest.kind[0] == slices.GROUP for manifest in manifests)
    flags = [NO_CONTAINERS, FEATURE_GATES] if has_devices else [NO_CONTAINERS]
    with ControlPlane(controllers=True, apiserver_args=flags, etcd_of=etcd_of) as plane:
        load(plane, manifests, notes, custom_resource_definitions())
        with stand_ins(plane.client):
            # The scheduler starts last so that, like `plan`, it sees all input before deciding.
            start_scheduler(plane, f"--strategy={strategy}", "--provisioner=full", beside=beside)
            if beside:
                plane.start_kube_scheduler()
            yield plane


def served_names(beside: bool) -> list[str]:
    return [name for name in SCHEDULER_NAMES if not (beside and name == DEFAULT_SCHEDULER)]


def start_scheduler(plane: ControlPlane, *flags: str, beside: bool = False) -> None:
    address = f"{LOOPBACK}:{free_port()}"
    command = [
        *(sys.executable, "-m", "moorage", "run"),
        *(f"--scheduler-name={name}" for name in served_names(beside)),
        *([f"--beside={DEFAULT_SCHEDULER}"] if beside else []),
        f"--kubeconfig={plane.kubeconfig}",
        *flags,
        f"--listen={address}",
        "--no-leader-elect",
        "--log-level=debug",
        "--log-format=text",
    ]
    scheduler = plane.supervisor.spawn(SCHEDULER_PROCESS, command)
    scheduler.wait_until(lambda: answers_ok(f"http://{address}/readyz"))


class FleetManifests(NamedTuple):
    hub: list[Manifest]
    members: dict[str, list[Manifest]]


class RunningFleet:
    def __init__(self, hub: ControlPlane, members: Mapping[str, ControlPlane]) -> None:
        self.hub, self.members = hub, members
        self._down: set[str] = set()

    def check(self) -> None:
        """Stop or start members by their `DOWN` annotation, and raise if a process has died."""
        self.hub.check()
        clusters = (cluster["metadata"] for cluster in self.hub.client.items(MemberCluster.kind))
        down = {meta["name"] for meta in clusters if is_true(meta.get("annotations", {}), DOWN)}
        for name, member in self.members.items():
            if name in down - self._down:
                member.stop_apiserver()
                log.info("Member %s is down.", name)
            elif name in self._down - down:
                member.start_apiserver()
                log.info("Member %s is back.", name)
            elif name not in down:
                member.check()
        self._down = down


def prepare_fleet(
    documents: Sequence[Document],
    given: Mapping[str, Sequence[Document]],
    size: int,
    notes: list[Note],
) -> FleetManifests:
    """Return the manifests of the hub and of `size` members, or raise `InputError`.

    Members with objects of their own come first, then the hub's other Clusters, then new ones.
    """
    hub, with_objects = load_fleet(documents, given, now=time.time())
    size = size or len(with_objects)
    if len(with_objects) > min(size, MOST_MEMBERS):
        raise InputError(
            f"{len(with_objects)} members have objects ({', '.join(with_objects)}), but the sandbox"
            f" runs {min(size, MOST_MEMBERS)}; raise --members, up to {MOST_MEMBERS}"
        )
    listed = [cluster.name for cluster in hub.objects(MemberCluster)]
    made_up = (f"member{number}" for number in range(1, size + 1))
    names = list(dict.fromkeys((*with_objects, *listed, *made_up)))[:size]
    manifests = manifests_of(hub, notes)
    members = {}
    for name in names:
        if name not in listed:
            cluster = {"metadata": {"name": name}, "spec": {"syncMode": "Push"}}
            manifests.append(Manifest(type_meta(MemberCluster) | cluster, "sandbox"))
        own: list[Note] = []
        members[name] = with_defaults(manifests_of(with_objects.get(name, ()), own), own)
        notes += (Note(note.level, f"In {name}: {note.text}") for note in own)
    return FleetManifests(manifests, members)


@contextmanager
def running_fleet(
    manifests: FleetManifests, strategy: str, notes: list[Note]
) -> Iterator[RunningFleet]:
    hub = ControlPlane(controllers=_HUB_CONTROLLERS, apiserver_args=[NO_CONTAINERS])
    with hub, ExitStack() as stack:
        load(hub, manifests.hub, notes, custom_resource_definitions([KARMADA]))
        members = {}
        for name, objects in manifests.members.items():
            log.info("Starting member %s.", name)
            running = running_cluster(objects, strategy, notes, etcd_of=hub)
            members[name] = stack.enter_context(running)
            hub.add_context(name, members[name])
        clients = {name: plane.client for name, plane in members.items()}
        stack.enter_context(karmada(hub.client, clients))
        flags = [f"--member={name}={plane.kubeconfig}" for name, plane in members.items()]
        start_scheduler(hub, f"--strategy={strategy}", "--fleet", *flags)
        yield RunningFleet(hub, members)
