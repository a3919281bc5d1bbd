"""A live cluster's objects, cut down to what a plan reads."""

import asyncio
from collections.abc import Callable, Iterator
from http import HTTPStatus
from itertools import count

import msgspec
from msgspec import Raw, Struct

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.selecting import ReplicaSet
from moorage.api.core.workloads import WORKLOADS, Deployment, Rollout
from moorage.api.errors import MoorageError
from moorage.api.kinds import all_kinds
from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Kind
from moorage.api.snapshot_fields import SNAPSHOT
from moorage.kube.client.connection import Connection
from moorage.kube.client.list_watch import is_absent, list_pages
from moorage.kube.client.rest import ApiError, Client, decode_reply
from moorage.simulation.apiserver.template_hash import fingerprint
from moorage.simulation.json_values import branch, dig

_SUPERSEDED = "moorage.dev/superseded"
_WORKLOAD_KINDS = [each.kind for each in WORKLOADS]
_ATTEMPTS = 4
# The list outlived its pages, or the server is busy.
_PASSING = (HTTPStatus.GONE, HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)


class Snapshot(Struct, frozen=True):
    encoded: list[bytes]  # Far smaller than dicts.
    forbidden: list[Kind]

    def objects(self) -> Iterator[Json]:
        return map(msgspec.json.decode, self.encoded)


class Trimmer:
    """Takes Deployments, then Rollouts, before their ReplicaSets."""

    def __init__(self) -> None:
        self._kinds = all_kinds()
        self._templates: dict[tuple[str, str, str], str] = {}

    def trim(self, kind: Kind, whole: Json) -> Json:
        kept: Json = {"apiVersion": kind.api_version, "kind": kind.name}
        kept |= self._kinds[kind].snapshot_fields(whole)
        if kind in _WORKLOAD_KINDS:
            branch(kept, "metadata", "annotations")[SNAPSHOT] = "true"
        if kind in (Deployment.kind, Rollout.kind):
            self._remember(kind, whole)
        elif kind == ReplicaSet.kind and self._is_superseded(whole):
            # It may differ from the current revision only in what is left out.
            branch(kept, "spec", "template", "metadata", "annotations")[_SUPERSEDED] = "true"
        return kept

    def _remember(self, kind: Kind, whole: Json) -> None:
        namespace, name = (dig(whole, "metadata", field) for field in ("namespace", "name"))
        lender = Deployment.kind.name, namespace, dig(whole, "spec", "workloadRef", "name")
        own = fingerprint(dig(whole, "spec", "template"))
        self._templates[kind.name, namespace, name] = self._templates.get(lender, own)

    def _is_superseded(self, revision: Json) -> bool:
        metadata = revision["metadata"]
        for owner in metadata.get("ownerReferences") or ():
            if wanted := self._templates.get((owner["kind"], metadata["namespace"], owner["name"])):
                return wanted != fingerprint(dig(revision, "spec", "template"))
        return False


async def take_snapshot(connection: Connection, progress: Callable[[str], None]) -> Snapshot:
    snapshot, trimmer = Snapshot([], []), Trimmer()
    # What a pod needs is made before it, so listing that later leaves no pod without it.
    kinds = dict.fromkeys((*_WORKLOAD_KINDS, Pod.kind, *all_kinds()))
    async with Client(connection) as client:
        for kind in kinds:
            progress(f"Listing {kind.plural}")
            try:
                snapshot.encoded.extend(await _list_patiently(client, kind, trimmer))
            except ApiError as error:
                if await is_absent(client, kind, error):
                    continue
                if error.status != HTTPStatus.FORBIDDEN or kind in (Node.kind, Pod.kind):
                    raise MoorageError(f"cannot list {kind.plural}: {error}") from None
                snapshot.forbidden.append(kind)
    return snapshot


async def _list_patiently(client: Client, kind: Kind, trimmer: Trimmer) -> list[bytes]:
    def trimmed(raw: Raw) -> bytes:
        return msgspec.json.encode(trimmer.trim(kind, decode_reply(raw, Json)))

    attempts = count(1)
    while True:
        try:
            return [trimmed(raw) async for page in list_pages(client, kind) for raw in page.items]
        except ApiError as error:
            if error.status not in _PASSING or next(attempts) == _ATTEMPTS:
                raise
            await asyncio.sleep(error.retry_after)
