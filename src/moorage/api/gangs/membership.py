"""Read which gang a pod belongs to, and what the pod itself says about that gang."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote, unquote

from msgspec import Struct

from moorage.api.core.pod_spec import PodSpec, PodTemplate
from moorage.api.errors import FieldError
from moorage.api.meta.selectors import Labels
from moorage.api.meta.wire import decode, shown

# A form is named by the kind of the object that declares its gangs, as `KIND.GROUP`.
KUBERNETES = "PodGroup.scheduling.k8s.io"
WORKLOAD = "Workload.scheduling.k8s.io"
SCHEDULER_PLUGINS = "PodGroup.scheduling.x-k8s.io"
KOORDINATOR = "PodGroup.scheduling.sigs.k8s.io"
VOLCANO = "PodGroup.scheduling.volcano.sh"

BOUND_WITH = "moorage.dev/bound-with"
SCHEDULER_PLUGINS_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_GROUP = "scheduling.k8s.io/group-name"
VOLCANO_TASK = "volcano.sh/task-spec"
_KOORDINATOR_LABEL = "pod-group.scheduling.sigs.k8s.io"
_GANG = "gang.scheduling.koordinator.sh"
KOORDINATOR_NAME = f"{_GANG}/name"
_MINIMUM, _GROUPS = f"{_GANG}/min-available", f"{_GANG}/groups"
_MATCH_POLICY, _NETWORK = f"{_GANG}/match-policy", f"{_GANG}/network-topology-spec"
_KUEUE = "kueue.x-k8s.io"
_REQUIRED_TOPOLOGY = f"{_KUEUE}/podset-required-topology"
_PREFERRED_TOPOLOGY = f"{_KUEUE}/podset-preferred-topology"
_SLICE_TOPOLOGY = f"{_KUEUE}/podset-slice-required-topology"
_ADMITTED_BY_KUEUE = f"{_KUEUE}/workload"

GANG_ANNOTATIONS = (
    VOLCANO_GROUP, VOLCANO_TASK, KOORDINATOR_NAME, _MINIMUM, _GROUPS, _MATCH_POLICY, _NETWORK,
    _REQUIRED_TOPOLOGY, _PREFERRED_TOPOLOGY, _SLICE_TOPOLOGY, _ADMITTED_BY_KUEUE,
)  # fmt: skip
_MAY_NAME_A_GANG = re.compile(rb"[gG]roup|gang\.|workloadRef").search

GroupKey = tuple[str, str, str]  # The form, namespace and name of an object that declares gangs.


class GangKey(Struct, frozen=True, cache_hash=True, order=True, gc=False):
    """Names a gang. Only a Workload declares several, by an entry's name and a replica key."""

    form: str
    namespace: str
    name: str
    entry: str = ""
    replica: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.namespace, self.name, self.entry, self.replica)))

    @property
    def group(self) -> GroupKey:
        return self.form, self.namespace, self.name

    @property
    def text(self) -> str:
        """The whole key, as an annotation holds it."""
        parts = self.form, self.namespace, self.name, self.entry, self.replica
        return "/".join(quote(part, safe="") for part in parts).rstrip("/")

    @classmethod
    def parse(cls, text: str) -> "GangKey":
        """Read `text`. Anything else gives a key that no gang has."""
        return cls(*map(unquote, f"{text}////".split("/")[:5]))


class Membership(Struct, frozen=True, gc=False):
    """Holds a pod's gang, and the rules that come from the pod and not from a PodGroup."""

    key: GangKey
    minimum: int = 0  # Koordinator's pods may give this, and then need no PodGroup.
    role: str = ""  # Volcano sets minimums by task.
    topology_key: str = ""  # Kueue's holds only for the members that carry it.
    problem: str = ""  # If set, this says what cannot be honoured, and the gang stays pending.
    unheeded: tuple[str, ...] = ()  # These have no effect, which users are told.


