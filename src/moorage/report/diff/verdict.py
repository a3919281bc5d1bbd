"""A difference in a few sentences, none of which holds text from the input."""

from collections import Counter

from moorage.api.meta.quantity import CPU, MEMORY
from moorage.questions.diff.difference import Difference, Price
from moorage.questions.wording import counted, money, some
from moorage.report.diff.outline import ARROW, amounts, number, shift, signed


def headline(difference: Difference) -> str:
    if difference.is_empty:
        return "Nothing changes."
    if not difference.has_room:
        return "There are no nodes in the input, so only requests are compared. --base adds some."
    pending: Counter[str] = Counter()
    for each in difference.changes.newly_pending:
        pending[each.unit] += each.count
    harms = []
    if pending:
        what = some([counted(count, unit) for unit, count in pending.items()], most=len(pending))
        harms.append(f"{what} {'is' if pending.total() == 1 else 'are'} newly pending")
    if stalled := sum(each.outcome == "stalls" for each in difference.changes.rollouts):
        harms.append(f"{counted(stalled, 'rollout')} {'stalls' if stalled == 1 else 'stall'}")
    if harms:
        return f"{', and '.join(harms)}."
    return "Nothing is newly pending." if difference.pending.after else "The change fits."


def figures(difference: Difference) -> list[tuple[str, str]]:
    """Each with its label."""
    if difference.is_empty:
        return []
    lines = []
    if price := difference.monthly_price:
        lines.append(("Price", _price(price)))
    if difference.nodes.before or difference.nodes.after:
        replaced = sum(each.is_replaced for each in difference.changes.drifted)
        drift = f", with {replaced:,} replaced for drift" if replaced else ""
        lines.append(("Nodes", shift(difference.nodes, number) + drift))
    if difference.has_room and (difference.pending.before or difference.pending.after):
        lines.append(("Pending", shift(difference.pending, number)))
    if difference.requests.differs:
        requests = (f"{name} {amounts(difference.requests, name)}" for name in (CPU, MEMORY))
        lines.append(("Requests", ", ".join(requests)))
    return lines


def basis(difference: Difference) -> str:
    """What was compared."""
    objects = difference.objects
    tally = {"added": objects.added, "changed": objects.changed, "removed": objects.removed}
    done = ", ".join(f"{len(names):,} {verb}" for verb, names in tally.items() if names)
    if not done:
        return (
            "No object differs." if difference.is_empty else "Only what controllers make differs."
        )
    if difference.after_is == "change":
        return f"AFTER was laid over BEFORE as a change. Objects: {done}."
    hint = " If AFTER is only a change, pass --after-is change." * bool(objects.removed)
    return f"AFTER was taken as a whole, in place of BEFORE. Objects: {done}.{hint}"


def _price(price: Price) -> str:
    text = f"{money(price.after)} a month, as before"
    if price.change:
        text = (
            f"{signed(price.change)} a month ({money(price.before)} {ARROW} {money(price.after)})"
        )
    unpriced = price.unpriced_nodes
    if unpriced.before or unpriced.after:
        text += f", not counting nodes of unknown price ({shift(unpriced, number)})"
    return text
