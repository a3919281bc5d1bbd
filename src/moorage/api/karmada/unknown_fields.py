"""Find the fields that a newer Karmada, or a typing mistake, has put among the known ones."""

from collections.abc import Iterator
from functools import cache

from msgspec import inspect

from moorage.api.meta.wire import decode, shown

_type_info = cache(inspect.type_info)


def why_unsupported(raw: bytes, known: object, field: str) -> str:
    """Name the first field that is set and that the type `known` lacks, or return ""."""
    found = next(_unknown(decode(raw, object), _type_info(known), field), None)
    return f"{found} is not known to Moorage" if found else ""


def field_name(key: str) -> str:
    """Return a user's key as text that is safe to print."""
    return key if key.isidentifier() and len(key) < 60 else shown(key)


def _unknown(value: object, info: inspect.Type, path: str) -> Iterator[str]:
    if isinstance(info, inspect.UnionType):
        for choice in info.types:
            yield from _unknown(value, choice, path)
    elif isinstance(info, inspect.VarTupleType) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown(item, info.item_type, f"{path}[{index}]")
    elif isinstance(info, inspect.StructType) and isinstance(value, dict):
        declared = {field.encode_name: field.type for field in info.fields}
        for key, item in value.items():
            if key in declared:
                yield from _unknown(item, declared[key], f"{path}.{key}")
            elif item:
                yield f"{path}.{field_name(key)}"
