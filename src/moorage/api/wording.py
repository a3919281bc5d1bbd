"""Write numbers, lists, prices and selectors for people to read."""

from collections.abc import Sequence

from moorage.api.core.node import Taint
from moorage.api.meta.quantity import CPU, MEMORY, PODS, Resources, is_bytes
from moorage.api.meta.selectors import NodeTerm, Requirement, Selector

_FIRST = (CPU, MEMORY, PODS)
_BYTE_UNITS = ("B", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 3) -> str:
    """Join names as in `a, b and c`, or as in `a, b, c and 4 more` if there are over `most`."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most:,} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def lower_first(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def located(subject: object, cluster: str) -> str:
    """Write a subject as a user would type it, with `MEMBER:` in front if it is in a member."""
    return f"{cluster}:{subject}" if cluster else str(subject)


def rounded(resource: str, amount: int) -> str:
    """Write an amount to about three digits, in the units of a manifest."""
    if resource == CPU:
        return f"{amount}m" if 0 < amount < 1000 else _digits(amount / 1000)
    if not (amount and is_bytes(resource)):
        return f"{amount:,}"
    power = min((amount.bit_length() - 1) // 10, len(_BYTE_UNITS) - 1)
    return _digits(amount / 1024**power) + _BYTE_UNITS[power]


def listed(resources: Resources) -> str:
    """Write resources as in `cpu 500m, memory 1.5Gi`."""
    names = sorted(resources, key=resource_order)
    return ", ".join(f"{name} {rounded(name, resources[name])}" for name in names)


def money(amount: float) -> str:
    """Write dollars to the cent, or with up to four decimals under $10, as in `$0.096`."""
    text = f"{abs(amount):,.{4 if abs(amount) < 10 else 2}f}"
    whole, _, fraction = text.partition(".")
    return f"{'-' * (amount < 0)}${whole}.{fraction.rstrip('0'):0<2}"


def format_selector(selector: Selector | NodeTerm) -> str:
    """Write a selector as `kubectl -l` takes it, with `>` and `<` for Gt and Lt."""
    if isinstance(selector, Selector):
        return ", ".join(map(_requirement, selector.requirements)) or "any labels"
    return ", ".join(map(_requirement, selector.match_expressions + selector.match_fields))


def format_taint(taint: Taint) -> str:
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"


def resource_order(resource: str) -> tuple[int, str]:
    return (_FIRST.index(resource) if resource in _FIRST else len(_FIRST)), resource


def _requirement(requirement: Requirement) -> str:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if not values:
        return key if operator == "Exists" else f"!{key}"
    if len(values) == 1:
        return key + {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[operator] + values[0]
    return f"{key} {operator.lower()} ({', '.join(values)})"


def _digits(number: float) -> str:
    if number >= 100:
        return f"{number:,.0f}"
    return f"{number:.{1 if number >= 10 else 2}f}".rstrip("0").rstrip(".")
