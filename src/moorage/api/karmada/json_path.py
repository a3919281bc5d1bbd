"""Evaluate the part of Kubernetes' JSONPath templates that picks one value from a status."""

import json
import re
from typing import Any

_NAME = r"(?:\\.|[\w/-])+"
_FIELDS = rf"(?:\.{_NAME})+"
_STEP = (
    rf"\.(?P<field>{_NAME})|\[(?P<index>-?\d{{1,9}})\]|\['(?P<key>[\w/-]+)'\]"
    rf"""|\[\?\(@(?P<path>{_FIELDS}) *== *(?P<text>"[^"\\{{}}]*"|'[^'\\{{}}]*')\)\]"""
)
_STEPS = re.compile(_STEP)
_EXPRESSION = re.compile(r"\{ *\$?([^{}]*?) *\}")


def is_supported(template: str) -> bool:
    """Whether a template has only text, fields, indexes, and filters that compare with text."""
    for position, part in enumerate(_EXPRESSION.split(template)):
        is_text = position % 2 == 0
        if "{" in part if is_text else not part or _STEPS.sub("", part):
            return False
    return True


def evaluate(template: str, document: object) -> str:
    """Fill in a supported template. Raise `LookupError` if the document lacks a value."""

    def fill(expression: re.Match[str]) -> str:
        values = _follow(expression[1], document)
        if not values:
            raise LookupError(template)
        return " ".join(value if isinstance(value, str) else json.dumps(value) for value in values)

    return _EXPRESSION.sub(fill, template)


def _follow(path: str, document: object) -> list[Any]:
    values = [document]
    for step in _STEPS.finditer(path):
        values = [found for value in values for found in _take(step, value)]
    return values


def _take(step: re.Match[str], value: object) -> list[Any]:
    if name := step["field"] or step["key"]:
        name = name.replace("\\", "")
        return [value[name]] if isinstance(value, dict) and name in value else []
    if not isinstance(value, list):
        return []
    if step["index"]:
        index = int(step["index"])
        return [value[index]] if -len(value) <= index < len(value) else []
    return [item for item in value if _follow(step["path"], item) == [step["text"][1:-1]]]
