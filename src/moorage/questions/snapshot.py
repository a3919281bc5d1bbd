"""List a live cluster's objects for `moorage snapshot`, keeping only the fields a plan reads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.selecting import ReplicaSet
from moorage.api.core.workloads import WORKLOADS, Deployment, Rollout
from moorage.api.errors import FieldError, MoorageError
from moorage.api.karpenter.node_class import AutoModeNodeClass, EC2NodeClass
from moorage.api.karpenter.node_overlay import NodeOverlay
from moorage.api.kinds import DEVICE_KINDS, GANG_KINDS, KARMADA_SUFFIX, LOAD_KINDS, all_kinds
from moorage.api.meta.objects import Json, Kind
from moorage.api.meta.wire import Wire
from moorage.api.moorage import workload_kind
from moorage.api.moorage.placeholder import PLACEHOLDER
from moorage.api.snapshot_fields import SNAPSHOT, object_fields
from moorage.kube.client.connection import Connection
from moorage.kube.client.listing import is_absent, list_all, served_version
from moorage.kube.client.rest import ApiError, Client, decode_reply
from moorage.questions.unlisted import unlisted_document
from moorage.simulation.apiserver.names import fingerprint
from moorage.simulation.json_values import branch, dig
from moorage.simulation.kinds import BUILT_IN_OPERATORS, GroupKind
from moorage.simulation.operators.registry import built_in, taught_by
from moorage.simulation.operators.snapshots import ReadFields

_SUPERSEDED = "moorage.dev/superseded"
_WORKLOAD_KINDS = [workload.kind for workload in WORKLOADS]
_POD_TEMPLATE = Kind("", "v1", "PodTemplate", "podtemplates")
_ADDED_LATER = EC2NodeClass.kind, AutoModeNodeClass.kind, NodeOverlay.kind, *DEVICE_KINDS
_CONFIDENTIAL_KINDS = ("Secret", "ConfigMap")
_DEPENDENCIES = "resourcebinding.karmada.io/dependencies"  # It lists what a workload mounts.
_LATER_ON_A_HUB = {
    ("policy.karmada.io", "FederatedResourceQuota"),
    ("work.karmada.io", "ClusterResourceBinding"),
}


class Snapshot(Struct, frozen=True):
    encoded: list[bytes]  # Each object is kept as JSON, which takes far less memory than a dict.
    forbidden: list[Kind]

    def objects(self) -> Iterator[Json]:
        yield from map(msgspec.json.decode, self.encoded)
        if self.forbidden:
            yield unlisted_document(self.forbidden)

    @property
    def lacks_essentials(self) -> bool:
        """Whether it lacks a kind that even the oldest role for snapshots allows."""
        later = {*LOAD_KINDS, *((kind.group, kind.name) for kind in (*_ADDED_LATER, *GANG_KINDS))}
        later |= _LATER_ON_A_HUB
        known = (kind for kind in self.forbidden if kind in all_kinds())
        return any((kind.group, kind.name) not in later for kind in known)


class Trimmer:
    """Cuts objects down. Give it Deployments first, then Rollouts, then their ReplicaSets."""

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
            # Its template may differ from the current one only in fields that are cut, so mark it.
            branch(kept, "spec", "template", "metadata", "annotations")[_SUPERSEDED] = "true"
        return kept

    def _remember(self, kind: Kind, whole: Json) -> None:
        """Record a hash of the uncut pod template. A Rollout may use that of a Deployment."""
        namespace, name = (dig(whole, "metadata", field) for field in ("namespace", "name"))
        referenced = Deployment.kind.name, namespace, dig(whole, "spec", "workloadRef", "name")
        own = fingerprint(dig(whole, "spec", "template"))
        self._templates[kind.name, namespace, name] = self._templates.get(referenced, own)

    def _is_superseded(self, revision: Json) -> bool:
        """Whether a ReplicaSet's pod template differs from its owner's current one."""
        metadata = revision["metadata"]
        for owner in metadata.get("ownerReferences") or ():
            if wanted := self._templates.get((owner["kind"], metadata["namespace"], owner["name"])):
                return wanted != fingerprint(dig(revision, "spec", "template"))
        return False


def trim_custom(reads: str, whole: Json) -> Json:
    """Cut down an operator's object to the fields that are named in `reads`."""
    kept = {field: whole[field] for field in ("apiVersion", "kind")}
    kept |= ReadFields(reads).of_object(whole)
    branch(kept, "metadata", "annotations")[SNAPSHOT] = "true"
    return kept


