"""Write an untidy, realistic workload as JSON lines on standard output.

    python benchmarks/generate.py dump 1000 > input.json
    moorage plan input.json --now 2026-06-01T00:00:00Z

The same arguments give the same bytes.
"""

import argparse
import json
import sys

from workloads.catalogs import add_catalog_option, load_catalog
from workloads.untidy import WORKLOADS, UntidyWorkloads


def main() -> None:
    listing = "\n".join(f"  {name:22}{workload.__doc__}" for name, workload in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workload", choices=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("size", type=int, metavar="SIZE")
    parser.add_argument(
        "--lean",
        action="store_true",
        help="leave out what no scheduler reads, such as managedFields, env and probes",
    )
    add_catalog_option(parser)
    options = parser.parse_args()
    try:
        workloads = UntidyWorkloads(load_catalog(options.catalog), options.lean)
        for item in WORKLOADS[options.workload](workloads, options.size):
            sys.stdout.write(json.dumps(item, separators=(",", ":")) + "\n")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
