"""Evaluate a device's selectors. Import this only when one is met, since it imports CEL."""

import re
from collections.abc import Hashable
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel

from moorage.api.cel import MAX_ITERATIONS, MAX_LENGTH, Environment, Expression, ExpressionError
from moorage.api.resource import cel_library
from moorage.api.resource.slices import Device

_MOST_VERDICTS = 100_000
_WORD = r"""['"]([-\w.]+)['"]"""
_LOOKUP = (
    rf"\bdevice\.(attributes|capacity)\[{_WORD}\](?:\.\??([A-Za-z_]\w*+)(?!\s*\()|\[\??{_WORD}\])"
)
_READ = re.compile(rf"{_LOOKUP}|\bdevice\.(?:driver|allowMultipleAllocations)\b")
_VARIABLE = re.compile(r"\bdevice\b")
# Text in quotes is matched first, so that it is passed over.
_TEXT = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_DOMAIN = re.compile(
    rf"{_TEXT}|\bdevice\s*\.\s*(attributes|capacity)\s*"
    r"(?:\[([^\[\]?]++)\]|\.([A-Za-z_]\w*+)(?=\s*[.\[]))"
)
_COMPARED = re.compile(rf"""{_TEXT}|(\bdevice\.attributes\[{_WORD}\]\.\w++)(?=\s*[!=]=\s*['"\d])""")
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
            result = self._expression.evaluate({"device": _as_value(device)})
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


def _as_in_kubernetes(text: str) -> str:
    """Rewrite an expression for two rules that the runtime cannot be taught.

    A domain that the device lacks is an empty map. And it is an error to compare a version with
    text or a number, where it would otherwise be silently false.
    """

    def guarded(found: re.Match[str]) -> str:
        return f"_not_a_version({found[1]})" if found[1] else found[0]

    def with_default(found: re.Match[str]) -> str:
        part, index, field = found.groups()
        return f"device.{part}[?{index or repr(field)}].orValue({{}})" if part else found[0]

    return _DOMAIN.sub(with_default, _COMPARED.sub(guarded, text))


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
