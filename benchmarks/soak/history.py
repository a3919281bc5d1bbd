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
Source = tuple[str, str, str]  # A cluster, a kind, and its path.
_SOURCES: list[Source] = [
    (HUB, "ResourceBinding", BINDINGS),
    *((member, kind, path) for member in MEMBERS for kind, path in _IN_MEMBERS.items()),
]
_WATCH_SECONDS = (3, 10, 30)  # A busy server may end a watch before it has sent everything.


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
        self._stored = {
            source: _versions(self._list(source, self._revision)) for source in _SOURCES
        }

    def objects(self) -> list[Change]:
        """List everything as it was at the revision that has been read up to."""
        return [change for source in _SOURCES for change in self._list(source, self._revision)]

    def read(self) -> list[Change]:
        """Return the changes since the last call. It must be called several times a minute."""
        latest = self._latest_revision()
        with ThreadPoolExecutor(len(_SOURCES)) as threads:
            watches = list(threads.map(partial(self._read_up_to, latest), _SOURCES))
        self._revision = latest
        changes = (change for watch in watches for change in watch)
        return sorted(changes, key=lambda change: change.revision)

    def _read_up_to(self, latest: int, source: Source) -> list[Change]:
        """Watch again until the changes add up to what was stored at that revision."""
        stored = _versions(self._list(source, latest))
        for seconds in _WATCH_SECONDS:
            changes = [each for each in self._watch(source, seconds) if each.revision <= latest]
            if _versions(changes, self._stored[source]) == stored:
                self._stored[source] = stored
                return changes
        raise RuntimeError(f"The history of {source} did not reach revision {latest}")

    def _list(self, source: Source, revision: int) -> list[Change]:
        cluster, kind, path = source
        exactly = f"?resourceVersion={revision}&resourceVersionMatch=Exact"
        return [
            Change(int(item["metadata"]["resourceVersion"]), cluster, kind, item)
            for item in self._clusters[cluster].request("GET", path + exactly)["items"]
        ]

    def _latest_revision(self) -> int:
        return int(self._clusters[HUB].request("GET", NODES)["metadata"]["resourceVersion"])

    def _watch(self, source: Source, seconds: int) -> list[Change]:
        cluster, kind, path = source
        plane = self._clusters[cluster]
        tls = ssl.create_default_context(cafile=plane.certificate)
        server = HTTPSConnection(plane.url.removeprefix("https://"), timeout=60, context=tls)
        # The server answers the list only once the cache that serves the watch is current.
        watch = f"watch=true&resourceVersion={self._revision}&timeoutSeconds={seconds}"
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


def _versions(changes: list[Change], before: dict[str, int] | None = None) -> dict[str, int]:
    """Return the revision of each object that exists after these changes, by uid."""
    versions = dict(before or {})
    for change in changes:
        uid = change.stored["metadata"]["uid"]
        versions[uid] = change.revision
        if change.is_deletion:
            del versions[uid]
    return versions


def _has_watch_cache(cluster: LiveCluster, path: str) -> bool:
    try:
        cluster.request("GET", f"{path}?resourceVersion=0")
    except RequestError as error:
        if error.status != HTTPStatus.TOO_MANY_REQUESTS:
            raise
        return False
    return True
