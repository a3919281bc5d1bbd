"""Evaluate a device's selectors. Import this only when one is met, since it imports CEL."""

import re
from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel

from moorage.api.cel import (
    MAX_ITERATIONS,
    MAX_LENGTH,
    Environment,
    Expression,
    ExpressionError,
    MissingKeyError,
)
from moorage.api.resource import cel_library
from moorage.api.resource.documents import format_millis
from moorage.api.resource.slices import Device
from moorage.api.wording import some

_MOST_VERDICTS = 100_000
_MOST_DOMAINS = 4
_LONGEST_SHOWN = 200
_WORD = r"""['"]([-\w.]+)['"]"""
_LOOKUP = (
    rf"\bdevice\.(attributes|capacity)\[{_WORD}\](?:\.\??([A-Za-z_]\w*+)(?!\s*\()|\[\??{_WORD}\])"
)
_READ = re.compile(rf"{_LOOKUP}|\bdevice\.(?:driver|allowMultipleAllocations)\b")
_VARIABLE = re.compile(r"\bdevice\b")
# Comments and text in quotes are matched first, so that they are passed over.
_TEXT = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PASSED_OVER = rf"//.*|{_TEXT}"
_PUNCTUATION = re.compile(rf"{_PASSED_OVER}|&&|\|\||[][(){{}}:]")
_DOMAIN = re.compile(
    rf"{_PASSED_OVER}|\bdevice\s*\.\s*(attributes|capacity)\s*"
    r"(?:\[([^\[\]?]++)\]|\.([A-Za-z_]\w*+)(?=\s*[.\[]))"
)
# An attribute, read from the device or from a variable that `cel.bind` has set.
_ATTRIBUTE = (
    r"""(?<![.\w])(?:device\.attributes\[['"][-\w.]+['"]\]|(?!device\b)[A-Za-z_]\w*+)"""
    r"""(?:\.\w++|\[['"]\w+['"]\])(?!\s*[.(\[])"""
)
_COMPARED = re.compile(
    rf"""((?:{_TEXT})\s*[!=]=\s*)({_ATTRIBUTE})|{_PASSED_OVER}"""
    rf"""|({_ATTRIBUTE})(?=\s*[!=]=\s*['"\d])"""
)
_WHOLE_DEVICE = re.compile(r"\bhas\(\s*device\.\w+\s*\)|\bdevice\s*(?:[,)\]]|\.\?)")
_MISSING_KEY = re.compile(r'Key not found in map : "?([^"]*)"?')


class DeviceSelector:
    """One expression. It is evaluated once for all devices that agree in what it reads."""

    def __init__(self, text: str) -> None:
        self.problem = ""  # Why it cannot be evaluated.
        self.is_invalid = False  # Whether an API server would refuse it too.
        self._verdicts: dict[Hashable, bool | str] = {}
        self._expression = self._compile(text)
        reads = _READ.findall(text) if self._expression else []
        # If it uses the device in any other way than these, it may read everything.
        self._reads_all = bool(self._expression) and len(reads) != len(_VARIABLE.findall(text))
        names = [(part, f"{domain}/{field or key}") for part, domain, field, key in reads]
        self._attributes = [name for part, name in names if part == "attributes"]
        self._capacities = [name for part, name in names if part == "capacity"]

    def test(self, device: Device) -> bool | str:
        """Say whether the device passes, or else what went wrong."""
        attributes, capacity = device.attributes, device.capacity
        if self._reads_all:
            read: tuple[object, ...] = (*attributes.items(), *capacity.items())
        else:
            read = (*map(attributes.get, self._attributes), *map(capacity.get, self._capacities))
        key = device.id[0], device.is_shareable, read
        verdict = self._verdicts.get(key)
        if verdict is None:
            if len(self._verdicts) > _MOST_VERDICTS:
                self._verdicts.clear()
            verdict = self._verdicts[key] = self._evaluate(device)
        return verdict

    def values_on(self, device: Device) -> str:
        """Describe what the expression reads of a device, as in `memory 24Gi`."""
        values = {
            key: device.attributes[key][1] for key in self._attributes if key in device.attributes
        }
        for key in self._capacities:
            if key in device.capacity:
                values[key] = format_millis(device.capacity[key].amount)
        return " and ".join(f"{key.partition('/')[2]} {value}" for key, value in values.items())

    def _compile(self, text: str) -> Expression | None:
        try:
            if not text.strip():
                raise ExpressionError("is required")
            _checker(bool(_WHOLE_DEVICE.search(text[:MAX_LENGTH]))).check_condition(text)
        except ExpressionError as error:
            missing = cel_library.NOT_PROVIDED.search(str(error))
            self.is_invalid = not missing
            self.problem = f"calls {missing[1]}, which Moorage lacks" if missing else str(error)
            return None
        try:
            return _runtime().compile(text, _as_in_kubernetes(text))
        except ExpressionError as error:
            self.problem = str(error)
            return None

    def _evaluate(self, device: Device) -> bool | str:
        if self._expression is None:
            return f"CEL compile error: the expression {self.problem}"
        if self.problem:
            return self.problem
        try:
            result = _evaluate_with_defaults(self._expression, _as_value(device))
        except ExpressionError as error:
            if "iteration budget" in str(error).lower():
                # Every further device would take as long to fail.
                self.problem = (
                    f"CEL runtime error: the limit of {MAX_ITERATIONS:,} iterations is exceeded"
                )
            return self.problem or "CEL runtime error: " + _MISSING_KEY.sub(
                r"no such key: \1", str(error)
            )
        if not isinstance(result, bool):
            return "CEL runtime error: the result is not true or false"
        return result


