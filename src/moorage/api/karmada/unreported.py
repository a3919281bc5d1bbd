"""The record of replicas that were assigned, and that a member's summary may not show yet."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from moorage.api.errors import FieldError
from moorage.api.times import format_time, parse_time
from moorage.api.wire import shown

UNREPORTED = "moorage.dev/unreported"

_ENTRY = re.compile(r"([^=]+)=(\d{1,10})@(\w+)", re.ASCII)
_FIELD = f"metadata.annotations.{UNREPORTED}"


class Unreported(NamedTuple):
    """Written as `TIME CLUSTER=REPLICAS@MARK ...`."""

    since: float  # When replicas were last added.
    replicas: Mapping[str, int]
    marks: Mapping[str, str]  # Of each cluster's summary at the time. It may hold other clusters.

    def text(self) -> str | None:
        marks = self.marks
        entries = [f"{name}={count}@{marks[name]}" for name, count in self.replicas.items()]
        return f"{format_time(self.since)} {' '.join(entries)}" if entries else None


NOTHING_UNREPORTED = Unreported(0, {}, {})


def parse_unreported(text: str) -> Unreported:
    if not text.strip():
        return NOTHING_UNREPORTED
    time, *entries = text.split()
    replicas, marks = {}, {}
    for entry in entries:
        found = _ENTRY.fullmatch(entry)
        if not found:
            raise FieldError(
                _FIELD, f"{shown(entry)} is not what Moorage wrote; remove the annotation"
            )
        replicas[found[1]], marks[found[1]] = int(found[2]), found[3]
    return Unreported(parse_time(time, _FIELD), replicas, marks)
