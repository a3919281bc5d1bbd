"""What users depend on by name, as lines of text. Run this module to print them all."""

import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import yaml
from prometheus_client.metrics import MetricWrapperBase
from typer.testing import CliRunner

import moorage
import moorage.kube
from moorage.cli.app import app
from moorage.kube.metrics import REGISTRY

# The checkout that `moorage` was imported from, so that the release can describe itself.
ROOT = Path(moorage.__file__).parents[2]
POOLS = "examples/pools/cluster examples/pools/lending.yaml"
QUESTIONS = {
    "plan of pools": f"plan {POOLS} examples/pools/sale.yaml",
    "plan of reservations": "plan examples/reservations/rebinding",
    "plan of a fleet": "plan examples/fleets/scale-up",
    "plan of an outage": f"plan {POOLS} --lose topology.kubernetes.io/zone=us-east-1a",
    "explain what waits": "explain Job/training examples/shop examples/changes/training.yaml",
    "explain what landed": f"explain Deployment/encoder {POOLS}",
    "explain a reservation": "explain Reservation/web examples/reservations/rebinding",
    "explain in a fleet": "explain Deployment/checkout examples/fleets/scale-up/1-fleet.yaml "
    "examples/fleets/scale-up/2-surge.yaml",
    "fit in pools": f"fit Deployment/encoder {POOLS}",
    "fit in a fleet": "fit Deployment/checkout examples/fleets/scale-up/1-fleet.yaml",
    "diff of loans": "diff examples/pools/apart.yaml examples/pools/lending.yaml "
    "--base examples/pools/cluster",
    "diff of a release": "diff examples/pools/cluster examples/changes/release.yaml",
    "diff of a reservation": "diff examples/pools/cluster examples/pools/sale.yaml",
    "diff of what waits": "diff examples/shop examples/changes/training.yaml",
    "diff of a fleet": "diff examples/fleets/scale-up/1-fleet.yaml examples/fleets/scale-up",
}


def commands(*words):
    """Yield each command, its flags, and the choices of each flag that has some."""
    text = CliRunner().invoke(app, [*words, "--help"], terminal_width=200).output
    options, _, subcommands = text.partition("\nOptions:\n")[2].partition("\nCommands:\n")
    command = " ".join(("moorage", *words))
    yield command
    for usage in re.findall(r"^  (-\S+(?: \S+)*)", options, re.MULTILINE):
        for flag in re.findall(r"(?:^| )(--?[\w-]+)", usage):
            yield f"{command} {flag}"
            for choices in re.findall(r"[\w-]+(?:\|[\w-]+)+", usage):
                yield from (f"{command} {flag} {choice}" for choice in choices.split("|"))
    for name in re.findall(r"^  ([\w-]+)", subcommands, re.MULTILINE):
        yield from commands(*words, name)


def metrics():
    for module in pkgutil.walk_packages(moorage.kube.__path__, "moorage.kube."):
        importlib.import_module(module.name)
    # The library has no public way to list the labels of a metric that has no sample yet.
    for metric in REGISTRY._collector_to_names:
        if isinstance(metric, MetricWrapperBase):
            yield f"{metric._type} {metric._name}({', '.join(metric._labelnames)})"


def chart_values():
    chart = ROOT / "charts" / "moorage"
    yield from _fields(yaml.safe_load((chart / "values.yaml").read_text()), "values")
    yield from _schema_fields(json.loads((chart / "values.schema.json").read_text()), "schema")


def crd_fields():
    for crd in yaml.safe_load_all((ROOT / "charts/moorage/files/crds.yaml").read_text()):
        spec = crd["spec"]
        for version in spec["versions"]:
            kind = f"{spec['names']['kind']}/{version['name']}"
            yield f"{kind} is {crd['metadata']['name']}, of scope {spec['scope']}"
            yield from (f"{kind} has /{name}" for name in version.get("subresources", ()))
            yield from _schema_fields(version["schema"]["openAPIV3Schema"], kind)


def library():
    yield from (f"moorage.{name}" for name in moorage.__all__ if hasattr(moorage, name))
    yield from (f"Plan.{name}" for name in dir(moorage.Plan) if not name.startswith("_"))
    yield from (f"plan({name})" for name in inspect.signature(moorage.plan).parameters)


def answer_fields(question):
    arguments = [*QUESTIONS[question].split(), "--now=2026-01-01T00:00:00Z", "--output=json"]
    command = [sys.executable, "-m", "moorage", *arguments]
    text = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    # Some keys are the names of launched nodes, whose endings are no part of the interface.
    answer = json.loads(re.sub(rb'-[0-9a-f]{8}"', b'-*"', text))
    if answer.get("kind") != "List":
        yield from _fields(answer, "")
        return
    # The other kinds come out as they went in.
    written = ("Cohort", "Node", "NodeClaim", "NodePool", "Pod", "Reservation", "ResourceBinding")
    for item in answer["items"]:
        if item["kind"] in written:
            owned = {"metadata": item["metadata"], "status": item.get("status")}
            is_ours = item["kind"] in ("NodeClaim", "ResourceBinding")
            yield from _fields(item if is_ours else owned, item["kind"])


def _fields(value, path):
    """Yield the path of every value in some JSON, and the type of each scalar."""
    if isinstance(value, dict | list):
        if not value:
            yield path
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _fields(item, f"{path}[]" if isinstance(key, int) else f"{path}.{key}")
    elif value is None:
        yield path
    else:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def _schema_fields(schema, path):
    yield f"{path}: {schema.get('type', 'any')}"
    yield from (f"{path} may be {choice!r}" for choice in schema.get("enum", ()))
    for name, field in schema.get("properties", {}).items():
        yield from _schema_fields(field, f"{path}.{name}")
    for part in ("items", "additionalProperties"):
        if isinstance(schema.get(part), dict):
            yield from _schema_fields(schema[part], f"{path}[]")


PARTS = {part.__name__: part for part in (commands, metrics, chart_values, crd_fields, library)}


def lines_of(part):
    return set(PARTS[part]() if part in PARTS else answer_fields(part))


if __name__ == "__main__":
    print(json.dumps({part: sorted(lines_of(part)) for part in (*PARTS, *QUESTIONS)}, indent=1))
