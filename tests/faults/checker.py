"""Apply rules, and count how often each was really checked.

A rule is a generator that yields three kinds of verdict: `CHECKED` when its premise holds, an
`Exemption` when it would have failed but for that exemption, and a string when it is broken.
"""

from tests.faults.exemptions import Exemption

CHECKED = object()


class ViolationError(Exception):
    """An invariant is broken. The message starts with the name of the rule."""


def enforce(rules, counts, *arguments):
    """Apply each rule once. It counts as checked if its premise held and it used no exemption."""
    for rule in rules:
        verdicts = set()
        for verdict in rule(*arguments):
            if isinstance(verdict, str):
                raise ViolationError(f"{rule.__name__}: {verdict}")
            verdicts.add(verdict)
        if verdicts:
            exemptions = [verdict for verdict in verdicts if isinstance(verdict, Exemption)]
            counts.update(exemptions or [rule.__name__])


def judge(excess, allowances, complaint):
    """Yield the verdicts on an amount that is `excess` above its bound.

    `allowances` holds pairs of an exemption and the most that it excuses. They are used in order,
    and the complaint stands if together they fall short.
    """
    if excess <= 0:
        yield CHECKED
        return
    for exemption, amount in allowances:
        if amount > 0:
            yield exemption
            excess -= amount
            if excess <= 0:
                return
    yield complaint
