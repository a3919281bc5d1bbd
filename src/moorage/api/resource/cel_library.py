"""The functions of Kubernetes' CEL library that a device's selector may call.

The runtime has no types of its own for quantities and versions. They travel as canonical bytes,
which makes `==` compare them by value, and only the type checker knows them by name.
"""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from cel_expr_python import cel

from moorage.api.meta.quantity import exact_value
from moorage.api.resource import semver

_NANOS = 10**9
# These are in Kubernetes' library too, so an expression that calls one is valid but cannot be run.
NOT_PROVIDED = re.compile(
    r"(?:undeclared reference to|no matching overload for(?= '\w*[iI]ndexOf' applied to '\(list))"
    r" '\.?(url|isURL|ip|isIP|cidr|isCIDR|format|find|findAll|jsonpatch"
    r"|all|exists|existsOne|transformList|transformMap|transformMapEntry|includes|lists|math"
    r"|sort|sortBy|distinct|flatten|slice|reverse|first|last|indexOf|lastIndexOf)\b"
)


def quantity_value(millis: int) -> bytes:
    return b"q%d" % (millis * 10**6)


def version_value(text: str) -> bytes:
    if not semver.precedence(text):
        raise ValueError(f"{text[:60]!r} is not a semantic version")
    return b"v" + text.partition("+")[0].encode()


def _quantity(text: str) -> bytes:
    if (exact := exact_value(text)) is None:
        raise ValueError(f"{text[:60]!r} is not a quantity")
    return b"q%d" % -(-exact * _NANOS // 1)


def _nanos(value: bytes | int) -> int:
    if isinstance(value, int):
        return value * _NANOS
    if value[:1] != b"q":
        raise ValueError("no such overload")
    return int(value[1:])


def _precedence(value: bytes) -> semver.Precedence:
    if value[:1] != b"v" or not (found := semver.precedence(value[1:].decode())):
        raise ValueError("no such overload")
    return found


def _compare(first: bytes, second: bytes) -> int:
    key: Callable[[bytes], Any] = _precedence if first[:1] == b"v" else _nanos
    return int(key(first) > key(second)) - int(key(first) < key(second))


def _is_integer(value: bytes) -> bool:
    return _nanos(value) % _NANOS == 0 and -(2**63) <= _nanos(value) // _NANOS < 2**63


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return _nanos(value) // _NANOS


def _loose(text: str, normalize: bool = False) -> str:
    return semver.normalized(text) if normalize else text


def _not_a_version(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        raise ValueError("no such overload: compare a version with semver('1.2.3')")
    return value


def _of_items(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    return lambda items: function([_plain(item) for item in items])


def _plain(item: Any) -> Any:
    return item.plain_value() if isinstance(item, cel.Value) else item


def _held(whole: list[Any], part: list[Any]) -> list[bool]:
    items = [_plain(item) for item in whole]
    return [_plain(item) in items for item in part]


def declarations(quantity: cel.Type, version: cel.Type) -> list[cel.FunctionDecl]:
    """Declare the functions, with these types for quantities and for versions."""
    types = cel.Type
    text, integer, boolean, anything = types.STRING, types.INT, types.BOOL, types.DYN
    items, scalars = types.List(anything), (text, integer, boolean, types.DOUBLE, types.BYTES)
    ordered = [quantity] if quantity == version else [quantity, version]
    # Each entry is a name, the result's type, the lists of parameters, and the implementation.
    Entry = tuple[str, cel.Type, list[list[cel.Type]], Callable[..., Any]]  # noqa: N806
    of_text, pairs = [[text], [text, boolean]], [[kind, kind] for kind in ordered]
    operands = [[quantity, quantity], [quantity, integer]]
    functions: list[Entry] = [
        ("quantity", quantity, [[text]], _quantity),
        ("isQuantity", boolean, [[text]], lambda given: exact_value(given) is not None),
        ("semver", version, of_text, lambda *given: version_value(_loose(*given))),
        ("isSemver", boolean, of_text, lambda *given: bool(semver.precedence(_loose(*given)))),
        ("sign", integer, [[quantity]], lambda value: _compare(value, b"q0")),
        ("sets.contains", boolean, [[items, items]], lambda a, b: all(_held(a, b))),
        ("sets.intersects", boolean, [[items, items]], lambda a, b: any(_held(a, b))),
        ("sets.equivalent", boolean, [[items, items]], lambda a, b: all(_held(a, b) + _held(b, a))),
        ("_not_a_version", anything, [[kind] for kind in scalars], _not_a_version),
    ]
    methods: list[Entry] = [
        ("compareTo", integer, pairs, _compare),
        ("isGreaterThan", boolean, pairs, lambda a, b: _compare(a, b) > 0),
        ("isLessThan", boolean, pairs, lambda a, b: _compare(a, b) < 0),
        ("add", quantity, operands, lambda a, b: b"q%d" % (_nanos(a) + _nanos(b))),
        ("sub", quantity, operands, lambda a, b: b"q%d" % (_nanos(a) - _nanos(b))),
        ("sign", integer, [[quantity]], lambda value: _compare(value, b"q0")),
        ("isInteger", boolean, [[quantity]], _is_integer),
        ("asInteger", integer, [[quantity]], _as_integer),
        ("asApproximateFloat", types.DOUBLE, [[quantity]], lambda value: _nanos(value) / _NANOS),
        ("major", integer, [[version]], lambda value: _precedence(value)[0]),
        ("minor", integer, [[version]], lambda value: _precedence(value)[1]),
        ("patch", integer, [[version]], lambda value: _precedence(value)[2]),
        ("sum", anything, [[items]], _of_items(sum)),
        ("min", anything, [[items]], _of_items(min)),
        ("max", anything, [[items]], _of_items(max)),
        (
            "isSorted",
            boolean,
            [[items]],
            _of_items(lambda xs: all(a <= b for a, b in pairwise(xs))),
        ),
    ]
    overloads: dict[str, list[cel.Overload]] = {}
    for is_member, entries in ((False, functions), (True, methods)):
        for name, result, signatures, implementation in entries:
            for parameters in signatures:
                known = overloads.setdefault(name, [])
                label = f"{name}_{len(known)}"
                known.append(cel.Overload(label, result, parameters, is_member, implementation))
    return [cel.FunctionDecl(name, known) for name, known in overloads.items()]
