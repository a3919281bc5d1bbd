"""Every benchmark starts, and those that share the generated workloads run at a tiny size."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import moorage

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(
    path.name for path in (ROOT / "benchmarks").glob("*.py") if "__main__" in path.read_text()
)


def run(script, *arguments):
    command = [sys.executable, ROOT / "benchmarks" / script, *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_benchmark_starts(script):
    assert run(script, "--help").startswith("usage:")


def test_the_manual_names_only_benchmarks_that_exist():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))

    assert set(re.findall(r"benchmarks/(\w+\.py)", manual)) - set(SCRIPTS) == set()


def test_a_generated_dump_is_at_rest():
    objects = [json.loads(line) for line in run("generate.py", "dump", "3").splitlines()]
    result = moorage.plan(objects)

    assert result.fits
    assert len(result.placed) == sum(item["kind"] == "Pod" for item in objects)


def test_a_plans_price_is_never_below_the_bound():
    for output in (
        run("cost_check.py", "--apps=3"),
        run("untidy.py", "--only=price", "--shrink=50"),
    ):
        assert 1 <= float(re.search(r"times the bound: (\S+)", output)[1]) < 3


@pytest.mark.live
def test_kube_schedulers_decisions_are_timed_while_its_api_server_is_paused():
    output = run("race.py", "decide", "--workload=basic", "--nodes=5", "--pods=20")

    assert json.loads(output.splitlines()[-1])["decisions_per_s"]["basic"] > 0


@pytest.mark.live
def test_gpus_that_kube_scheduler_strands_are_counted_beside_those_of_pack(tmp_path):
    nodes, pods = tmp_path / "nodes.csv", tmp_path / "pods.csv"
    nodes.write_text("sn,cpu_milli,memory_mib,gpu\ngpus,4000,4096,2\nplain,64000,65536,0\n")
    pods.write_text("cpu_milli,memory_mib,num_gpu,creation_time\n4000,4096,0,1\n1000,512,2,2\n")
    shares = dict(re.findall(r"^(.+?) +(\S+)%", run("gpu_packing.py", nodes, pods), re.MULTILINE))

    assert (shares["pack"], shares["MostAllocated"]) == ("100.00", "0.00")
