"""`moorage sandbox`."""

import logging
import os
import shlex
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from moorage.cli.output import write
from moorage.files import Reading, read
from moorage.report.messages import show_notes
from moorage.sandbox.binaries import find_binary
from moorage.sandbox.cluster import SCHEDULER_NAMES, SCHEDULER_PROCESS, running_cluster
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.manifests import prepare

log = logging.getLogger(__name__)


def sandbox(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH...]",
            help="Files and folders of Kubernetes objects to start with, or - for standard input.",
        ),
    ] = None,
    strategy: Annotated[
        Literal["spread", "pack"], typer.Option(help="Prefer the emptiest nodes, or the fullest.")
    ] = "spread",
) -> None:
    """Try Moorage on a local control plane, until Ctrl-C. No Docker is needed.

    The first run fetches etcd and Kubernetes from conda-forge, unless KUBE_BIN names a folder
    that holds them. No container runs: a pod is Running as soon as it has a node.
    """
    reading = read(paths) if paths else Reading([], [])
    manifests = prepare(reading.documents, reading.notes)
    _show_log()
    # A fetch needs no cleaning up, and its threads panic if Python shuts down around them.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    kubectl = find_binary("kubectl")
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.default_int_handler)
    log.info("Starting the control plane.")
    with running_cluster(manifests, strategy, reading.notes) as plane, suppress(KeyboardInterrupt):
        show_notes(reading.notes)
        _announce(plane, kubectl)
        while True:
            plane.supervisor.check()
            time.sleep(0.5)
    log.info("Stopped. Everything in the sandbox is deleted.")


def _show_log() -> None:
    logger = logging.getLogger("moorage")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)


def _announce(plane: ControlPlane, kubectl: Path) -> None:
    scheduler_log = plane.supervisor.directory / f"{SCHEDULER_PROCESS}.log"
    text = f"""
The sandbox is ready. In another terminal:

  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}
  export PATH="$PATH":{shlex.quote(str(kubectl.parent))}
  kubectl get nodes,reservations,pods -o wide
  tail -f {shlex.quote(str(scheduler_log))}

Moorage schedules for {", ".join(SCHEDULER_NAMES)}. Ctrl-C deletes it all.
"""
    write([os.fsencode(text)])
