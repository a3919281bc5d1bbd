"""Watch a cluster without a gap, keep what it holds, and write a timeline of what changes."""

import json
import subprocess
import threading
import time
from typing import NamedTuple

from moorage.sandbox.binaries import find_binary
from tests.support.clouds import TYPE
from tests.upstream.karpenter.objects import (
    BORROWED_FROM,
    DO_NOT_DISRUPT,
    annotation,
    is_deleted,
    is_true,
    label,
    maker,
)

PATHS = {
    "Node": "/api/v1/nodes",
    "Pod": "/api/v1/namespaces/default/pods",
    "NodePool": "/apis/karpenter.sh/v1/nodepools",
    "NodeClaim": "/apis/karpenter.sh/v1/nodeclaims",
}
_CONDITIONS = ("Launched", "Initialized", "Drifted", "DisruptionReason")


class Change(NamedTuple):
    version: int  # All kinds share one etcd, so this orders changes across watches.
    document: dict
    is_gone: bool


class Record:
    def __init__(self, cluster, timeline):
        self._cluster, self._timeline = cluster, timeline
        self.began = time.monotonic()
        self.stored = {kind: {} for kind in PATHS}  # By kind and name.
        self.changes = []  # Of all but pods.
        self.claims_made = {}  # By uid, as each was last seen.
        self.stopped_pods = set()  # The uids of the bound pods that were deleted or evicted.
        self.listeners = []  # Each is called with every version of an object that exists.

    def start(self):
        for path in PATHS.values():
            threading.Thread(target=self._watch, args=(path,), daemon=True).start()

    def all(self, kind):
        return list(self.stored[kind].values())

    def note(self, text):
        with self._timeline.open("a") as file:
            print(f"{time.monotonic() - self.began:6.1f} {text}", file=file)

    def _watch(self, path):
        """Follow one collection until the API server stops, which makes kubectl fail.

        The server ends a watch that falls behind in a burst, so it is resumed.
        """
        command = [find_binary("kubectl"), f"--kubeconfig={self._cluster.kubeconfig}", "get"]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        version, has_failed = "0", False
        while not has_failed:
            url = f"{path}?watch=true&resourceVersion={version}&timeoutSeconds=3600"
            with subprocess.Popen([*command, "--raw", url], **streams) as kubectl:
                for event in map(json.loads, kubectl.stdout):
                    self._see(event["object"], is_gone=event["type"] == "DELETED")
                    version = event["object"]["metadata"]["resourceVersion"]
            has_failed = bool(kubectl.returncode)

    def _see(self, document, *, is_gone):
        kind, metadata = document["kind"], document["metadata"]
        table, name = self.stored[kind], metadata["name"]
        before = table.get(name)
        if is_gone:
            del table[name]
        else:
            table[name] = document
            for listener in self.listeners:
                listener(document)
        if kind == "Pod":
            if document["spec"].get("nodeName") and is_deleted(document):
                self.stopped_pods.add(metadata["uid"])
            return
        self.changes.append(Change(int(metadata["resourceVersion"]), document, is_gone))
        if kind == "NodeClaim":
            self.claims_made[metadata["uid"]] = document
        if is_gone or before is None or _summary(before) != _summary(document):
            self.note(f"{kind}/{name} {'is gone' if is_gone else _summary(document)}")


def _summary(document):
    if document["kind"] == "NodePool":
        return f"has the limits {document['spec'].get('limits')}"
    lenders = annotation(document, BORROWED_FROM)
    words = [
        annotation(document, DO_NOT_DISRUPT) and "do-not-disrupt",
        lenders and f"borrowed from {lenders}",
        is_deleted(document) and "deleted",
    ]
    if document["kind"] == "Node":
        words += [taint["key"] for taint in document["spec"].get("taints", ())]
    else:
        words += [f"by {maker(document)}", label(document, TYPE)]
        words += [name for name in _CONDITIONS if is_true(document, name)]
    return ", ".join(filter(None, words))
