"""Decodes the objects that the API server has stored, even malformed ones.

A malformed pod, node or reservation may still use resources or keep pods away, so a cautious
placeholder replaces it. The placeholder depends only on the object, so a restart gives the same.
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
from moorage.api.meta.objects import Json, Kind, Object
from moorage.api.meta.wire import decode
from moorage.kube.client.rest import ObjectIdentity, identity_of

# The parser's cache is small, because token volumes' names make most stored pods unique.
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
        """Return the object. If it is malformed, report it and return a placeholder or None."""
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
    """Remove conditions' null timestamps, because a null makes decoding ten times slower."""
    text = bytes(raw).replace(b'"lastProbeTime":null,', b"")
    return Raw(text.replace(b',"lastTransitionTime":null', b""))


def _bare_pod(pod: Json) -> Json:
    """Strip a pod whose requests are unreadable to what is needed to tell it why it waits."""
    spec: Json = _only(pod.get("spec"), "nodeName", "schedulerName") | {"containers": [{}]}
    status = _only(pod.get("status"), "phase", "conditions", "nominatedNodeName")
    return {"metadata": pod["metadata"], "spec": spec, "status": status}


def _full_node(node: Json) -> Json:
    """Return a node with no capacity, so that its pods and reservations still count."""
    return {"metadata": node["metadata"], "spec": {"unschedulable": True}}


def _closed_reservation(reservation: Json) -> Json:
    """Return a reservation that holds what its status says, but no pod or scheduler may use."""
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
