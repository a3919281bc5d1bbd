"""Write a result to standard output, and leave."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from moorage.api.errors import MoorageError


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


def save(path: str, text: str) -> None:
    try:
        Path(path).write_bytes(text.encode())
    except OSError as error:
        raise MoorageError(f"cannot write {path!r}: {error.strerror}.") from None


def leave(status: int) -> NoReturn:
    """Exit at once. All output has been flushed, and a large plan is slow to free."""
    os._exit(status)