@lru_cache(maxsize=1024)
def compile_selector(text: str) -> DeviceSelector:
    return DeviceSelector(text)


def clauses_of(text: str) -> list[str]:
    """Split an expression into the conditions that `&&` joins. Any other is one clause."""
    clauses, start, depth = [], 0, 0
    for found in _PUNCTUATION.finditer(text):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if found[0].startswith("//") or (not depth and found[0] in ("||", ":")):
            return [text.strip()]
        if not depth and found[0] == "&&":
            clauses.append(text[start : found.start()].strip())
            start = found.end()
    return [*clauses, text[start:].strip()]


def quoted(text: str) -> str:
    """Return an expression on one line, in quotes, and cut short if it is long."""
    line = " ".join(text.split())
    return f'"{line[:_LONGEST_SHOWN]}{" ..." * (len(line) > _LONGEST_SHOWN)}"'


def describe_refusal(text: str, devices: Sequence[Device]) -> str:
    """Name the clauses that refuse these devices, and the values that they read there."""
    refusing = [
        clause
        for clause in clauses_of(text)
        if any(compile_selector(clause).test(device) is False for device in devices)
    ]
    selector = compile_selector(shown := " && ".join(refusing) or text)
    values = some(list(dict.fromkeys(filter(None, map(selector.values_on, devices)))))
    return f"{quoted(shown)} (with {values})" if values else quoted(shown)


def _as_in_kubernetes(text: str) -> str:
    """Rewrite an expression for two rules that the runtime cannot be taught.

    A domain that the device lacks is an empty map. And it is an error to compare a version with
    text or a number, where it would otherwise be silently false.
    """

    def guarded(found: re.Match[str]) -> str:
        before, attribute = found[1] or "", found[2] or found[3]
        return f"{before}_not_a_version({attribute})" if attribute else found[0]

    def with_default(found: re.Match[str]) -> str:
        part, index, field = found.groups()
        return f"device.{part}[?{index or repr(field)}].orValue({{}})" if part else found[0]

    return _DOMAIN.sub(with_default, _COMPARED.sub(guarded, text))


def _evaluate_with_defaults(expression: Expression, device: dict[str, Any]) -> Any:
    """Evaluate, adding an empty map for a domain that is read in a way that was not rewritten."""
    for _ in range(_MOST_DOMAINS):
        try:
            return expression.evaluate({"device": device})
        except MissingKeyError as error:
            found = _MISSING_KEY.search(str(error))
            # The name of an attribute or a capacity cannot have a dot.
            if not (found and "." in found[1]):
                raise
            device["attributes"].setdefault(found[1], {})
            device["capacity"].setdefault(found[1], {})
    return expression.evaluate({"device": device})


def _as_value(device: Device) -> dict[str, Any]:
    attributes: dict[str, dict[str, Any]] = {}
    capacity: dict[str, dict[str, bytes]] = {}
    for full_name, (kind, value) in device.attributes.items():
        domain, _, name = full_name.partition("/")
        typed = cel_library.version_value(str(value)) if kind == "version" else value
        attributes.setdefault(domain, {})[name] = typed
    for full_name, given in device.capacity.items():
        domain, _, name = full_name.partition("/")
        capacity.setdefault(domain, {})[name] = cel_library.quantity_value(given.amount)
    return {
        "driver": device.id[0],
        "attributes": attributes,
        "capacity": capacity,
        "allowMultipleAllocations": device.is_shareable,
    }


@cache
def _runtime() -> Environment:
    return Environment("device", functions=cel_library.declarations(cel.Type.BYTES, cel.Type.BYTES))


@cache
def _checker(uses_whole_device: bool) -> Environment:
    """Return the environment that finds the type errors for which an API server refuses one."""
    types = cel.Type
    quantity, version = types.AbstractType("Quantity"), types.AbstractType("Semver")
    functions = cel_library.declarations(quantity, version)
    if uses_whole_device:
        return Environment("device", functions=functions)
    fields = {
        "device.driver": types.STRING,
        "device.allowMultipleAllocations": types.BOOL,
        "device.attributes": types.Map(types.STRING, types.Map(types.STRING, types.DYN)),
        "device.capacity": types.Map(types.STRING, types.Map(types.STRING, quantity)),
    }
    return Environment(typed=fields, functions=functions)
