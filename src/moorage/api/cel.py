"""Compile and evaluate CEL expressions, at a bounded cost. Import this only when one is met.

The library stops an evaluation after 10,000 iterations. It does not bound the size of values, so an
expression that could multiply a value many times over is refused before it runs.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from moorage.api.errors import MoorageError

MAX_LENGTH = 10 * 1024  # Kubernetes has the same limit for a device's selector.
MAX_GROWTH = 1000
MAX_ITERATIONS = 10_000  # This is the library's limit for one evaluation.

_BINDING = re.compile(r"\b(?:bind|map|optMap|optFlatMap)\s*\(\s*(\w+)")
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|filter|map)\s*\(")
_TEXT = r"""(?:'([^'\\]*)'|"([^"\\]*)")"""
_INSERTION = re.compile(r"\.\s*(?:replace|join|format)\s*\(")
_LITERAL_ARGUMENTS = re.compile(rf"\s*(?:{_TEXT}\s*,?\s*){{0,2}}\d*\s*\)")
_STATUS = re.compile(r"^(?:[A-Z_]+: )+|<input>:|\s*\[[A-Z_]+\]$")


class ExpressionError(MoorageError):
    """An expression is invalid, or cannot be evaluated."""


class MissingKeyError(ExpressionError):
    """An expression read a field that is not there."""


class Expression:
    def __init__(self, compiled: Any, text: str) -> None:
        self._compiled = compiled
        self._loops, self._longest_literal = len(_LOOP.findall(text)), text.count(",") + 1

    def iterations(self, variables: Mapping[str, Any]) -> int:
        """Estimate an evaluation's iterations, as if its loops nested over the longest list."""
        if not self._loops:
            return 0
        longest = max(self._longest_literal, *map(_longest, variables.values()))
        return min(int(longest**self._loops), MAX_ITERATIONS)

    def evaluate(self, variables: Mapping[str, Any]) -> Any:
        """Return the result as plain data, or raise `ExpressionError`."""
        try:
            result = self._compiled.eval(data=variables)
            value = result.plain_value()
        except (RuntimeError, OverflowError, TypeError, ValueError) as error:
            is_optional = "Unimplemented type" in str(error)
            fix = "its result is optional; end it with .orValue(DEFAULT)"
            raise ExpressionError(fix if is_optional else _first_line(error)) from None
        if result.type() == cel.Type.ERROR:
            is_missing = "Key not found" in str(value)
            raise (MissingKeyError if is_missing else ExpressionError)(_first_line(value))
        return value


class Environment:
    """Compiles expressions over some variables, with strings, optional values and `cel.bind`."""

    def __init__(
        self,
        *variables: str,
        typed: Mapping[str, cel.Type] | None = None,
        functions: Sequence[cel.FunctionDecl] = (),
    ) -> None:
        extensions = [
            ext_bindings.ExtBindings(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ]
        types = dict.fromkeys(variables, cel.Type.DYN) | dict(typed or {})
        self._environment = cel.NewEnv(variables=types, extensions=extensions, functions=functions)

    def compile(self, text: str, rewritten: str = "") -> Expression:
        """Compile `text`, or in its place what the caller has `rewritten` it to."""
        _check_length(text)
        if _growth(text) > MAX_GROWTH:
            raise ExpressionError("could build too large a value; nest and insert less")
        return Expression(self._compile(rewritten or text), text)

    def check_condition(self, text: str) -> None:
        """Raise `ExpressionError` unless the text is valid, and may give true or false."""
        _check_length(text)
        if self._compile(text).return_type() not in (cel.Type.BOOL, cel.Type.DYN):
            raise ExpressionError("must give true or false")

    def _compile(self, text: str) -> Any:
        try:
            return self._environment.compile(text)
        except RuntimeError as error:
            raise ExpressionError(f"is not valid CEL: {_first_line(error)}") from None


def _check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"is longer than the limit of {MAX_LENGTH:,} characters")


def _growth(text: str) -> float:
    """Return a bound on how many times the expression can multiply the size of a value."""
    factors: list[float] = [
        max(len(re.findall(rf"\b{name}\b", text)) - 1, 1) for name in _BINDING.findall(text)
    ]
    for call in _INSERTION.finditer(text):
        arguments = _LITERAL_ARGUMENTS.match(text, call.end())
        factors.append(len(arguments[0]) if arguments else math.inf)
    return math.prod(factors, start=1.0)


def _longest(value: Any) -> int:
    """Return the length of the longest list or mapping in a value."""
    if not isinstance(value, dict | list):
        return 0
    return max([len(value), *map(_longest, value.values() if isinstance(value, dict) else value)])


def _first_line(error: object) -> str:
    return _STATUS.sub("", str(error).partition("\n")[0])[:200]
