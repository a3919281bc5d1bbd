"""Run fault simulations: `python -m tests.faults --runs 10000 --jobs 2`."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.faults.runs import SCENARIOS, play


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--scenario", choices=SCENARIOS, default="reservations")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--trace", action="store_true", help="print every step")
    options = parser.parse_args()
    if min(options.runs, options.jobs) < 1:
        parser.error("--runs and --jobs must be at least 1")

    seeds = range(options.seed, options.seed + options.runs)
    one = partial(play, options.scenario, verbose=options.trace)
    events, faults, failures = [], [], 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, report in zip(seeds, pool.map(one, seeds, chunksize=20), strict=True):
            events.append(report.events)
            faults.append(report.faults)
            if report.failure:
                failures += 1
                print(f"seed {seed}: {report.failure}", flush=True)
    print(f"{options.runs} runs, {failures} failed")
    print(f"{sum(events)} events, at least {min(events)} a run")
    total = sum(faults, Counter())
    print(f"{total.total()} faults, at least {min(run.total() for run in faults)} a run")
    for fault, count in total.most_common():
        print(f"{count:9} {fault}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
