"""Rules that hold for the source as a whole."""

import ast
import re
import sys
import tomllib
from collections import defaultdict
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# These parts of msgspec import another library only when they are called.
IMPORTED_BY_MSGSPEC = {"msgspec.yaml": "yaml", "msgspec.toml": "tomli_w"}


@pytest.fixture(scope="module")
def modules():
    files = sorted((ROOT / "src" / "moorage").rglob("*.py"))
    return {str(file.relative_to(ROOT)): ast.parse(file.read_bytes()) for file in files}


def imported_packages(module):
    for node in ast.walk(module):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "msgspec":
            names = [f"msgspec.{node.attr}"]
        for name in names:
            parts = name.split(".")
            yield IMPORTED_BY_MSGSPEC.get(".".join(parts[:2]), parts[0])


def distribution_name(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def test_every_library_that_is_imported_is_declared(modules):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = {distribution_name(requirement) for group in groups for requirement in group}
    providers = packages_distributions()

    undeclared = {
        (file, package)
        for file, module in modules.items()
        for package in set(imported_packages(module)) - {"moorage", *sys.stdlib_module_names}
        if declared.isdisjoint(map(distribution_name, providers.get(package, ())))
    }

    assert undeclared == set()


def test_a_public_class_name_means_one_thing(modules):
    homes = defaultdict(list)
    for file, module in modules.items():
        for node in module.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(file)

    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_the_architecture_page_names_only_files_that_exist():
    root = Path(__file__).parents[1]
    paths = re.findall(r"`([\w/]+/\w+\.py)`", (root / "docs/architecture.md").read_text())

    folders = (root, root / "src", root / "src/moorage")
    assert len(paths) > 20
    assert [path for path in paths if not any((at / path).exists() for at in folders)] == []
