"""Sort documents into a hub and its members."""

import re
from collections.abc import Mapping, Sequence

from moorage.api.errors import FieldError, InputError
from moorage.api.karmada.clusters import ANY, MEMBER, MemberCluster
from moorage.api.meta.objects import Document, read_metadata
from moorage.api.meta.times import format_time
from moorage.api.meta.wire import shown
from moorage.simulation.apiserver.apply import LABEL_RULE, is_label, load
from moorage.simulation.apiserver.store import Cluster
from moorage.simulation.kinds import Reference, type_meta
from moorage.simulation.subjects import split_member

EVERY_API = [{"groupVersion": ANY, "resources": [{"name": ANY, "kind": ANY}]}]
_MAY_BE_MARKED = re.compile(re.escape(MEMBER).replace("/", r"\\?/").encode()).search
_NAME_RULE = f"is not a cluster's name; {LABEL_RULE}"


def load_fleet(
    documents: Sequence[Document],
    given: Mapping[str, Sequence[Document]],
    *,
    now: float,
    namespace: str = "default",
    delete: Sequence[str] = (),
) -> tuple[Cluster, dict[str, Cluster]]:
    """Return the hub, and each member that has objects, by name.

    A member gets the documents that are `given` for it, then those that are annotated with its
    name. An entry of `delete` names a member's object if it is written `MEMBER:Kind/name`.
    """
    for name in given:
        if not is_label(name):
            raise InputError(f"--cluster: {shown(name)} {_NAME_RULE}.")
    places = {"": list[Document](), **{name: list(given[name]) for name in given}}
    for document in documents:
        places.setdefault(_member_of(document), []).append(document)
    to_delete: dict[str, list[str]] = {name: [] for name in places}
    for subject in delete:
        name, rest = split_member(subject)
        if name not in places:
            raise InputError(f"{shown(subject)} matches nothing; no object is in {shown(name)}")
        to_delete[name].append(rest)
    members = {
        name: load(places[name], now=now, namespace=namespace, delete=to_delete[name])
        for name in sorted(places)
    }
    hub = members.pop("")
    deleted = {Reference.to(removal.stored.record) for removal in hub.removed}
    for name in given:
        reference = Reference(MemberCluster.kind.group, MemberCluster.kind.name, "", name)
        if reference not in deleted and not hub.find(reference):
            _register(hub, name)
    return hub, members


def _member_of(document: Document) -> str:
    raw = document.json
    if not _MAY_BE_MARKED(memoryview(raw)):
        return ""
    try:
        name = read_metadata(raw).annotations.get(MEMBER, "")
    except FieldError:
        return ""  # The error is reported when the document is loaded.
    if name and not is_label(name):
        where = f"{document.origin}: {document.kind}: metadata.annotations.{MEMBER}"
        raise InputError(f"{where}: {shown(name)} {_NAME_RULE}")
    return name


def _register(hub: Cluster, name: str) -> None:
    ready = {"type": "Ready", "status": "True", "reason": "ClusterReady", "message": ""}
    conditions = [ready | {"lastTransitionTime": format_time(hub.now)}]
    status = {"conditions": conditions, "apiEnablements": EVERY_API}
    cluster = {"metadata": {"name": name}, "spec": {"syncMode": "Pull"}, "status": status}
    hub.create(type_meta(MemberCluster) | cluster)
