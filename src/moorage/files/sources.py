"""From the paths that the user gave to the bytes behind them."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from moorage.api.errors import InputError
from moorage.files.encoding import SNIFFED_BYTES, detect_encoding
from moorage.files.limits import MIB, Allowance

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson")
_STREAM_BYTES_IN_MEMORY = 128 * MIB


class Source(NamedTuple):
    name: str
    path: Path | None  # None for standard input.
    size: int | None = None  # None for a pipe or a device.
    in_folder: bool = False

    @property
    def worth_opening(self) -> bool:
        """A folder's other files are not opened: a README may well quote a manifest."""
        if not self.in_folder:
            return True
        return self.size is not None and self.name.lower().endswith(MANIFEST_SUFFIXES)


def find_sources(paths: Sequence[str | os.PathLike[str]], allowance: Allowance) -> list[Source]:
    """Every file in reading order. Sizes are charged now, so too much is refused unread."""
    sources: list[Source] = []
    for path in paths:
        name = os.fspath(path)
        with _explaining_failure(name):
            sources.extend(_sources_at(name))
    for source in sources:
        if source.worth_opening and source.size:
            allowance.spend_on_input(source.size, source.name)
    return sources


def load(source: Source, stdin: BinaryIO | None, allowance: Allowance) -> bytes:
    with _explaining_failure(source.name):
        if source.path is None:
            return _drain(stdin or _standard_input(), source.name, allowance)
        with source.path.open("rb", buffering=0) as file:
            if not source.size:
                return _drain(file, source.name, allowance)
            # A disk image is turned away by its first bytes, before it fills the memory.
            detect_encoding(file.read(SNIFFED_BYTES), source.name)
            file.seek(0)
            return file.read()


def _sources_at(name: str) -> Iterator[Source]:
    if name == "-":
        yield Source("<stdin>", None)
        return
    if not name:
        # Path("") is the current folder, which an unset shell variable does not mean.
        raise InputError("A path is empty. Name a file, a folder, or - for standard input.")
    path = Path(name)
    if path.is_dir():
        yield from _sources_under(path)
    else:
        yield Source(name, path, _regular_size(path))


def _sources_under(root: Path) -> Iterator[Source]:
    visited: set[Path] = set()
    waiting = [root]
    while waiting:
        path = waiting.pop()
        if not path.is_dir():
            size = _regular_size(path) if path.exists() else None
            yield Source(str(path), path, size, in_folder=True)
        elif (real := path.resolve()) not in visited:
            visited.add(real)
            visible = (entry for entry in path.iterdir() if not entry.name.startswith("."))
            waiting.extend(sorted(visible, key=lambda entry: entry.name, reverse=True))


def _regular_size(path: Path) -> int | None:
    status = path.stat()
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _standard_input() -> BinaryIO:
    if sys.stdin is None:
        raise InputError("<stdin>: standard input is closed. Pipe objects in, or name a file.")
    return sys.stdin.buffer


def _drain(stream: BinaryIO, name: str, allowance: Allowance) -> bytes:
    """Read a stream of unknown length. A long one waits on disk until it is known to end."""
    from tempfile import SpooledTemporaryFile  # Slow to import, and most runs read plain files.

    with SpooledTemporaryFile(_STREAM_BYTES_IN_MEMORY) as spool:
        while chunk := stream.read(MIB):
            if not spool.tell():
                detect_encoding(chunk, name)
            allowance.spend_on_input(len(chunk), name)
            spool.write(chunk)
        spool.seek(0)
        return spool.read()


@contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        fix = "Download it first, or pipe it in as -." if "://" in name else "Check the path."
        raise InputError(f"{name}: no such file or folder. {fix}") from None
    except OSError as error:
        raise InputError(
            f"{error.filename or name}: cannot be read: {error.strerror or error}. "
            "Check the path and its permissions."
        ) from None
