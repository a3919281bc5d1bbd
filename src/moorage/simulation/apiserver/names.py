"""Generated uids, names and template hashes. The same input always gets the same ones.

Templates are hashed by meaning, since an API server adds defaults and rewrites quantities.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import count
from typing import Any

import msgspec
from msgspec.structs import replace

from moorage.api.core.pod_spec import PodSpec
from moorage.api.core.workloads import HASH_LABELS
from moorage.api.errors import FieldError
from moorage.api.meta.objects import Json
from moorage.api.meta.quantity import parse_millis
from moorage.simulation.json_values import dig

# Kubernetes leaves out vowels, so that no word is spelt by chance.
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_PAIRS = [first + second for first in _ALPHABET for second in _ALPHABET]
_SUFFIXES = len(_ALPHABET) ** 5
_STRIDE = 8_868_113  # This shares no factor with _SUFFIXES, so stepping by it visits every suffix.
_LONGEST_PREFIX = 58

# These are the API server's defaults. A key is a field's name, or its parent's and its own.
_DEFAULTS: dict[str | tuple[str, str], object] = {
    "defaultMode": 420, "divisor": "0", "dnsPolicy": "ClusterFirst", "expirationSeconds": 3600,
    "failureThreshold": 3, "initialDelaySeconds": 0, "periodSeconds": 10, "protocol": "TCP",
    "schedulerName": "default-scheduler", "scheme": "HTTP", "successThreshold": 1,
    "terminationGracePeriodSeconds": 30, "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File", "timeoutSeconds": 1, "volumeMode": "Filesystem",
    ("fieldRef", "apiVersion"): "v1", ("httpGet", "path"): "/", ("spec", "restartPolicy"): "Always",
}  # fmt: skip
QUANTITY_MAPS = {"limits", "overhead", "requests"}
_USER_MAPS = {"annotations", "labels", "matchLabels", "nodeSelector"}
# Everywhere else, an empty mapping means the same as none.
_MEANINGFUL_WHEN_EMPTY = {"labelSelector", "namespaceSelector"}
_ADDED_LABELS = {
    *HASH_LABELS.values(), "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name",
    "controller-uid", "job-name",
}  # fmt: skip


class NameGenerator:
    def __init__(self) -> None:
        self._uid_prefix = ""
        self._serials = count(1)
        self._names: dict[tuple[str, str], Iterator[str]] = {}
        self.reseed("")

    def reseed(self, facts: str) -> None:
        """Make later uids depend on `facts`, so that they differ from those of an earlier plan."""
        seed = _digest(self._uid_prefix + facts).hex()
        self._uid_prefix = f"{seed[:8]}-{seed[8:12]}-4{seed[12:15]}-8{seed[15:18]}-"

    def new_uid(self) -> str:
        return f"{self._uid_prefix}{next(self._serials):012x}"

    def names(self, namespace: str, prefix: str) -> Iterator[str]:
        """Return an iterator of names such as `generateName` gives, which repeats none."""
        key = namespace, prefix[:_LONGEST_PREFIX]
        if key not in self._names:
            self._names[key] = _suffixed(key[1])
        return self._names[key]


def short_hash(text: str) -> str:
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in _digest(text))


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=10).digest()


def _suffixed(prefix: str) -> Iterator[str]:
    for number in count(int.from_bytes(_digest(prefix)) % _SUFFIXES, _STRIDE):
        first, second = _PAIRS[number // 19683 % 729], _PAIRS[number // 27 % 729]
        yield f"{prefix}{first}{second}{_ALPHABET[number % 27]}"


def fingerprint(template: Json | None) -> str:
    """Return a hash that is equal for templates that make the same pods."""
    return _fingerprint_of(msgspec.json.encode(template or {}))


@lru_cache(maxsize=16)  # Every member of a fleet asks about the same template in turn.
def _fingerprint_of(template: bytes) -> str:
    return short_hash(json.dumps(_normalized(msgspec.json.decode(template), ""), sort_keys=True))


def make_same_pods(first: Json, second: Json) -> bool:
    """Say whether two templates have one fingerprint. Equal specs need not be normalized."""
    if first.get("spec") == second.get("spec"):
        first, second = first | {"spec": None}, second | {"spec": None}
    return bool(_normalized(first, "") == _normalized(second, ""))


def scheduling_key(spec: PodSpec) -> bytes:
    """Encode what scheduling reads of a spec, without its containers' names and images."""
    containers = tuple([replace(container, name="", image="") for container in spec.containers])
    return msgspec.json.encode(replace(spec, containers=containers))


def could_have_made(template: Json, pod: Json) -> bool:
    """Whether the pod has all that the template gives it. Admission may have added more."""
    return _contains(_normalized(pod, ""), _normalized(template, ""))


def _normalized(value: Any, name: str) -> Any:
    """Return the field `name` without defaults or empty values, and with quantities as numbers."""
    if isinstance(value, list):
        return [_normalized(item, name) for item in value]
    if not isinstance(value, dict):
        return amount_of(value) if name in ("sizeLimit", "divisor") else value
    if name in QUANTITY_MAPS:
        return {key: amount_of(item) for key, item in value.items()}
    if name in _USER_MAPS:
        return {key: item for key, item in value.items() if key not in _ADDED_LABELS}
    normalized = {}
    for key, item in value.items():
        if item is None or item is False or item == "" or _is_default(value, name, key):
            continue
        item = _normalized(item, key)
        if item not in ({}, []) or key in _MEANINGFUL_WHEN_EMPTY:
            normalized["serviceAccountName" if key == "serviceAccount" else key] = item
    return normalized


def _is_default(parent: Json, name: str, key: str) -> bool:
    if key == "imagePullPolicy":
        image = str(parent.get("image")).rpartition("/")[2]
        floats = ":" not in image or image.partition("@")[0].endswith(":latest")
        return bool(parent[key] == ("Always" if floats else "IfNotPresent"))
    return bool(parent[key] == _DEFAULTS.get(key, _DEFAULTS.get((name, key))))


def amount_of(quantity: Any) -> Any:
    """Return a quantity in thousandths, or anything else as it is."""
    try:
        return parse_millis(str(quantity), "")
    except FieldError:
        return quantity


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return all(_contains(dig(whole, key), item) for key, item in part.items())
    if isinstance(part, list):
        have = whole if isinstance(whole, list) else []
        return all(any(_contains(candidate, item) for candidate in have) for item in part)
    return bool(whole == part)