def parse_membership(
    spec: PodSpec, namespace: str, labels: Labels, annotations: Labels
) -> Membership | None:
    """Return a pod's membership. If it names gangs in several forms, the first form counts."""
    key = next(_gang_keys(spec, namespace, labels, annotations), None)
    if key is None:
        return None
    minimum, problem, unheeded = 0, "", tuple[str, ...]()
    if key.form == KOORDINATOR:
        problem, unheeded = koordinator_extras(annotations, namespace, key.name)
        if given := labels.get(f"{_KOORDINATOR_LABEL}/min-available") or annotations.get(_MINIMUM):
            minimum = int(given) if _is_number(given, digits=9) else 0
            if not minimum:
                problem = f"its min-available must be a number above 0, not {shown(given)}"
    # Once Kueue has admitted a pod, it has chosen the domains, and written them into the selectors.
    kueue = {} if _ADMITTED_BY_KUEUE in annotations else annotations
    if _SLICE_TOPOLOGY in kueue:
        problem = f"Moorage does not place slices of a gang (annotation {_SLICE_TOPOLOGY})"
    if _PREFERRED_TOPOLOGY in kueue:
        unheeded += (f"annotation {_PREFERRED_TOPOLOGY}",)
    role = annotations.get(VOLCANO_TASK, "")
    return Membership(key, minimum, role, kueue.get(_REQUIRED_TOPOLOGY, ""), problem, unheeded)


def template_membership(template: bytes, namespace: str) -> Membership | None:
    """Return the membership of a pod template's pods. A template that is not valid has none."""
    if _MAY_NAME_A_GANG(template):
        with suppress(FieldError):
            parsed = decode(template, PodTemplate)
            labels, annotations = parsed.metadata.labels, parsed.metadata.annotations
            return parse_membership(parsed.spec, namespace, labels, annotations)
    return None


def koordinator_extras(
    annotations: Labels, namespace: str, name: str
) -> tuple[str, tuple[str, ...]]:
    """Return what a pod or PodGroup asks that holds its gang, and what merely has no effect."""
    problem = ""
    if annotations.get(_NETWORK):
        problem = f"Moorage does not read network topologies (annotation {_NETWORK})"
    elif not _names_only(annotations.get(_GROUPS) or "[]", f"{namespace}/{name}"):
        problem = f"Moorage does not bind several gangs together (annotation {_GROUPS})"
    is_like_ours = annotations.get(_MATCH_POLICY, "") in ("", "waiting-and-running")
    return problem, () if is_like_ours else (f"annotation {_MATCH_POLICY}",)


def _names_only(groups: str, own: str) -> bool:
    with suppress(ValueError, RecursionError):
        return json.loads(groups) in ([], [own])
    return False


def _gang_keys(
    spec: PodSpec, namespace: str, labels: Labels, annotations: Labels
) -> Iterator[GangKey]:
    if spec.scheduling_group:
        yield GangKey(KUBERNETES, namespace, spec.scheduling_group.pod_group_name)
    if named := spec.workload_ref:
        yield GangKey(WORKLOAD, namespace, named.name, named.pod_group, named.pod_group_replica_key)
    for form, name in (
        (SCHEDULER_PLUGINS, labels.get(SCHEDULER_PLUGINS_LABEL)),
        (KOORDINATOR, labels.get(_KOORDINATOR_LABEL)),
        (KOORDINATOR, labels.get(f"{_KOORDINATOR_LABEL}/name")),
        (KOORDINATOR, annotations.get(KOORDINATOR_NAME)),
        (VOLCANO, annotations.get(VOLCANO_GROUP)),
    ):
        if name:
            yield GangKey(form, namespace, name)


class BoundWith(Struct, frozen=True, gc=False):
    """A binding's note on its pod, of when its gang's bindings began and of others among them."""

    began: int  # In milliseconds since 1970.
    uids: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join((str(self.began), *self.uids))


def parse_bound_with(annotations: Labels) -> BoundWith | None:
    began, *uids = annotations.get(BOUND_WITH, "").split(" ")
    return BoundWith(int(began), tuple(uids)) if _is_number(began, digits=15) else None


def _is_number(text: str, digits: int) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= digits
