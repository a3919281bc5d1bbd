"""Find scheduling fields that are misspelt or misplaced, and so have no effect."""

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache, lru_cache
from itertools import takewhile
from operator import eq
from unicodedata import normalize

from msgspec import Struct, inspect

from moorage.api.core import pod_spec
from moorage.api.core.node import Toleration
from moorage.api.koordinator.reservation import ReservationSpec
from moorage.api.meta.objects import Json, Metadata, OwnerReference


class Schema(Struct, frozen=True, eq=False):
    """A schema lists the keys that one mapping, or each mapping in a list, may have."""

    read: Mapping[str, "Schema | None"]  # The keys that scheduling reads, with their schemas.
    others: frozenset[str] = frozenset()  # These keys are valid, but scheduling ignores them.
    # Whether any other key is a mistake, because the whole mapping is about scheduling. Elsewhere
    # an unknown key may be a field of a newer Kubernetes.
    closed: bool = False

    def paths(self, path: str = "") -> Iterator[tuple[str, str]]:
        """Yield each field that is read here or below, with the path of its mapping."""
        for name, schema in self.read.items():
            yield name, path
            if schema:
                yield from schema.paths(f"{path}.{name}" if path else name)


def _schema(others: str, *leaves: str, **read: Schema | None) -> Schema:
    return Schema(dict.fromkeys(leaves) | read, frozenset(others.split()))


# The next two tables list the API's fields that these types do not declare. The schema of a type is
# closed unless the type is in `_OPEN`.
_OPEN: dict[type, str] = {
    pod_spec.PodSpec: """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy
        enableServiceLinks ephemeralContainers hostAliases hostIPC hostPID hostUsers hostname
        hostnameOverride imagePullSecrets os readinessGates restartPolicy securityContext
        serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
        terminationGracePeriodSeconds""",
    pod_spec.Container: """args command env envFrom imagePullPolicy lifecycle livenessProbe
        readinessProbe resizePolicy restartPolicyRules securityContext startupProbe stdin stdinOnce
        terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts
        workingDir""",
    Metadata: """deletionGracePeriodSeconds finalizers generateName generation managedFields
        selfLink""",
    pod_spec.PodTemplate: "",
}
_CLOSED: dict[type, str] = {
    pod_spec.ResourceRequirements: "claims",
    pod_spec.ContainerPort: "name",
    Toleration: "tolerationSeconds",
}
# These types declare too few of their fields for a schema to be derived from them.
_BY_HAND: dict[type, Schema | None] = {
    pod_spec.PodVolume: _schema("", "persistentVolumeClaim", "ephemeral"),
    pod_spec.Named: None,
    OwnerReference: None,
}


def _derive(info: inspect.Type) -> Schema | None:
    match info:
        case inspect.VarTupleType():
            return _derive(info.item_type)
        case inspect.UnionType():
            return next(filter(None, map(_derive, info.types)), None)
        case inspect.StructType(cls=declared) if declared in _BY_HAND:
            return _BY_HAND[declared]
        case inspect.StructType(cls=declared):
            read = {field.encode_name: _derive(field.type) for field in info.fields}
            others = _OPEN.get(declared) or _CLOSED.get(declared, "")
            return Schema(read, frozenset(others.split()), closed=declared not in _OPEN)
    return None


def _declared(struct: type[Struct]) -> Schema:
    schema = _derive(inspect.type_info(struct))
    assert schema
    return schema


_TEMPLATE = _declared(pod_spec.PodTemplate)
_METADATA = _TEMPLATE.read["metadata"]
_SELECTOR = Schema(dict.fromkeys(("matchLabels", "matchExpressions")), closed=True)
_ROLLING = "minReadySeconds revisionHistoryLimit"


def _object(spec: Schema | None, status: Schema | None = None) -> Schema:
    return _schema("apiVersion kind", metadata=_METADATA, spec=spec, status=status)


def _workload(others: str, *leaves: str, selector: Schema | None = _SELECTOR) -> Schema:
    return _object(_schema(others, *leaves, selector=selector, template=_TEMPLATE))


_TAINT = Schema(dict.fromkeys(("key", "value", "effect")), frozenset({"timeAdded"}), closed=True)

