"""Decode JSON into typed structs, with errors that name the field and the fix."""

import json
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec import Raw, Struct, inspect

from moorage.api.errors import FieldError

T = TypeVar("T")

EMPTY_OBJECT = Raw(b"{}")
_UNKNOWN_VALUES = "moorage.dev/unknown-values"
_LOCATION = re.compile(r"(?P<problem>.*?)(?: - at (?:`key` in )?`\$(?P<path>.*)`)?", re.DOTALL)
_STEP = re.compile(r"\.([^.\[]+)|\[(\d+|\.\.\.)\]")
_MISMATCH = re.compile(r"Expected `(?P<wanted>[^`]*)`, got `(?P<found>[^`]*)`")
_MISSING = re.compile(r"Object missing required field `(.*)`")
_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "object": "a mapping",
    "array": "a list",
}


class Wire(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """Structs that mirror the API's JSON derive from this. They ignore undeclared fields."""


class OpenWire(Wire, frozen=True):
    """A struct whose `OPEN_FIELDS` may hold values that only a newer Kubernetes knows.

    Decoding leaves out the outermost list item, or else the field, that has such a value.
    """

    OPEN_FIELDS: ClassVar[tuple[str, ...]] = ()

    # This describes each value that was left out, starting with its path in this struct.
    unknown_values: tuple[str, ...] = msgspec.field(default=(), name=_UNKNOWN_VALUES)


def decode(raw: Raw | bytes | str, into: type[T], field: str = "") -> T:
    """Decode `raw`, or raise a `FieldError` under `field`. A null counts as absent, as in Go."""
    try:
        value: T = _decoder(into).decode(raw)  # type: ignore[arg-type]
    except msgspec.ValidationError:
        return _decode_without_nulls(raw, into, field)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FieldError(field, f"is not valid JSON ({error})") from None
    return value


def shown(value: object) -> str:
    """Return a user's value as short, quoted text that is safe to print."""
    text = json.dumps(value, default=str)
    return text if len(text) <= 60 else text[:57] + "..."


def not_known(value: object, known: Iterable[object]) -> str:
    choices = ", ".join(str(choice) for choice in known if choice != "")
    return f"{shown(value)} is not known; use one of {choices}"


@cache
def _decoder(into: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(into)


_type_info: Callable[[type], inspect.Type] = cache(inspect.type_info)


def _decode_without_nulls(raw: Raw | bytes | str, into: type[T], field: str) -> T:
    value = None
    try:
        value = without_nulls(msgspec.json.decode(raw))
        if value is None:
            value = [] if isinstance(_type_info(into), inspect.VarTupleType) else {}
        try:
            return msgspec.json.decode(msgspec.json.encode(value), type=into)
        except msgspec.ValidationError:
            _set_aside_unknown_values(value, _type_info(into))
            return msgspec.json.decode(msgspec.json.encode(value), type=into)
    except msgspec.ValidationError as error:
        raise _explain(str(error), value, into).under(field) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FieldError(field, f"is not valid JSON ({error})") from None


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value if item is not None]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _set_aside_unknown_values(value: Any, expected: Any) -> None:
    """Move the unknown values of each `OpenWire` in `value` to its `unknown_values`."""
    expected, found = _without_none(expected), list[str]()
    for name, inner in _fields_in(value, expected):
        if not issubclass(expected.cls, OpenWire):
            _set_aside_unknown_values(value[name], inner)
        elif name in expected.cls.OPEN_FIELDS and not _prune(value[name], inner, name, found):
            del value[name]
    if found:
        value[_UNKNOWN_VALUES] = found


def _prune(value: Any, expected: Any, path: str, found: list[str]) -> bool:
    """Drop the list items that have unknown values, and say whether what is left has none."""
    expected = _without_none(expected)
    if isinstance(expected, inspect.LiteralType):
        if is_unknown := isinstance(value, str) and value not in expected.values:
            found.append(f"{path}: {not_known(value, expected.values)}")
        return not is_unknown
    if isinstance(expected, inspect.VarTupleType) and isinstance(value, list):
        items, value[:] = list(value), []
        for index, item in enumerate(items):
            count = len(found)
            _prune(item, expected.item_type, f"{path}[{index}]", found)
            value += [item] if len(found) == count else []
    fields = _fields_in(value, expected)
    return all(_prune(value[name], inner, f"{path}.{name}", found) for name, inner in fields)


def _fields_in(value: Any, expected: Any) -> list[tuple[str, Any]]:
    """Return the name and type of each field of a struct that `value` has."""
    if not (isinstance(expected, inspect.StructType) and isinstance(value, dict)):
        return []
    return [(one.encode_name, one.type) for one in expected.fields if one.encode_name in value]


def _explain(message: str, value: Any, into: type) -> FieldError:
    """Reword a validation error of msgspec so that it names the field and the fix."""
    located = _LOCATION.fullmatch(message)
    assert located
    problem = located["problem"]
    path, value, expected = _follow(located["path"] or "", value, _type_info(into))
    if missing := _MISSING.fullmatch(problem):
        return FieldError(missing[1], "is required").under(path)
    if isinstance(expected, inspect.LiteralType):
        return FieldError(path, not_known(value, expected.values))
    if mismatch := _MISMATCH.fullmatch(problem):
        names = [name for name in mismatch["wanted"].split(" | ") if name != "null"]
        if "float" in names and "int" in names:
            names.remove("int")
        wanted = " or ".join(_WORDS.get(name, name) for name in names)
        is_scalar = not isinstance(value, dict | list)
        fix = "; put it in quotes" if names == ["str"] and is_scalar else ""
        return FieldError(path, f"must be {wanted}, not {shown(value)}{fix}")
    rule = re.sub(r"^Expected `\w+`", "must be", problem)
    return FieldError(path, f"{rule}, not {shown(value)}")


def _follow(path: str, value: Any, expected: Any) -> tuple[str, Any, Any]:
    """Follow an error's path, and return it in full with the value and type at its end.

    msgspec writes `[...]` for a map's key, so the offending key is searched for here.
    """
    walked = ""
    for name, index in _STEP.findall(path):
        expected = _without_none(expected)
        if name:
            walked, value = f"{walked}.{name}", value.get(name)
            expected = next(field.type for field in expected.fields if field.encode_name == name)
        elif index == "...":
            expected = expected.value_type
            key = next((key for key in value if not _conforms(value[key], expected)), "")
            walked, value = f"{walked}.{key}", value.get(key, {})
        else:
            walked, value, expected = f"{walked}[{index}]", value[int(index)], expected.item_type
    return walked.removeprefix("."), value, _without_none(expected)


def _without_none(expected: Any) -> Any:
    if isinstance(expected, inspect.UnionType) and expected.includes_none:
        expected = next(part for part in expected.types if not isinstance(part, inspect.NoneType))
    return expected.type if isinstance(expected, inspect.Metadata) else expected


def _conforms(value: Any, expected: Any) -> bool:
    if isinstance(expected, inspect.StrType):
        return isinstance(value, str)
    return type(value) in (str, int, float)  # Other maps hold quantities.
