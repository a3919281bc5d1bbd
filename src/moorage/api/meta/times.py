"""Timestamps and durations, as seconds."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from moorage.api.errors import FieldError
from moorage.api.meta.wire import shown

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"(\d{{1,18}}(?:\.\d*)?|\.\d+)({'|'.join(_UNITS)})", re.ASCII)
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_PART.pattern})+)", re.ASCII)


@lru_cache(maxsize=4096)
def parse_time(text: str, field: str) -> float:
    try:
        moment = datetime.fromisoformat(text.upper())
        if moment.tzinfo:
            return moment.astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        pass
    raise FieldError(field, f"{shown(text)} is not a time; write it like 2026-01-31T12:00:00Z")


def parse_time_or_zero(text: str, field: str) -> float:
    return parse_time(text, field) if text else 0


@lru_cache(maxsize=16)
def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(int(seconds), UTC).isoformat().replace("+00:00", "Z")


def parse_duration(text: str, field: str) -> float:
    """Return the seconds in a duration in Go's notation, which has no unit for days."""
    if len(text) > 100 or not _DURATION.fullmatch(text):
        raise FieldError(field, f"{shown(text)} is not a duration; write it like 90m or 48h")
    seconds: float = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    return -seconds if text.startswith("-") else seconds