# The keys are an API group and a kind.
SCHEMAS: dict[tuple[str, str], Schema] = {
    ("", "Pod"): _object(_TEMPLATE.read["spec"]),
    ("", "Node"): _object(
        _schema(
            "configSource externalID podCIDR podCIDRs providerID", "unschedulable", taints=_TAINT
        ),
        _schema(
            """addresses config daemonEndpoints features nodeInfo phase runtimeHandlers
            volumesAttached volumesInUse""",
            *("allocatable", "capacity", "conditions", "images"),
        ),
    ),
    ("", "ReplicationController"): _workload("minReadySeconds", "replicas", selector=None),
    ("apps", "Deployment"): _workload(
        f"{_ROLLING} paused progressDeadlineSeconds strategy", "replicas"
    ),
    ("apps", "ReplicaSet"): _workload("minReadySeconds", "replicas"),
    ("apps", "StatefulSet"): _workload(
        f"""{_ROLLING} persistentVolumeClaimRetentionPolicy podManagementPolicy serviceName
        updateStrategy""",
        *("replicas", "ordinals", "volumeClaimTemplates"),
    ),
    ("apps", "DaemonSet"): _workload(f"{_ROLLING} updateStrategy"),
    ("batch", "Job"): _workload(
        """activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode managedBy
        manualSelector maxFailedIndexes podFailurePolicy podReplacementPolicy successPolicy
        scheduling ttlSecondsAfterFinished""",
        *("parallelism", "completions", "suspend"),
    ),
    ("argoproj.io", "Rollout"): _workload(
        f"{_ROLLING} analysis paused progressDeadlineSeconds restartAt strategy",
        *("replicas", "workloadRef"),
    ),
    ("scheduling.koordinator.sh", "Reservation"): _object(
        Schema({**_declared(ReservationSpec).read, "template": _TEMPLATE}, closed=True)
    ),
}


_INDEX = re.compile(r"\[\d+\]")
_LONGEST_KEY = 80
# So many mappings have these keys that a stray one gives no hint of where it belongs.
_COMMON = frozenset(
    ("name", "kind", "apiVersion", "uid", "image", "key", "value", "values", "operator", "effect")
)


def stray_fields(value: Json, schema: Schema) -> list[str]:
    """Return a warning for each key that scheduling would read, if it were written correctly."""
    found: list[str] = []
    _walk(value, schema, "", schema, found)
    return found


def _walk(mapping: Json, schema: Schema, path: str, root: Schema, found: list[str]) -> None:
    read = schema.read
    for key, value in mapping.items():
        if key not in read:
            if key not in schema.others and (
                advice := _advice(key[:_LONGEST_KEY], schema, path, root)
            ):
                found.append(f"{path}{key[:_LONGEST_KEY]} is ignored: {advice}")
        elif inner := read[key]:
            if isinstance(value, dict):
                _walk(value, inner, f"{path}{key}.", root, found)
            elif isinstance(value, list):
                for index, item in enumerate(value):
                    if isinstance(item, dict):
                        _walk(item, inner, f"{path}{key}[{index}].", root, found)


@lru_cache(maxsize=4096)
def _advice(key: str, schema: Schema, path: str, root: Schema) -> str:
    """Say what an unknown key was probably meant to be, or return "" if it may be harmless."""
    paths = _valid_paths(root)
    if key in paths:
        return f"it belongs {_nearest(paths[key], path)}."
    if meant := closest(key, (*schema.read, *sorted(schema.others))):
        return f"did you mean {meant}?" if meant in schema.read or schema.closed else ""
    if schema.closed:
        return f"the fields here are {', '.join(schema.read)}."
    if meant := closest(key, paths):
        return f"did you mean {meant}, {_nearest(paths[meant], path)}?"
    return "this kind has no such field." if key == "replicas" else ""


def closest(word: str, known: Iterable[str]) -> str:
    """Return the known word that `word` is most likely a misspelling of, or "" if there is none."""
    by_letters = {_letters(choice): choice for choice in known}
    matches = get_close_matches(_letters(word), by_letters, n=1, cutoff=0.8)
    return by_letters[matches[0]] if matches else ""


def _letters(word: str) -> str:
    return normalize("NFKC", word).lower().replace("_", "").replace("-", "")


@cache
def _valid_paths(root: Schema) -> dict[str, list[str]]:
    """Map each field's name to the paths of the mappings where it is valid."""
    paths: dict[str, list[str]] = {}
    for name, path in root.paths():
        if name not in _COMMON:
            paths.setdefault(name, []).append(path)
    return paths


def _nearest(paths: list[str], path: str) -> str:
    """Name the path in `paths` that is nearest to `path`, where the stray key was found."""
    steps = _INDEX.sub("", path).split(".")[:-1]

    def distance(valid_path: str) -> tuple[int, bool, int]:
        shared = sum(takewhile(bool, map(eq, steps, valid_path.split("."))))
        # Pods have `resources` too, but it is nearly always a container's that is meant.
        return -shared, ".containers" not in valid_path, valid_path.count(".")

    valid_path = min(paths, key=distance)
    return f"in {valid_path}" if valid_path else "at the top level"
