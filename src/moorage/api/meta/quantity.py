"""Resource quantities and percentages. CPU is counted in millicores and all else in whole units."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from moorage.api.errors import FieldError
from moorage.api.meta.wire import shown

Quantity = str | int | float
Quantities = dict[str, Quantity]
Resources = Mapping[str, int]

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
DISK = "ephemeral-storage"

_FORM = re.compile(
    r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([+-]?\d{1,2})|([numkMGTPE]|[KMGTPE]i))?",
    re.ASCII,
)
_BINARY = {f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)}
_DECIMAL = {unit: Fraction(1000) ** power for power, unit in enumerate("num kMGTPE", -3)}


def parse_millis(quantity: Quantity, field: str) -> int:
    """Return a quantity in thousandths, rounded up as the API server stores it."""
    millis = _millis(quantity)
    if millis is None:
        examples = "500m or 2" if field.endswith(CPU) else "2, 512Mi or 1G"
        raise FieldError(field, f"{shown(quantity)} is not a quantity; write it like {examples}")
    if millis < 0:
        raise FieldError(field, f"{shown(quantity)} is negative; use 0 or more")
    return millis


def in_units(resource: str, millis: int) -> int:
    """Convert thousandths to Moorage's unit: millicores for CPU, and otherwise whole units."""
    return millis if resource == CPU else -(-millis // 1000)


def parse_amount(quantity: Quantity, field: str) -> int:
    """Return a quantity in whole units, such as a volume's size in bytes."""
    return in_units("", parse_millis(quantity, field))


def parse_resources(quantities: Mapping[str, Quantity], field: str) -> dict[str, int]:
    return {
        name: in_units(name, parse_millis(quantity, f"{field}.{name}"))
        for name, quantity in quantities.items()
    }


def format_amount(resource: str, amount: int) -> str:
    """Write an amount as an exact quantity, with the largest binary unit that fits bytes."""
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and is_bytes(resource):
        for unit, size in reversed(_BINARY.items()):
            if amount % size == 0:
                return f"{amount // size}{unit}"
    return str(amount)


def format_resources(resources: Resources) -> dict[str, str]:
    return {name: format_amount(name, resources[name]) for name in sorted(resources)}


def is_bytes(resource: str) -> bool:
    return resource.endswith((MEMORY, "storage")) or resource.startswith("hugepages-")


def exact_value(quantity: Quantity) -> Fraction | None:
    """Return a quantity's value with no rounding, or None if it is not a quantity."""
    found = _FORM.fullmatch(str(quantity).strip())
    if not found:
        return None
    number, exponent, unit = found.groups()
    scale = _BINARY.get(unit) or _DECIMAL.get(unit) or Fraction(10) ** int(exponent or 0)
    return Fraction(number) * scale


@lru_cache(maxsize=4096)
def _millis(quantity: Quantity) -> int | None:
    if (exact := exact_value(quantity)) is None:
        return None
    return math.ceil(exact * 1000) if exact >= 0 else math.floor(exact * 1000)


def scaled(
    amount: int | str, total: int, field: str, *, round_up: bool = True, may_exceed: bool = False
) -> int:
    """Return `amount`, or that percentage of `total`. `may_exceed` allows over 100%."""
    if isinstance(amount, int) and amount >= 0:
        return amount
    if not re.fullmatch(r"\d{1,9}%" if may_exceed else r"(100|\d\d?)%", str(amount), re.ASCII):
        raise FieldError(field, f"{shown(amount)} is not valid; write it like 2 or 50%")
    return (int(str(amount)[:-1]) * total + 99 * round_up) // 100
