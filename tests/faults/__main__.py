"""Run fault simulations: `python -m tests.faults --runs 10000 --jobs 2`."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.faults.exemptions import Exemption
from tests.faults.floors import floors_of, shortfalls
from tests.faults.runs import PROVISIONERS, SCENARIOS, play


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--scenario", choices=SCENARIOS, default="reservations")
    parser.add_argument("--provisioner", choices=PROVISIONERS, help="the mode of every pools run")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--trace", action="store_true", help="print every step")
    options = parser.parse_args()
    if min(options.runs, options.jobs) < 1:
        parser.error("--runs and --jobs must be at least 1")
    if options.provisioner and options.scenario != "pools":
        parser.error("--provisioner needs --scenario pools")

    seeds = range(options.seed, options.seed + options.runs)
    play_seed = partial(
        play, options.scenario, provisioner=options.provisioner, verbose=options.trace
    )
    reports = []
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, report in zip(seeds, pool.map(play_seed, seeds, chunksize=20), strict=True):
            reports.append(report)
            if report.failure:
                print(f"seed {seed}: {report.failure}", flush=True)
    failures = sum(bool(report.failure) for report in reports)
    print(f"{options.runs} runs, {failures} failed")
    _print_faults(reports)
    counts = sum((report.counts for report in reports), Counter())
    _print_counts(floors_of(options.scenario, options.provisioner), counts, options.runs)
    too_seldom = shortfalls(options.scenario, counts, options.runs, options.provisioner)
    for complaint in too_seldom:
        print(complaint)
    return bool(failures or too_seldom)


def _print_faults(reports):
    events = [report.events for report in reports]
    print(f"{sum(events)} events, at least {min(events)} a run")
    faults = sum((report.faults for report in reports), Counter())
    fewest = min(report.faults.total() for report in reports)
    print(f"{faults.total()} faults, at least {fewest} a run")
    for fault, count in faults.most_common():
        print(f"{count:9} {fault}")


def _print_counts(floors, counts, runs):
    print("  CHECKED   A RUN   FLOOR RULE")
    for rule, floor in floors.items():
        print(f"{counts[rule]:9} {counts[rule] / runs:7.2f} {floor:7} {rule}")
    print("     USED   A RUN EXEMPTION")
    for exemption in Exemption:
        if used := counts[exemption]:
            print(f"{used:9} {used / runs:7.2f} {exemption.name}")


if __name__ == "__main__":
    sys.exit(main())
