"""From what the user gave to documents and a time."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Literal, Protocol, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.api.errors import FieldError, InputError
from moorage.api.meta.times import format_time, parse_time
from moorage.files import Reading, read
from moorage.files.json import check_nesting, load_json
from moorage.simulation import Cluster

Path = str | os.PathLike[str]
Source = Path | Mapping[str, Any]
Input = Source | Reading

_OBJECTS = "<objects>"


class Progress(Protocol):
    def __call__(self, step: str, done: int = 0, total: int = 0) -> None: ...


class PlanRequest(Struct, frozen=True):
    sources: Sequence[Input]
    now: str | None = None
    namespace: str = "default"
    delete: Sequence[str] = ()
    strategy: Literal["spread", "pack"] = "spread"
    keep_nodes: bool = False
    clusters: Mapping[str, Sequence[Input]] = {}  # The objects of members, by name.
    pool: str | None = None
    nodes: Sequence[str] = ()  # Such as 3xm5.large.
    lose: Sequence[str] = ()  # Places.
    drain: Sequence[str] = ()

    def pinned(self) -> "PlanRequest":
        """One that can be planned twice, though the clock moves and a pipe is read only once."""
        return replace(
            self,
            now=format_time(parse_now(self.now)),
            sources=[read_inputs(self.sources)] if self.sources else [],
            clusters={name: [read_inputs(sources)] for name, sources in self.clusters.items()},
        )

    def add_capacity(self, cluster: Cluster) -> None:
        if self.pool is not None or self.nodes:
            from moorage.questions.added_capacity import add_capacity

            add_capacity(cluster, self.pool, self.nodes)


def no_progress(step: str, done: int = 0, total: int = 0) -> None:
    pass


def read_inputs(sources: Sequence[Input]) -> Reading:
    """Paths, objects and what has been read already, in the order given."""
    whole = Reading([], [])
    for part in _parts(sources):
        whole.documents += part.documents
        whole.notes += part.notes
    if not whole.documents:
        raise InputError("There is nothing to plan. Give paths, or Kubernetes objects as dicts.")
    return whole


def parse_now(now: str | None) -> float:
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
    documents = [replace(each, line=0) for each in load_json(text, _OBJECTS)]
    check_nesting(documents)
    return Reading(documents, [])


def _as_dict(value: object) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"found {type(value).__name__}")
    return dict(value)
