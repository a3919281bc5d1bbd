"""Usage bars. Each part has a mark of its own, so that they need no colour."""

from moorage.questions.summary import Usage
from moorage.report.screen import Screen, Span, Style

_BLOCKS, _ASCII = "█▒·", "#+."
_NEARLY_FULL = 0.9


def bar(screen: Screen, usage: Usage, resource: str, width: int) -> list[Span]:
    whole = usage.allocatable.get(resource, 0)
    requested, idle = usage.requested.get(resource, 0), usage.idle.get(resource, 0)
    scale = width / max(whole, requested + idle, 1)
    # Whatever is there at all gets a mark.
    marks = [max(round(amount * scale), amount > 0) for amount in (requested, idle)]
    marks.append(max(width - sum(marks), requested + idle < whole or not whole))
    while sum(marks) > width:
        marks[marks.index(max(marks))] -= 1
    styles: tuple[Style, ...] = (_pressure(requested + idle, whole), "reserved", "faint")
    parts = zip(_marks(screen), marks, styles, strict=True)
    return [Span(mark * count, style) for mark, count, style in parts]


def percent(usage: Usage, resource: str) -> str:
    whole, requested = usage.allocatable.get(resource, 0), usage.requested.get(resource, 0)
    if not whole:
        return "over" if requested else "-"
    share = round(100 * requested / whole)
    if 0 < requested < whole:
        share = min(max(share, 1), 99)  # So that 0% means empty and 100% full.
    return f"{share}%"


def legend(screen: Screen) -> str:
    requested, idle, free = _marks(screen)
    return f"{requested} requested  {idle} reserved but idle  {free} free"


def _marks(screen: Screen) -> tuple[str, ...]:
    return tuple(_BLOCKS if screen.can_show(_BLOCKS) else _ASCII)


def _pressure(taken: int, whole: int) -> Style:
    if taken > whole:
        return "bad"
    return "doubt" if taken >= whole * _NEARLY_FULL else "good"
