"""Find the control plane's programs, fetching them from conda-forge the first time."""

import asyncio
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from moorage.sandbox.errors import SandboxError, missing_extra

log = logging.getLogger(__name__)

_CHANNEL = "conda-forge"
_OWN_BINARIES = "set KUBE_BIN to a folder that holds the programs"


class Bundle(NamedTuple):
    """A set of conda packages that are installed together, in the cache folder `name`."""

    name: str
    packages: tuple[str, ...]


_PACKAGES = ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd")
KUBERNETES = Bundle("kubernetes-1.34", _PACKAGES)


def find_binary(name: str) -> Path:
    """Return the path of kubectl or a control-plane program, from `KUBE_BIN` or else fetched."""
    if os.name != "posix":
        raise SandboxError("The sandbox runs on Linux and macOS. On Windows, run it in WSL.")
    folder = os.environ.get("KUBE_BIN")
    if not folder:
        return fetch(KUBERNETES) / name
    program = Path(folder, name).absolute()
    if not (program.is_file() and os.access(program, os.X_OK)):
        fix = "Put it there, or unset KUBE_BIN to have it fetched"
        raise SandboxError(f"KUBE_BIN is {folder}, which has no executable {name}. {fix}.")
    return program


def fetch(bundle: Bundle) -> Path:
    """Install the bundle unless it is cached, and return the folder of its programs."""
    prefix = cache_folder() / bundle.name
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    try:
        with _locked(prefix.with_name(f"{bundle.name}.lock")):
            if not complete.exists():
                log.info("Fetching %s from %s into %s, once.", bundle.name, _CHANNEL, prefix)
                # Whatever is there is from a fetch that was cut short.
                shutil.rmtree(prefix, ignore_errors=True)
                _install(bundle, prefix)
                complete.touch()
    except OSError as error:
        fix = f"Set XDG_CACHE_HOME to a folder of yours, or {_OWN_BINARIES}"
        raise SandboxError(f"Cannot write to {prefix.parent}: {error.strerror}. {fix}.") from None
    return prefix / "bin"


def cache_folder() -> Path:
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual).absolute() / "moorage"


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    import fcntl  # Windows has no fcntl, and must get as far as the error in `find_binary`.

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _install(bundle: Bundle, prefix: Path) -> None:
    try:
        import rattler
        from rattler.exceptions import SolverError
    except ImportError:
        raise missing_extra("py-rattler") from None

    downloads = prefix / ".downloads"

    async def install() -> None:
        gateway = rattler.Gateway(cache_dir=downloads / "index")
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(
            [_CHANNEL], bundle.packages, gateway=gateway, virtual_packages=system
        )
        cache, is_terminal = downloads / "packages", sys.stderr.isatty()
        await rattler.install(records, prefix, cache_dir=cache, show_progress=is_terminal)

    try:
        asyncio.run(install())
    except SolverError as error:
        problem = f"{_CHANNEL} has no {bundle.name} for this platform"
        raise SandboxError(f"{problem}, so {_OWN_BINARIES}.\n{error}") from None
    except Exception as error:  # Rattler's errors have no base class of their own.
        problem = f"Cannot fetch {bundle.name} from {_CHANNEL}"
        raise SandboxError(f"{problem}. Try again, or {_OWN_BINARIES}.\n{error}") from None
    shutil.rmtree(downloads)
