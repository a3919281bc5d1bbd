"""Recognise the files in a folder that are not manifests, and say that they were skipped."""

import re
from collections.abc import Sequence

from moorage.api.meta.objects import Document, Note

_NAMES_SHOWN = 5
_KUSTOMIZE = "kustomize.config.k8s.io"
# These look like objects, but configure a program: no API server stores them.
_TOOL_GROUPS = frozenset(
    {
        _KUSTOMIZE,
        "k3d.io",
        "kind.x-k8s.io",
        "kubeadm.k8s.io",
        "kubelet.config.k8s.io",
        "kubeproxy.config.k8s.io",
        "kubescheduler.config.k8s.io",
        "skaffold",
    }
)
_KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml")
KUSTOMIZE_FIX = "Build it first, as in `kubectl kustomize FOLDER | moorage plan -`."


def is_tool_configuration(document: Document) -> bool:
    is_kubeconfig = (document.api_version, document.kind) == ("v1", "Config")
    return is_kubeconfig or document.api_version.partition("/")[0] in _TOOL_GROUPS


def is_kustomization(file: str) -> bool:
    return file.lower().endswith(_KUSTOMIZATION_NAMES)


def resembles_manifest(text: bytes) -> bool:
    """Whether text that cannot be parsed was plainly meant to hold objects."""
    keys = (b"apiVersion", b"kind", b"metadata")
    return sum(bool(re.search(key + rb"[\"']?[ \t]*+:", text)) for key in keys) > 1


def skipped_notes(files: Sequence[str]) -> list[Note]:
    notes = []
    if kustomizations := [file for file in files if is_kustomization(file)]:
        text = f"{_some_of(kustomizations)}: Kustomize's changes are not applied. {KUSTOMIZE_FIX}"
        notes.append(Note("skipped", text))
    if others := [file for file in files if not is_kustomization(file)]:
        notes.append(Note("skipped", f"{_some_of(others)}: no Kubernetes manifest."))
    return notes


def _some_of(files: Sequence[str]) -> str:
    shown = ", ".join(files[:_NAMES_SHOWN])
    return f"{shown} and {len(files) - _NAMES_SHOWN} more" if len(files) > _NAMES_SHOWN else shown
