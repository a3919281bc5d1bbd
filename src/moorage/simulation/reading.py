"""From JSON of any kind to a stored object."""

from msgspec import Raw

from moorage.api.core import classes
from moorage.api.core.pod import Pod
from moorage.api.core.workloads import WORKLOADS, parse_workload
from moorage.api.kinds import KINDS, POOL_KINDS, ObjectParser, Parse
from moorage.api.meta.objects import Metadata, Object
from moorage.api.meta.wire import Wire, decode
from moorage.simulation.apiserver.stored import StoredObject
from moorage.simulation.kinds import KARMADA, karmada_parsers

_CLASS_PARSERS: dict[type[Object], Parse] = {
    classes.PriorityClass: classes.parse_priority_class,
    classes.RuntimeClass: classes.parse_runtime_class,
    classes.LimitRange: classes.parse_limit_range,
}
ENGINE_KINDS = frozenset(KINDS + POOL_KINDS)


class _Bare(Wire, frozen=True):
    metadata: Metadata = Metadata()


def read_metadata(raw: Raw) -> Metadata:
    return decode(raw, _Bare).metadata


def read_object(parser: ObjectParser, of: type[Object], raw: Raw, namespace: str) -> StoredObject:
    """Raises `FieldError` if the object breaks its schema."""
    if of is Pod:
        pod = parser.pods.parse(raw, namespace)
        return StoredObject(pod, raw, pod, pod.shape.owners)
    metadata = read_metadata(raw)
    if of.kind in ENGINE_KINDS:
        record = parser.parse(of.kind, raw, namespace)
    elif of in _CLASS_PARSERS:
        record = _CLASS_PARSERS[of](raw, namespace)
    elif of.kind.group.endswith(KARMADA) and of in karmada_parsers():
        record = karmada_parsers()[of](raw, namespace)
    else:
        record = of(**metadata.identity(namespace if of.kind.namespaced else ""))
    workload = parse_workload(of, raw) if of in WORKLOADS else None
    return StoredObject(record, raw, record, metadata.owner_references, workload=workload)
