"""Starts processes in a temporary folder, and removes both when their owner ends."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from http.client import HTTPException
from pathlib import Path
from typing import Self
from urllib.request import ProxyHandler, build_opener

from moorage.sandbox import cleanup
from moorage.sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"
_START_SECONDS = 120
_LOG_TAIL_CHARACTERS = 2000

Command = Sequence[str | os.PathLike[str]]


class Process(subprocess.Popen[bytes]):
    """A child process whose output goes to a log file."""

    def __init__(self, name: str, command: Command, log: Path, cwd: Path, group: int) -> None:
        self.name = name
        self.log_file = log
        with log.open("ab") as output:
            super().__init__(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=cwd,
                process_group=group,
            )

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def check(self) -> None:
        """Raise `SandboxError` if the process has exited."""
        if self.poll() is not None:
            raise self._failure(f"exited with status {self.returncode}")

    def wait_until(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            self.check()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {_START_SECONDS} s")
            time.sleep(0.05)

    def stop(self) -> None:
        """Kill the process. Its state is disposable, so it needs no graceful shutdown."""
        self.kill()
        self.wait()

    def _failure(self, what: str) -> SandboxError:
        tail = self.log()[-_LOG_TAIL_CHARACTERS:].strip()
        return SandboxError(f"{self.name} {what}. Its log ends:\n{tail}")


class Supervisor:
    """Owns a private temporary folder and the processes that run in it."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="moorage-sandbox-"))
        self._processes: dict[str, Process] = {}
        self._cleanup = subprocess.Popen(
            [sys.executable, "-I", "-S", cleanup.__file__, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,  # A new group also keeps Ctrl-C from reaching the children.
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for process in reversed(self._processes.values()):
            process.stop()
        shutil.rmtree(self.directory, ignore_errors=True)
        if self._cleanup.poll() is None:
            os.killpg(self._cleanup.pid, signal.SIGKILL)
            self._cleanup.communicate()

    def spawn(self, name: str, command: Command, cwd: Path | None = None) -> Process:
        """Start a process that logs to `NAME.log`, in place of any earlier one of that name."""
        if earlier := self._processes.get(name):
            earlier.stop()
        log = self.directory / f"{name}.log"
        try:
            process = Process(name, command, log, cwd or self.directory, self._cleanup.pid)
        except OSError as error:
            raise SandboxError(f"Cannot start {command[0]}: {error.strerror}.") from None
        self._processes[name] = process
        return process

    def check(self) -> None:
        """Raise `SandboxError` if any process has exited."""
        for process in self._processes.values():
            process.check()

    def write(self, name: str, content: bytes) -> Path:
        path = self.directory / name
        path.touch(mode=0o600)
        path.write_bytes(content)
        return path


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        port: int = probe.getsockname()[1]
    return port


def answers_ok(url: str) -> bool:
    try:
        build_opener(ProxyHandler({})).open(url, timeout=5).close()
    except (OSError, HTTPException):
        return False
    return True
