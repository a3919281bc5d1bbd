"""Writing a scalar so that kubectl and every YAML 1.1 or 1.2 parser read it back the same."""

import math
import re

from moorage.files.scalars import WORDS

_PLAIN = re.compile(r"(?:[A-Za-z0-9/_$(]|--?[A-Za-z]|\./)[ -~]*")
# Wider than any one parser's idea of a number, a time of day or a date.
_NUMERIC = re.compile(
    r"0_*[xXoObB][-+0-9a-fA-F_]*"
    r"|[0-9_][0-9_:]*+(?:\.[0-9_]*+)?(?:[eE][-+0-9_]*+)?"
    r"|[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}(?:[Tt ].*)?"
)
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"}
_MAY_NEED_ESCAPE = re.compile(r"[^ !#-\[\]-~]")


def inline_string(text: str) -> str:
    if _is_plain(text):
        return text
    return f'"{_MAY_NEED_ESCAPE.sub(_escape, text)}"'


def block_string(text: str, indentation: str) -> str | None:
    """Several lines as a literal block, or None if one would not hold them exactly."""
    body = text.removesuffix("\n")
    if not body or body[0] in " \n" or body[-1] in " \n" or " \n" in body:
        return None
    lines = body.split("\n")
    if not all(map(str.isprintable, lines)):
        return None
    header = "|-" if body == text else "|"
    return "\n".join([header, *(line and indentation + line for line in lines)])


def float_text(number: float) -> str:
    if not math.isfinite(number):
        return "null"  # As in JSON output.
    # YAML 1.1 takes `1e+21` for a string unless it has a point.
    text = repr(number)
    return text if "." in text else text.replace("e", ".0e")


def _is_plain(text: str) -> bool:
    return (
        _PLAIN.fullmatch(text) is not None
        and text not in WORDS
        and text[-1] not in " :"
        and ": " not in text
        and " #" not in text
        and "{{" not in text  # Unquoted, it would be taken for an unrendered template.
        and _NUMERIC.fullmatch(text) is None
    )


def _escape(found: re.Match[str]) -> str:
    character = found[0]
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isprintable():
        return character
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
