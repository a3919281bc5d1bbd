"""Run the user's kustomize, kubectl or helm, with no shell and within limits."""

import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event
from typing import IO

from moorage.files import limits
from moorage.files.render.checkout import BuildError, RenderError

_POLL_SECONDS = 0.01
_MOST_ERROR_CHARACTERS = 400
# None of the user's settings may switch on a plugin, or point the program at a cluster.
_HIDDEN_SETTINGS = ("HELM_", "KUBE", "KUSTOMIZE_")
_SETTINGS = {
    "KUBECONFIG": os.devnull,
    "KUBERC": "off",
    "HELM_NO_PLUGINS": "1",
    "GIT_ALLOW_PROTOCOL": "none",
}


def find_program(*names: str) -> Path:
    """Return the first of these programs that is on the PATH."""
    for name in names:
        if found := shutil.which(name):
            return Path(found).absolute()
    raise RenderError(f"install {' or '.join(names)} to render it")


class Runner:
    """Runs the programs of one reading, which share the limit on time."""

    def __init__(self) -> None:
        self._seconds_left: float = limits.MAX_RENDERING_SECONDS
        self._stopped = Event()

    def stop(self) -> None:
        """End the programs that other threads are running, and any that they start later."""
        self._stopped.set()

    def run(self, program: Path, arguments: Sequence[str], stage: Path) -> bytes:
        """Return what the program prints. `stage` is the temporary folder that holds its input."""
        if self._seconds_left <= 0:
            limit = limits.MAX_RENDERING_SECONDS
            raise RenderError(f"rendering has taken {limit} s in all, which is the limit")
        kept = {key: value for key, value in os.environ.items() if not _is_hidden(key)}
        environment = kept | _SETTINGS | {"HELM_PLUGINS": str(stage / "no-plugins")}
        started = time.monotonic()
        with TemporaryFile() as output, TemporaryFile() as errors:
            try:
                process = subprocess.Popen(
                    [program, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=errors,
                    env=environment,
                )
            except (OSError, ValueError) as error:
                raise RenderError(f"{program.name} cannot be run: {error}") from None
            try:
                _wait(process, program.name, (output, errors), self._stopped)
            finally:
                process.kill()
                process.wait()
                self._seconds_left -= time.monotonic() - started
            if process.returncode:
                raise BuildError(f"{program.name} failed: {_complaint(errors, stage)}")
            output.seek(0)
            return output.read()


def _is_hidden(variable: str) -> bool:
    return variable.startswith(_HIDDEN_SETTINGS)


def _wait(
    process: "subprocess.Popen[bytes]", name: str, files: Sequence[IO[bytes]], stopped: Event
) -> None:
    deadline = time.monotonic() + limits.MAX_PROGRAM_SECONDS
    while True:
        has_ended = process.poll() is not None
        if sum(os.fstat(file.fileno()).st_size for file in files) > limits.MAX_RENDERED_BYTES:
            most = limits.MAX_RENDERED_BYTES // limits.MIB
            raise RenderError(f"{name} printed more than {most} MiB, which is the limit")
        if has_ended:
            return
        if time.monotonic() > deadline:
            most = limits.MAX_PROGRAM_SECONDS
            raise RenderError(f"{name} ran for more than {most} s, which is the limit")
        if stopped.wait(_POLL_SECONDS):
            raise KeyboardInterrupt


def _complaint(errors: IO[bytes], stage: Path) -> str:
    """Return a program's error on one line, without its warnings and the temporary folder."""
    errors.seek(0)
    lines = errors.read(limits.MIB).decode(errors="replace").replace(str(stage), "").splitlines()
    first = next((at for at, line in enumerate(lines) if line.lower().startswith("error:")), 0)
    kept = (line for line in lines[first:] if not line.startswith("Use --debug"))
    text = " ".join(" ".join(kept).split()).removeprefix("Error: ").removeprefix("error: ")
    if len(text) > _MOST_ERROR_CHARACTERS:  # The cause comes last.
        text = "..." + text[-_MOST_ERROR_CHARACTERS:]
    return text.rstrip(".") or "it gave no reason"
