"""The sandbox's errors, and how its stand-ins survive them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from http import HTTPStatus

from moorage.api.errors import FieldError, InputError, MoorageError

log = logging.getLogger(__name__)


class SandboxError(MoorageError):
    """The sandbox cannot start, or cannot go on."""


class RequestError(SandboxError):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"HTTP {status}: {message}")
        self.status = status


@contextmanager
def carrying_on(subject: object) -> Iterator[None]:
    """Keep an error about one object from stopping a stand-in, and log it once.

    A 404 or 409 is not logged: the object has changed, and the stand-in will see that change.
    """
    try:
        yield
    except RequestError as error:
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            _warn_once(f"{subject}: {error}")
    except (FieldError, InputError) as error:
        _warn_once(f"{subject}: {error}")


@lru_cache(maxsize=1024)
def _warn_once(text: str) -> None:
    log.warning("%s", text)


def missing_extra(module: str) -> SandboxError:
    return SandboxError(
        f"The sandbox needs {module}, which is not installed. Install Moorage with its `sandbox` "
        "extra: in its source folder, run `pip install '.[sandbox]'`."
    )
