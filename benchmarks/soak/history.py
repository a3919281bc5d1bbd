"""Reads every change that the API servers have stored, in the order of their shared etcd."""

import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http import HTTPStatus
from http.client import HTTPSConnection
from typing import NamedTuple

from benchmarks.soak.clusters import HUB, MEMBERS
from moorage.sandbox.errors import RequestError
from tests.support.live import LiveCluster, eventually
from tests.support.live_fleets import BINDINGS
from tests.support.replicas import NODES, PODS, RESERVATIONS

_IN_MEMBERS = {
    "Node": NODES,
    "Pod": PODS,
    "Reservation": RESERVATIONS,
    "NodePool": "/apis/karpenter.sh/v1/nodepools",
    "NodeClaim": "/apis/karpenter.sh/v1/nodeclaims",
}
_SOURCES = [
    (HUB, "ResourceBinding", BINDINGS),
    *((member, kind, path) for member in MEMBERS for kind, path in _IN_MEMBERS.items()),
]
_WATCH_SECONDS = 3


class Change(NamedTuple):
    revision: int
    cluster: str
    kind: str
    stored: dict
    is_deletion: bool = False


class History:
    """Separate watches are not ordered, so it reads them all up to one revision, and sorts."""

    def __init__(self, clusters: dict[str, LiveCluster]) -> None:
        self._clusters = clusters
        # A custom kind's cache starts at its first request, and knows no history before that.
        for cluster, _, path in _SOURCES:
            eventually(partial(_has_watch_cache, clusters[cluster], path))
        self._revision = self._latest_revision()

    def objects(self) -> list[Change]:
        """List everything as it was at the revision that has been read up to."""
        exactly = f"?resourceVersion={self._revision}&resourceVersionMatch=Exact"
        return [
            Change(int(item["metadata"]["resourceVersion"]), cluster, kind, item)
            for cluster, kind, path in _SOURCES
            for item in self._clusters[cluster].request("GET", path + exactly)["items"]
        ]

    def read(self) -> list[Change]:
        """Return the changes since the last call. It must be called several times a minute."""
        latest = self._latest_revision()
        with ThreadPoolExecutor(len(_SOURCES)) as threads:
            watches = list(threads.map(lambda source: self._watch(*source), _SOURCES))
        self._revision = latest
        changes = (change for watch in watches for change in watch if change.revision <= latest)
        return sorted(changes, key=lambda change: change.revision)

    def _latest_revision(self) -> int:
        return int(self._clusters[HUB].request("GET", NODES)["metadata"]["resourceVersion"])

    def _watch(self, cluster: str, kind: str, path: str) -> list[Change]:
        plane = self._clusters[cluster]
        tls = ssl.create_default_context(cafile=plane.certificate)
        server = HTTPSConnection(plane.url.removeprefix("https://"), timeout=60, context=tls)
        # The server answers the list only once the cache that serves the watch is current.
        watch = f"watch=true&resourceVersion={self._revision}&timeoutSeconds={_WATCH_SECONDS}"
        with closing(server):
            for query in ("labelSelector=no-such-label", watch):
                server.request(
                    "GET", f"{path}?{query}", None, {"Authorization": f"Bearer {plane.token}"}
                )
                lines = server.getresponse().read().splitlines()
        changes = []
        for event in map(json.loads, lines):
            if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                raise RuntimeError(f"The history of {kind} in {cluster} has a gap: {event}")
            revision = int(event["object"]["metadata"]["resourceVersion"])
            changes.append(
                Change(revision, cluster, kind, event["object"], event["type"] == "DELETED")
            )
        return changes


def _has_watch_cache(cluster: LiveCluster, path: str) -> bool:
    try:
        cluster.request("GET", f"{path}?resourceVersion=0")
    except RequestError as error:
        if error.status != HTTPStatus.TOO_MANY_REQUESTS:
            raise
        return False
    return True