async def take_snapshot(connection: Connection, progress: Callable[[str], None]) -> Snapshot:
    snapshot, trimmer = Snapshot([], []), Trimmer()
    # A pod's node and volumes exist before it does, so listing them after the pods misses none.
    kinds = dict.fromkeys((*_WORKLOAD_KINDS, Pod.kind, *all_kinds()))
    async with Client(connection) as client:

        async def take(kind: Kind, trim: Callable[[Json], Json]) -> list[bytes]:
            progress(f"Listing {kind.plural}")
            served = kind
            try:
                served = await served_version(client, kind)
                encoded = await list_all(client, served, partial(_trim_page, served, trim))
            except ApiError as error:
                if await is_absent(client, served, error):
                    return []
                if error.status != HTTPStatus.FORBIDDEN or kind in (Node.kind, Pod.kind):
                    raise MoorageError(f"cannot list {kind.plural}: {error}") from None
                snapshot.forbidden.append(kind)
                return []
            snapshot.encoded.extend(encoded)
            return encoded

        for kind in kinds:
            await take(kind, partial(trimmer.trim, kind))
        taught = await take(workload_kind.KIND, object_fields("spec"))
        for kind, reads in (await _find_operators_kinds(client, taught)).items():
            await take(kind, partial(trim_custom, reads))
    return snapshot


class _Version(Wire, frozen=True):
    version: str = ""


class _Resource(Wire, frozen=True):
    name: str = ""
    kind: str = ""


class _Discovery(Wire, frozen=True):
    """Holds either a group's versions, with the preferred one first, or a version's resources."""

    versions: tuple[_Version, ...] = ()
    resources: tuple[_Resource, ...] = ()


async def _find_operators_kinds(client: Client, taught: list[bytes]) -> dict[Kind, str]:
    """Return the operators' kinds that the cluster serves, each with the fields that are read."""
    served: dict[str, dict[str, Kind]] = {"": {"PodTemplate": _POD_TEMPLATE}}

    async def find(key: GroupKind) -> Kind | None:
        if key[0] not in served:
            served[key[0]] = await _discover(client, key[0])
        return served[key[0]].get(key[1])

    operators = {key: built_in(key) for key in sorted(BUILT_IN_OPERATORS) if await find(key)}
    for encoded in taught:
        with suppress(FieldError):  # A plan of the snapshot reports it.
            operators.update([taught_by(encoded, "")])
    found: dict[Kind, str] = {}
    for key, operator in operators.items():
        for wanted in (key, *operator.related):
            if (kind := await find(wanted)) and kind not in all_kinds():
                found[kind] = operator.reads
    return found


async def _discover(client: Client, group: str) -> dict[str, Kind]:
    """Return a group's kinds by name, each in the best version that serves it."""
    kinds: dict[str, Kind] = {}
    path = f"/apis/{quote(group, safe='')}"
    try:
        for served in decode_reply(await client.request("GET", path), _Discovery).versions:
            reply = await client.request("GET", f"{path}/{quote(served.version, safe='')}")
            for resource in decode_reply(reply, _Discovery).resources:
                if "/" not in resource.name:
                    kind = Kind(group, served.version, resource.kind, resource.name)
                    kinds.setdefault(resource.kind, kind)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise MoorageError(f"cannot find the kinds of {group}: {error}") from None
    return kinds


def _trim_page(kind: Kind, trim: Callable[[Json], Json], items: Iterable[Raw]) -> Iterator[bytes]:
    header = {"apiVersion": kind.api_version, "kind": kind.name}
    for whole in (decode_reply(raw, Json) for raw in items):
        is_unbound_pod = kind == Pod.kind and not dig(whole, "spec", "nodeName")
        if is_unbound_pod and dig(whole, "metadata", "labels", PLACEHOLDER):
            continue
        if kept := _without_secrets(whole) if kind.group.endswith(KARMADA_SUFFIX) else whole:
            yield msgspec.json.encode(trim(header | kept))


def _without_secrets(whole: Json) -> Json | None:
    """Remove Secrets and ConfigMaps from a Karmada object. Return None if it is only for them."""
    if dig(whole, "spec", "resource", "kind") in _CONFIDENTIAL_KINDS:
        return None
    (dig(whole, "metadata", "annotations") or {}).pop(_DEPENDENCIES, None)
    if selectors := dig(whole, "spec", "resourceSelectors"):
        selectors[:] = [
            entry for entry in selectors if entry.get("kind") not in _CONFIDENTIAL_KINDS
        ]
        return whole if selectors else None
    return whole
