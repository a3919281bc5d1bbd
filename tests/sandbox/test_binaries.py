import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import rattler
from rattler.exceptions import GatewayError, SolverError

from moorage.sandbox.binaries import KUBERNETES, fetch, find_binary
from moorage.sandbox.errors import SandboxError


class Channel:
    """Stands in for the network. The live tests fetch for real."""

    def __init__(self):
        self.installs = 0
        self.solve_error = self.install_error = None

    async def solve(self, *_, **__):
        if self.solve_error:
            raise self.solve_error
        return []

    async def install(self, _records, prefix, cache_dir, **_):
        self.installs += 1
        cache_dir.mkdir(parents=True)
        (prefix / "bin").mkdir()
        time.sleep(0.05)  # Without the lock, another fetch would start during this pause.
        if self.install_error:
            raise self.install_error
        (prefix / "bin" / "etcd").touch()


@pytest.fixture
def channel(monkeypatch, tmp_path):
    channel = Channel()
    monkeypatch.delenv("KUBE_BIN", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(rattler, "solve", channel.solve)
    monkeypatch.setattr(rattler, "install", channel.install)
    return channel


def test_programs_are_fetched_once_even_by_runs_that_start_together(channel, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        (program,) = set(pool.map(find_binary, ["etcd"] * 8))
    assert program.is_relative_to(tmp_path / "moorage")
    assert program.exists()
    assert channel.installs == 1


def test_an_interrupted_fetch_starts_over(channel):
    channel.install_error = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        fetch(KUBERNETES)
    channel.install_error = None
    assert find_binary("etcd").exists()


@pytest.mark.parametrize(
    ("error", "message"),
    [(SolverError("no candidates"), "for this platform"), (GatewayError("offline"), "Try again")],
)
def test_a_failed_fetch_names_the_way_around_it(channel, error, message):
    channel.solve_error = error
    with pytest.raises(SandboxError, match=f"{message}.*KUBE_BIN.*\n{error}"):
        fetch(KUBERNETES)


def test_a_cache_that_cannot_be_written_is_named(channel, tmp_path):
    (tmp_path / "moorage").touch()
    with pytest.raises(SandboxError, match="XDG_CACHE_HOME"):
        fetch(KUBERNETES)


def test_a_missing_extra_is_named(channel, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=r"py-rattler.*\[sandbox\]"):
        fetch(KUBERNETES)


def test_with_kube_bin_nothing_is_fetched(channel, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBE_BIN", str(tmp_path))
    (tmp_path / "etcd").touch(mode=0o755)
    assert find_binary("etcd") == tmp_path / "etcd"
    with pytest.raises(SandboxError, match="has no executable kubectl"):
        find_binary("kubectl")
    assert channel.installs == 0
