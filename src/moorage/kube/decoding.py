"""Read what the API server has stored, even where it is malformed.

A malformed object may still hold room or keep pods out, so where it matters a cautious stand-in
takes its place. A stand-in follows from the object alone, and so is the same after a restart.
"""

from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec import Raw

from moorage.api.core.node import Node
from moorage.api.core.pod import Pod
from moorage.api.core.pod_parser import PodParser
from moorage.api.errors import FieldError
from moorage.api.kinds import ObjectParser
from moorage.api.koordinator.reservation import Reservation
from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Kind, Object
from moorage.api.meta.wire import decode
from moorage.kube.client.list_watch import ObjectIdentity, identity_of

# Stored pods differ in the name of their token volume, so few are the same to the byte.
_MEMO_BYTES = 2**18
_WITH_UNSET_TIMES = (Pod.kind, Node.kind)
_NOBODY = "moorage.dev/nobody"

MalformedHandler = Callable[[Kind, ObjectIdentity, str], None]


class LenientParser:
    def __init__(self, report: MalformedHandler) -> None:
        self.pods = PodParser(_MEMO_BYTES)
        self._parser = ObjectParser(self.pods)
        self._report = report

    def parse(self, kind: Kind, raw: Raw) -> Object | None:
        """None if nothing can be made of it."""
        if kind in _WITH_UNSET_TIMES:
            raw = _without_unset_times(raw)
        try:
            return self._parser.parse(kind, raw)
        except FieldError as error:
            problem = str(error)
        self._report(kind, identity_of(raw), problem)
        with suppress(FieldError):
            if kind == Pod.kind:
                return self._salvage_pod(raw, problem)
            if placeholder := _PLACEHOLDERS.get(kind):
                return self._parser.parse(kind, _encode(placeholder(decode(raw, Json))))
        return None

    def _salvage_pod(self, raw: Raw, problem: str) -> Pod:
        try:
            return self.pods.salvage(raw, problem)
        except FieldError:
            return self.pods.salvage(_encode(_bare_pod(decode(raw, Json))), problem)


def _without_unset_times(raw: Raw) -> Raw:
    """The API server spells these as null, and a null makes decoding ten times slower."""
    text = bytes(raw).replace(b'"lastProbeTime":null,', b"")
    return Raw(text.replace(b',"lastTransitionTime":null', b""))


def _bare_pod(pod: Json) -> Json:
    """Its very requests cannot be read. It can still be told why it waits."""
    spec: Json = _only(pod.get("spec"), "nodeName", "schedulerName") | {"containers": [{}]}
    status = _only(pod.get("status"), "phase", "conditions", "nominatedNodeName")
    return {"metadata": pod["metadata"], "spec": spec, "status": status}


def _full_node(node: Json) -> Json:
    """It has no room, but its pods still count in its zone and its reservations live on."""
    return {"metadata": node["metadata"], "spec": {"unschedulable": True}}


def _closed_reservation(reservation: Json) -> Json:
    """It holds what its status says, takes no owner, and is no scheduler's to change."""
    spec = {
        "template": {"spec": {"schedulerName": _NOBODY}},
        "owners": [{"object": {"name": _NOBODY}}],
        "ttl": "0",
        "allocateOnce": False,
        "unschedulable": True,
    }
    return {
        "metadata": reservation["metadata"] | {"annotations": {}},
        "spec": spec,
        "status": _only(reservation.get("status"), "phase", "nodeName", "allocatable"),
    }


_PLACEHOLDERS = {Node.kind: _full_node, Reservation.kind: _closed_reservation}


def _only(fields: Json | None, *names: str) -> Json:
    return {name: fields[name] for name in names if fields and name in fields}


def _encode(value: Json) -> Raw:
    return Raw(msgspec.json.encode(value))
