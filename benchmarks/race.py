"""Race schedulers on identical fresh control planes, or write a tidy workload to a file.

    race.py run --workload basic mixed --nodes 1000 --pods 3000 --kube-scheduler \\
        --command 'moorage run --kubeconfig {kubeconfig} --scheduler-name {scheduler}'
    race.py decide --workload basic --nodes 5000 --pods 3000
    race.py write cluster.json --workload mixed --nodes 5000 --pods 150000

A race has a burst, in which the scheduler starts with every pod already pending, and a trickle of
one pod at a time. Both are timed from a watch, and the placements are checked against what the API
server lists afterwards. Every contender is an administrator, whom the API server never throttles.

The CPU columns cover the burst: `cpu_s` is the contender's, `server_cpu_s` is that of etcd and the
API server, and `other_cpu_s` is the rest of the machine's. Distrust a row in which the last is more
than a small share. In a race, kube-scheduler shares the processors with the servers, which lowers
its `decisions_per_s`, so compare a plan with `decide` instead.

Needs Linux and the `sandbox` extra. The exit status is 1 if a pod stays pending or breaks a rule.
"""

import argparse
import asyncio
import sys
from pathlib import Path

import msgspec
from racing import KUBE_SCHEDULER, SCHEDULER_NAME, Result, fresh_race
from workloads.tidy import WORKLOADS, TidyWorkload, write_list


async def time_decisions(options: argparse.Namespace) -> int:
    rates = {}
    for name in options.workload:
        workload = TidyWorkload(name, options.nodes, options.pods, SCHEDULER_NAME)
        async with fresh_race(workload, options) as race:
            rates[name] = await race.time_decisions()
        print(f"{name:15}{rates[name]:6.0f} decisions/s", flush=True)
    print(msgspec.json.encode({"decisions_per_s": rates}).decode())
    return 0


async def run_races(options: argparse.Namespace) -> int:
    contenders = ([KUBE_SCHEDULER] if options.kube_scheduler else []) + options.command
    results = []
    for name in options.workload:
        workload = TidyWorkload(name, options.nodes, options.pods + options.trickle, SCHEDULER_NAME)
        for contender in contenders * options.repeat:
            print(f"{name}: {contender}", file=sys.stderr)
            async with fresh_race(workload, options) as race:
                results.append(await race.run(contender))
    print_table(results)
    print(msgspec.json.encode({"results": results}).decode())
    return int(any(result.pending or result.violations for result in results))


def print_table(results: list[Result]) -> None:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.0f}" if value >= 100 else f"{value:.2f}"
        return "-" if value is None else str(value)[:32]

    rows = [list(Result.__struct_fields__)]
    rows += [[cell(value) for value in msgspec.structs.astuple(result)] for result in results]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = parser.add_subparsers(dest="mode", required=True)
    run = modes.add_parser("run", help="race schedulers against a real API server")
    write = modes.add_parser("write", help="write nodes and pending pods as one JSON List")
    decide = modes.add_parser("decide", help="time kube-scheduler's decisions, without writes")
    for mode in (run, write, decide):
        mode.add_argument("--nodes", type=positive, default=1000)
        mode.add_argument("--pods", type=positive, default=3000)
    write.add_argument("file", type=Path)
    write.add_argument("--workload", choices=WORKLOADS, default="mixed")
    run.add_argument("--kube-scheduler", action="store_true", help="enter the stock scheduler")
    run.add_argument(
        "--command",
        action="append",
        default=[],
        help="enter a command, with {kubeconfig} and {scheduler} filled in; may be repeated",
    )
    run.add_argument("--trickle", type=positive, default=200, help="pods created one at a time")
    run.add_argument("--repeat", type=positive, default=1, help="rounds, contenders alternating")
    for mode in (run, decide):
        mode.add_argument("--workload", choices=WORKLOADS, nargs="+", default=WORKLOADS)
        mode.add_argument(
            "--stall-timeout", type=positive, default=60, help="seconds to wait for a binding"
        )
        mode.add_argument(
            "--percent-of-nodes",
            type=int,
            default=0,
            help="kube-scheduler's percentageOfNodesToScore (0, its default, samples nodes)",
        )
    options = parser.parse_args()
    if options.mode == "run" and not (options.kube_scheduler or options.command):
        run.error("name a contender with --kube-scheduler or --command")
    return options


def main() -> int:
    options = parse_arguments()
    if options.mode == "write":
        workload = TidyWorkload(options.workload, options.nodes, options.pods, "default-scheduler")
        write_list(workload, options.file)
        return 0
    return asyncio.run((time_decisions if options.mode == "decide" else run_races)(options))


if __name__ == "__main__":
    sys.exit(main())
