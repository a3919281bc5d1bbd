"""What an unquoted YAML scalar means to kubectl: YAML 1.1, as Go reads it."""

import base64
import math
import re
import struct

Scalar = str | int | float | bool | None

WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF"), False),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
    **dict.fromkeys((".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF"), math.inf),
    **dict.fromkeys(("-.inf", "-.Inf", "-.INF"), -math.inf),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}

_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|[1-9][0-9]{0,19}|0)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]++(?:_[0-9]++)*+(?:[eE][-+]?[0-9]++(?:_[0-9]++)*+)?")
_TYPES_OF_TAG: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "float": (int, float),
    "int": (int,),
    "null": (type(None),),
}


def resolve(text: str) -> Scalar:
    """Return the value of an unquoted scalar. Timestamps and `1:30` stay strings."""
    if text in WORDS:
        return WORDS[text]
    if text[0] == ".":
        return _float(text, text) if _FRACTION.fullmatch(text) else text
    if text[0] not in "+-0123456789":
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        is_old_octal = digits.lstrip("+-")[0] == "0" and digits.lstrip("+-").isdigit()
        number = int(digits, 8 if is_old_octal else 0)
        if -(2**63) <= number < 2**64:
            return number
    return _float(digits, text) if _FLOAT.fullmatch(digits) else text


def resolve_tagged(text: str, tag: str) -> Scalar:
    """Return the value of a scalar with a tag such as `!!int`. Raise ValueError on a mismatch."""
    name = tag.strip("<>").removeprefix("!<").removeprefix("tag:yaml.org,2002:").removeprefix("!!")
    if name == "binary":
        return base64.b64decode("".join(text.split()), validate=True).decode(errors="replace")
    if name not in _TYPES_OF_TAG:
        return text
    value = resolve(text)
    if type(value) not in _TYPES_OF_TAG[name]:
        raise ValueError(tag)
    return value


def as_value(scalar: Scalar) -> Scalar:
    """Turn a whole float into an integer, as Go's JSON does, so that `replicas: 1e3` works."""
    if isinstance(scalar, float) and scalar.is_integer() and abs(scalar) < 2**63:
        return int(scalar)
    return scalar


def as_key(scalar: str | int | float | bool) -> str:
    if isinstance(scalar, bool):
        return "true" if scalar else "false"
    return _float_key(scalar) if isinstance(scalar, float) else str(scalar)


def _float(digits: str, text: str) -> float | str:
    number = float(digits)
    return number if math.isfinite(number) else text


def _float_key(number: float) -> str:
    """Write a float key as Go does: the shortest `%g` that reads back as the same 32-bit float."""
    single = _single_precision(number)
    if not math.isfinite(single):
        return str(single).replace("inf", ".inf").replace("nan", ".nan")
    candidates = (f"{single:.{decimals}e}" for decimals in range(9))
    shortest = next(text for text in candidates if _single_precision(float(text)) == single)
    exponent = int(shortest.partition("e")[2])
    return repr(float(shortest)).removesuffix(".0") if -4 <= exponent < 6 else shortest


def _single_precision(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
