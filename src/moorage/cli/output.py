"""Write a result to standard output, and leave."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from moorage.api.errors import MoorageError

DOES_NOT_FIT = 1


def write(chunks: Iterable[bytes]) -> None:
    """A reader that has seen enough, such as `head`, is no failure."""
    try:
        for chunk in chunks:
            sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
    except OSError as error:
        # What is still buffered would fail again on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise MoorageError(f"cannot write the result: {error.strerror}.") from None


def save_page(path: str, page: str) -> None:
    """Only a page is overwritten: with FILE forgotten, the first input would take its place."""
    file = Path(path)
    try:
        if path == "-" or (file.is_file() and not _is_page(file)):
            raise MoorageError(
                f"--html: {path!r} is not an HTML page, so it is left alone. "
                "Name a new file, as in --html plan.html."
            )
        file.write_bytes(page.encode())
    except OSError as error:
        raise MoorageError(f"--html: cannot write {path!r}: {error.strerror}.") from None


def _is_page(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(256)
    return not start or start.lstrip().lower().startswith((b"<!doctype html", b"<html"))


def leave(status: int) -> NoReturn:
    """Exit at once. All output has been flushed, and a large plan is slow to free."""
    os._exit(status)
