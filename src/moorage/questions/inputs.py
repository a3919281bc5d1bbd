"""From what the user gave to documents and a time."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from moorage.api.errors import FieldError, InputError
from moorage.api.meta.times import parse_time
from moorage.files import Reading, read
from moorage.files.json_reader import read_json
from moorage.files.nesting import check_nesting

Path = str | os.PathLike[str]
Source = Path | Mapping[str, Any]
Input = Source | Reading

_OBJECTS = "<objects>"


def gather(sources: Sequence[Input]) -> Reading:
    """Paths, objects and what has been read already, in the order given."""
    whole = Reading([], [])
    for part in _parts(sources):
        whole.documents += part.documents
        whole.notes += part.notes
    if not whole.documents:
        raise InputError("There is nothing to plan. Give paths, or Kubernetes objects as dicts.")
    return whole


def moment(now: str | None) -> float:
    """Whole seconds, as timestamps hold, so that planning the output again sees the same ages."""
    try:
        return int(time.time() if now is None else parse_time(now, "--now"))
    except FieldError as error:
        raise InputError(f"{error}.") from None


def _parts(sources: Sequence[Input]) -> Iterator[Reading]:
    def sort(source: Input) -> tuple[bool, bool]:
        return isinstance(source, str | os.PathLike), isinstance(source, Reading)

    for (are_paths, are_read), run in groupby(sources, sort):
        alike = list(run)
        if are_read:
            yield from cast(list[Reading], alike)
        else:
            yield read(cast(list[Path], alike)) if are_paths else _read_objects(alike)


def _read_objects(objects: list[Input]) -> Reading:
    try:
        text = msgspec.json.encode(objects, enc_hook=_as_dict)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{_OBJECTS}: must hold only what JSON can ({error}).") from None
    documents = [replace(each, line=0) for each in read_json(text, _OBJECTS)]
    check_nesting(documents)
    return Reading(documents, [])


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"found {type(value).__name__}")
    return dict(value)
