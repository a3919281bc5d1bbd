"""Timestamps and durations, as seconds, and cron schedules in UTC."""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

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


_MACROS = {
    "@annually": "0 0 1 1 *", "@yearly": "0 0 1 1 *", "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@hourly": "0 * * * *",
}  # fmt: skip
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_FIELDS = ((0, 59, ()), (0, 23, ()), (1, 31, ()), (1, 12, _MONTHS), (0, 6, _WEEKDAYS))
_RANGE = re.compile(r"(?:[*?]|(\w{1,3})(?:-(\w{1,3}))?)(?:/(\d{1,3}))?", re.ASCII)
_DAY = 86400
_HORIZON_DAYS = 5 * 366


class Schedule(NamedTuple):
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: tuple[int, ...]
    months: tuple[int, ...]
    weekdays: tuple[int, ...]
    # If both the day and the weekday are restricted, cron needs only one to match.
    either_day: bool

    def next_after(self, time: float) -> float:
        first = int(max(time, 0) // _DAY)
        for day in filter(self._is_on, range(first, first + _HORIZON_DAYS)):
            for hour in self.hours:
                for minute in self.minutes:
                    if (hit := day * _DAY + hour * 3600 + minute * 60) > time:
                        return hit
        return math.inf

    def _is_on(self, day: int) -> bool:
        date = datetime.fromtimestamp(day * _DAY, UTC)
        matches = date.day in self.days, date.isoweekday() % 7 in self.weekdays
        return date.month in self.months and (any(matches) if self.either_day else all(matches))


def parse_schedule(text: str, field: str) -> Schedule:
    parts = _MACROS.get(text, text).lower().split()
    try:
        minutes, hours, days, months, weekdays = (
            _values(part, *bounds) for part, bounds in zip(parts, _FIELDS, strict=True)
        )
    except ValueError:
        problem = f"{shown(text)} is not a cron schedule; write it like `0 9 * * mon-fri`"
        raise FieldError(field, problem) from None
    either_day = {"*", "?"}.isdisjoint((parts[2], parts[4]))
    return Schedule(minutes, hours, days, months, weekdays, either_day)


def _values(text: str, least: int, most: int, names: tuple[str, ...]) -> tuple[int, ...]:
    def number(word: str) -> int:
        return least + names.index(word) if word in names else int(word)

    values: set[int] = set()
    for part in text.split(","):
        if not (found := _RANGE.fullmatch(part)):
            raise ValueError(part)
        first, last, step = found.groups()
        start = number(first) if first else least
        stop = number(last) if last else most if step or not first else start
        if not least <= start <= stop <= most:
            raise ValueError(part)
        values.update(range(start, stop + 1, int(step or 1)))
    return tuple(sorted(values))
