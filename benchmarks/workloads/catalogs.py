"""The instance types that the benchmarks buy from: Moorage's own list, or a catalog of yours."""

import argparse
import json
from pathlib import Path

from workloads.objects import Json


def add_catalog_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--catalog",
        type=Path,
        metavar="FILE",
        help="what `moorage catalog aws --region us-east-1 -o json` prints; "
        "by default, the built-in catalog",
    )


def load_catalog(path: Path | None) -> Json:
    """Return all instance types as one InstanceCatalog."""
    if path is None:
        # A child's peak memory is at least its parent's, so what measures plans imports little.
        from moorage.catalogs import example
        from moorage.catalogs.ec2_types import listed_types

        return example.catalog(listed_types().values())
    given = json.loads(path.read_bytes())
    parts = given.get("items", [given])
    types = [entry for part in parts for entry in part["spec"]["instanceTypes"]]
    return parts[0] | {"spec": {"instanceTypes": types}}
