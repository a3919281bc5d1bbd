"""The record of replicas that were assigned, and that a member's summary may not show yet."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from moorage.api.core.workloads import Count
from moorage.api.errors import FieldError
from moorage.api.meta.times import format_time, parse_time
from moorage.api.meta.wire import Wire, decode

UNREPORTED = "moorage.dev/unreported"


class _Annotation(Wire, frozen=True):
    since: str
    replicas: Mapping[str, Count]
    summaries: str  # The mark of each of those clusters, in order of name.


class Unreported(NamedTuple):
    since: float  # When replicas were last added.
    replicas: Mapping[str, int]
    marks: Mapping[str, str]  # Of each cluster's summary at the time. It may hold other clusters.

    def text(self) -> str | None:
        if not self.replicas:
            return None
        marks = " ".join(map(self.marks.__getitem__, sorted(self.replicas)))
        annotation = _Annotation(format_time(self.since), self.replicas, marks)
        return msgspec.json.encode(annotation).decode()


NOTHING_UNREPORTED = Unreported(0, {}, {})


def parse_unreported(text: str) -> Unreported:
    if not text:
        return NOTHING_UNREPORTED
    try:
        given = decode(text, _Annotation)
        marks = dict(zip(sorted(given.replicas), given.summaries.split(), strict=True))
        return Unreported(parse_time(given.since, ""), given.replicas, marks)
    except (FieldError, ValueError):
        problem = "is not what Moorage wrote; remove the annotation"
        raise FieldError(f"metadata.annotations.{UNREPORTED}", problem) from None
