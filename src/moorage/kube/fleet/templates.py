"""Caches the hub's pod templates, since a binding has only requests and node constraints."""

from collections.abc import Iterable
from functools import partial

from msgspec import Raw

from moorage.api.core.workloads import ABSENT
from moorage.api.karmada.bindings import ResourceBinding
from moorage.api.kinds import TEMPLATE_KINDS
from moorage.api.meta.objects import Deleted, Event, Json, Kind, Object
from moorage.api.meta.wire import Wire, decode
from moorage.kube.client.list_watch import ObjectIdentity
from moorage.kube.client.rest import Client, decode_reply
from moorage.kube.informer import EventHandler, Informer


class _Spec(Wire, frozen=True):
    template: Raw = ABSENT


class _Workload(Wire, frozen=True):
    metadata: ObjectIdentity
    spec: _Spec = _Spec()


class _Template(Object, frozen=True, kw_only=True):
    workload_kind: Kind
    json: bytes


class PodTemplates:
    def __init__(self) -> None:
        self._known: dict[tuple[str, ...], bytes] = {}

    def informers(self, client: Client, handler: EventHandler) -> list[Informer]:
        return [Informer(client, kind, partial(_parse, kind), handler) for kind in TEMPLATE_KINDS]

    def observe(self, events: Iterable[Event]) -> bool:
        """Apply the events, and return whether any template is new or has changed."""
        is_new = False
        for event in events:
            template = event.last if isinstance(event, Deleted) else event
            assert isinstance(template, _Template)
            key = template.workload_kind.api_version, template.workload_kind.name, *template.key
            before = self._known.pop(key, None)
            if template is event:
                self._known[key] = template.json
                is_new |= template.json != before
        return is_new

    def find(self, binding: ResourceBinding) -> Json | None:
        resource = binding.resource
        json = self._known.get(
            (resource.api_version, resource.kind, binding.namespace, resource.name)
        )
        return decode(json, Json) if json else None


def _parse(kind: Kind, raw: Raw) -> _Template:
    workload = decode_reply(raw, _Workload)
    metadata, json = workload.metadata, bytes(workload.spec.template)
    return _Template(
        metadata.name,
        metadata.namespace,
        metadata.uid,
        metadata.resource_version,
        workload_kind=kind,
        json=json,
    )
