"""Time one scheduler on one tidy workload, on a control plane of its own."""

import argparse
import asyncio
import math
import os
import shlex
import signal
import ssl
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import msgspec
from kube_scheduler import KubeScheduler
from process_usage import machine_cpu_seconds, settle, usage, with_descendants
from violations import violations
from workloads.objects import Json
from workloads.tidy import TidyWorkload

from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.errors import RequestError, SandboxError
from moorage.sandbox.supervisor import Process

KUBE_SCHEDULER = "kube-scheduler"
SCHEDULER_NAME = "racer"
_NODES = "/api/v1/nodes"
_PODS = "/api/v1/namespaces/default/pods"
_EVENTS = "/api/v1/namespaces/default/events"
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_WRITERS = 32
_MOST_VIOLATIONS_SHOWN = 5


class Result(msgspec.Struct, kw_only=True):
    workload: str
    contender: str
    nodes: int
    pods: int
    pods_per_s: float | None = None
    first_binding_s: float | None = None
    last_binding_s: float | None = None
    cpu_s: float
    peak_rss_mib: float
    server_cpu_s: float
    other_cpu_s: float
    events: int
    decisions_per_s: float | None = None
    p50_ms: float | None
    p99_ms: float | None
    pending: int
    violations: int


class Race:
    """The workload's first `options.pods` pods are the burst, and the others the trickle."""

    def __init__(
        self,
        plane: ControlPlane,
        http: aiohttp.ClientSession,
        workload: TidyWorkload,
        options: argparse.Namespace,
    ) -> None:
        self._plane, self._http, self._workload, self._options = plane, http, workload, options
        self._servers = with_descendants(os.getpid())[1:]
        self._bound_at: dict[str, float] = {}
        self._progress = asyncio.Event()

    async def run(self, contender: str) -> Result:
        """Race `KUBE_SCHEDULER`, or a command."""
        burst, version = self._options.pods, await self._populate()
        async with asyncio.TaskGroup() as tasks:
            watch = tasks.create_task(self._watch_bindings(version))
            server_cpu, machine_cpu = usage(self._servers).cpu_seconds, machine_cpu_seconds()
            started = time.perf_counter()
            stock = self._start_kube_scheduler() if contender == KUBE_SCHEDULER else None
            process = stock.process if stock else self._start(contender)
            is_complete = await self._wait_until_bound(burst, process)
            times = sorted(self._bound_at.values())
            await settle(self._servers)  # Work that is put off until after binding counts too.
            server_cpu = usage(self._servers).cpu_seconds - server_cpu
            machine_cpu = machine_cpu_seconds() - machine_cpu
            own, events = usage(with_descendants(process.pid)), self._count(_EVENTS)
            decision_rate = stock.decision_rate() if stock and is_complete else None
            latencies = await self._trickle(process) if is_complete else []
            watch.cancel()

        nodes, pods = (self._plane.request("GET", path)["items"] for path in (_NODES, _PODS))
        broken = list(violations(nodes, pods))
        for problem in broken[:_MOST_VIOLATIONS_SHOWN]:
            print(f"  {problem}", file=sys.stderr)
        result = Result(
            workload=self._workload.name,
            contender=contender,
            nodes=len(nodes),
            pods=burst,
            cpu_s=own.cpu_seconds,
            peak_rss_mib=own.peak_mib,
            server_cpu_s=server_cpu,
            other_cpu_s=max(0.0, machine_cpu - server_cpu - own.cpu_seconds),
            events=events,
            decisions_per_s=decision_rate,
            p50_ms=_percentile_ms(latencies, 0.5),
            p99_ms=_percentile_ms(latencies, 0.99),
            pending=sum(not pod["spec"].get("nodeName") for pod in pods),
            violations=len(broken),
        )
        if is_complete:
            result.first_binding_s, result.last_binding_s = times[0] - started, times[-1] - started
            result.pods_per_s = (burst - 1) / (times[-1] - times[0]) if burst > 1 else None
        return result

    async def time_decisions(self) -> float:
        """Return kube-scheduler's rate of decisions when it has the processors to itself.

        It binds in the background, so it goes on deciding while the API server is paused.
        """
        watch = asyncio.create_task(self._watch_bindings(await self._populate()))
        scheduler = self._start_kube_scheduler()
        if not await self._wait_until_bound(1, scheduler.process):
            raise SandboxError("kube-scheduler bound nothing.")
        watch.cancel()
        self._plane.apiserver.send_signal(signal.SIGSTOP)
        await settle([scheduler.process.pid])
        return scheduler.decision_rate()

    async def _populate(self) -> str:
        """Create the nodes and the burst's pods, and return a version to watch from."""
        await self._create_all(_NODES, map(self._workload.node, range(self._workload.node_count)))
        await self._create_all(_PODS, map(self._workload.pod, range(self._options.pods)))
        await settle(self._servers)
        return self._plane.request("GET", f"{_PODS}?limit=1")["metadata"]["resourceVersion"]

    def _start_kube_scheduler(self) -> KubeScheduler:
        return KubeScheduler(self._plane, SCHEDULER_NAME, self._options.percent_of_nodes)

    def _start(self, command: str) -> Process:
        kubeconfig = str(self._plane.kubeconfig)
        words = [
            word.replace("{kubeconfig}", kubeconfig).replace("{scheduler}", SCHEDULER_NAME)
            for word in shlex.split(command)
        ]
        return self._plane.supervisor.spawn("contender", words, Path.cwd())

    def _count(self, collection: str) -> int:
        page = self._plane.request("GET", f"{collection}?limit=1")
        return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)

    async def _create(self, path: str, item: Json) -> None:
        async with self._http.post(path, json=item) as response:
            body = await response.text()
            if not response.ok:
                raise RequestError(response.status, body)

    async def _create_all(self, path: str, items: Iterator[Json]) -> None:
        async def write() -> None:
            for item in items:
                await self._create(path, item)

        await asyncio.gather(*(write() for _ in range(_WRITERS)))

    async def _watch_bindings(self, version: str) -> None:
        """Note when each pod gets a node.

        Only metadata is watched. That is cheap, and spares no contender the server's work of
        encoding whole pods in the format that it prefers.
        """
        headers = {"Accept": _METADATA_ONLY}
        while True:
            query = {"watch": "1", "fieldSelector": "spec.nodeName!=", "resourceVersion": version}
            async with self._http.get(_PODS, params=query, headers=headers) as response:
                response.raise_for_status()
                async for line in response.content:
                    event = msgspec.json.decode(line)
                    if event["type"] == "ERROR":
                        raise RequestError(event["object"]["code"], event["object"]["message"])
                    metadata = event["object"]["metadata"]
                    version = metadata["resourceVersion"]
                    self._bound_at.setdefault(metadata["name"], time.perf_counter())
                    self._progress.set()

    async def _wait_until_bound(self, count: int, process: Process) -> bool:
        """Return True once so many pods are bound, or False if the contender exits or stalls."""
        deadline = time.monotonic() + self._options.stall_timeout
        while len(self._bound_at) < count:
            if process.poll() is not None or time.monotonic() > deadline:
                print(f"  It exited or stalled:\n{process.log()[-2000:]}", file=sys.stderr)
                return False
            self._progress.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._progress.wait(), 0.5)
                deadline = time.monotonic() + self._options.stall_timeout
        return True

    async def _trickle(self, process: Process) -> list[float]:
        """Return the seconds from sending each pod's creation to seeing its binding."""
        latencies = []
        for index in range(self._options.pods, self._workload.pod_count):
            pod, sent = self._workload.pod(index), time.perf_counter()
            await self._create(_PODS, pod)
            if not await self._wait_until_bound(index + 1, process):
                return []
            latencies.append(self._bound_at[pod["metadata"]["name"]] - sent)
            await asyncio.sleep(0.02)
        return latencies


@asynccontextmanager
async def fresh_race(
    workload: TidyWorkload,
    options: argparse.Namespace,
    race: type[Race] = Race,
    controllers: bool | str = False,
) -> AsyncIterator[Race]:
    with ControlPlane(controllers=controllers) as plane:
        tls = ssl.create_default_context(cafile=plane.certificate)
        async with aiohttp.ClientSession(
            plane.url,
            connector=aiohttp.TCPConnector(ssl=tls),
            headers={"Authorization": f"Bearer {plane.token}"},
            timeout=aiohttp.ClientTimeout(total=None, connect=60),
        ) as http:
            yield race(plane, http, workload, options)


def _percentile_ms(seconds: list[float], fraction: float) -> float | None:
    return 1000 * sorted(seconds)[math.ceil(fraction * len(seconds)) - 1] if seconds else None
