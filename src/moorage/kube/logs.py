"""Structured logging. Each record is one line, with a fixed message and named fields."""

import json
import logging
import re
import sys
from datetime import UTC, datetime
from functools import partial
from typing import Literal

LogFormat = Literal["json", "text"]

_LOGGER = logging.getLogger("moorage")
_NEEDS_NO_QUOTES = re.compile(r"[\w./:@+-]+", re.ASCII)


def _log(level: int, message: str, /, **fields: object) -> None:
    _LOGGER.log(level, message, extra={"fields": fields})


debug = partial(_log, logging.DEBUG)
info = partial(_log, logging.INFO)
warning = partial(_log, logging.WARNING)
is_debugging = partial(_LOGGER.isEnabledFor, logging.DEBUG)


def always(message: str, /, **fields: object) -> None:
    """Log a record at the level `info`, even if that level is switched off."""
    extra = {"fields": fields}
    _LOGGER.handle(
        _LOGGER.makeRecord("moorage", logging.INFO, "", 0, message, (), None, extra=extra)
    )


def configure(level: str, style: LogFormat) -> None:
    """Send the process's logs to stderr. Libraries log only warnings and errors."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Formatter(style))
    logging.basicConfig(handlers=[handler], force=True)
    _LOGGER.setLevel(level.upper())


class Formatter(logging.Formatter):
    def __init__(self, style: LogFormat) -> None:
        super().__init__()
        self._is_json = style == "json"

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        time, level = moment.replace("+00:00", "Z"), record.levelname.lower()
        message, fields = record.getMessage(), dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._is_json:
            return json.dumps({"time": time, "level": level, "message": message} | fields)
        pairs = (f"{name}={_quoted(value)}" for name, value in fields.items())
        headline = message if message.isprintable() else json.dumps(message)
        return " ".join((time, level.ljust(7), headline, *pairs))


def _quoted(value: object) -> str:
    """Quote a value if needed, so that it cannot forge a log line or control a terminal."""
    is_plain = isinstance(value, str) and _NEEDS_NO_QUOTES.fullmatch(value)
    return str(value) if is_plain else json.dumps(value)
