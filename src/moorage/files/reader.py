"""Read the objects in files, folders and standard input, skipping a folder's other files."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

from msgspec import Struct

from moorage.api.errors import InputError
from moorage.api.meta.objects import Document, Note
from moorage.files.errors import BinaryError, EmptyError, LimitError, NotAnObjectError, ParseError
from moorage.files.json import check_nesting, load_json
from moorage.files.limits import MIB, InputBudget, too_deep
from moorage.files.sources import Source, find_sources, load, to_utf8

_LARGEST_FORGIVEN_JSON = 8 * MIB
_JSON_START = re.compile(rb"\s*+[\[{]")
_QUOTED_FIRST_KEY = re.compile(rb'[\s\[]*+\{\s*+"')


class Reading(Struct):
    """Holds the objects in input order, and notes for the user about how they were read."""

    documents: list[Document]
    notes: list[Note]


def read(paths: Sequence[str | os.PathLike[str]], stdin: BinaryIO | None = None) -> Reading:
    """Read files, folders and `-`, which is `stdin` or else the process's standard input.

    Raises `InputError` for anything malformed or past a limit, and if there is no object at all.
    """
    budget = InputBudget()
    reading = Reading([], [])
    skipped: list[str] = []
    for source in find_sources(paths, budget):
        if source.in_folder:
            found = _read_if_manifest(source, budget)
        else:
            found = _read_named(source, stdin, budget)
        if found is None:
            skipped.append(source.name)
        else:
            reading.documents += found.documents
            reading.notes += found.notes
    reading.notes += _skipped_notes(skipped)
    if not reading.documents:
        raise _nothing_found(paths, reading.notes)
    return reading


def _read_named(source: Source, stdin: BinaryIO | None, budget: InputBudget) -> Reading:
    text = to_utf8(load(source, stdin, budget), source.name)
    try:
        found = _parse(text, source.name, budget)
    except NotAnObjectError:
        if not _is_kustomization(source.name):
            raise
    else:
        if not (_is_kustomization(source.name) and _only_configures_tools(found)):
            return found
    raise InputError(f"{source.name}: this is input for Kustomize. {_KUSTOMIZE_FIX}")


def _read_if_manifest(source: Source, budget: InputBudget) -> Reading | None:
    """Read a file that was found in a folder, or return None if it is not a manifest."""
    if not source.worth_opening:
        return None
    try:
        text = load(source, None, budget)
    except BinaryError:
        return None
    try:
        text = to_utf8(text, source.name)
        found = _parse(text, source.name, budget)
    except NotAnObjectError:
        return None
    except InputError as error:
        if isinstance(error, LimitError) or _resembles_manifest(text):
            raise
        return None
    return None if _only_configures_tools(found) else found


def _only_configures_tools(found: Reading) -> bool:
    return bool(found.documents) and all(map(_is_tool_configuration, found.documents))


def _parse(text: bytes, file: str, budget: InputBudget) -> Reading:
    try:
        parse = _parse_json_or_flow_yaml if _JSON_START.match(text) else _parse_yaml
        found = parse(text, file, budget)
    except RecursionError:
        raise too_deep(file) from None
    check_nesting(found.documents)
    return found


def _parse_json_or_flow_yaml(text: bytes, file: str, budget: InputBudget) -> Reading:
    try:
        return Reading(load_json(text, file), [])
    except ParseError as error:
        json_error = error
    if not _QUOTED_FIRST_KEY.match(text):  # It was written as YAML in flow style, not as JSON.
        return _parse_yaml(text, file, budget)
    # Like kubectl, forgive JSON its comments and trailing commas. But a large dump that was cut
    # short would take seconds and gigabytes to fail as YAML too.
    if len(text) <= _LARGEST_FORGIVEN_JSON:
        with suppress(ParseError):
            return _parse_yaml(text, file, budget)
    raise json_error


def _parse_yaml(text: bytes, file: str, budget: InputBudget) -> Reading:
    from moorage.files.yaml.reader import read_yaml  # rapidyaml is slow to import.

    return Reading(*read_yaml(text, file, budget))


def _nothing_found(paths: Sequence[str | os.PathLike[str]], notes: Sequence[Note]) -> InputError:
    names = ", ".join("<stdin>" if path == "-" else os.fspath(path) for path in paths)
    return EmptyError(
        f"{names or 'The input'}: no Kubernetes objects found. "
        "Give manifests, `helm template` output or a `kubectl get -o yaml` dump."
        + "".join(f" Skipped {note.text}" for note in notes)
    )


_NAMES_SHOWN = 5
# These look like objects, but configure a program: no API server stores them.
_TOOL_GROUPS = {"k3d.io", "kind.x-k8s.io", "kubeadm.k8s.io", "skaffold"} | {
    f"{tool}.config.k8s.io" for tool in ("kubelet", "kubeproxy", "kubescheduler", "kustomize")
}
_KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml")
_KUSTOMIZE_FIX = "Build it first, as in `kubectl kustomize FOLDER | moorage plan -`."


def _is_tool_configuration(document: Document) -> bool:
    is_kubeconfig = (document.api_version, document.kind) == ("v1", "Config")
    return is_kubeconfig or document.api_version.partition("/")[0] in _TOOL_GROUPS


def _is_kustomization(file: str) -> bool:
    return file.lower().endswith(_KUSTOMIZATION_NAMES)


def _resembles_manifest(text: bytes) -> bool:
    """Whether text that cannot be parsed was plainly meant to hold objects."""
    keys = (b"apiVersion", b"kind", b"metadata")
    return sum(bool(re.search(key + rb"[\"']?[ \t]*+:", text)) for key in keys) > 1


def _skipped_notes(files: Sequence[str]) -> list[Note]:
    notes = []
    if kustomizations := [file for file in files if _is_kustomization(file)]:
        text = f"{_some_of(kustomizations)}: Kustomize's changes are not applied. {_KUSTOMIZE_FIX}"
        notes.append(Note("skipped", text))
    if others := [file for file in files if not _is_kustomization(file)]:
        notes.append(Note("skipped", f"{_some_of(others)}: no Kubernetes manifest."))
    return notes


def _some_of(files: Sequence[str]) -> str:
    shown = ", ".join(files[:_NAMES_SHOWN])
    return f"{shown} and {len(files) - _NAMES_SHOWN} more" if len(files) > _NAMES_SHOWN else shown
