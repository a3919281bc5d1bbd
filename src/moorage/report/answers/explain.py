"""Draw why something is on its node, or why it waits and what would place it."""

from moorage.api.wording import counted, lower_first, money, some
from moorage.questions.answers import Explanation, Fix, PlacementReason, Refusal
from moorage.report.answers.refusals import amounts, draw_clusters, draw_refusal
from moorage.report.prices import rate
from moorage.report.screen import INDENT, Screen, Span, TerminalPage
from moorage.report.sections.verdict import headline
from moorage.report.table import cell, draw_table


def draw_explanation(explanation: Explanation, screen: Screen) -> str:
    page = TerminalPage(screen)
    headline(page, _verdict(explanation), good=explanation.is_placed)
    if explanation.message:
        page.text(explanation.message)
    if explanation.nodes and explanation.placed + explanation.pending > 1:
        page.text(
            f"On {some([f'{node} ({count:,})' for node, count in explanation.nodes.items()], 5)}."
        )
    draw_clusters(page, explanation.clusters)
    for refusal in explanation.refusals:
        page.heading(_title(refusal, explanation))
        draw_refusal(page, refusal)
    if explanation.landing:
        _draw_placement(page, explanation.landing, explanation.subject)
    if explanation.pending or explanation.fixes:
        _draw_fixes(page, explanation)
    return str(page)


def _verdict(explanation: Explanation) -> str:
    subject, placed, pending = explanation.subject, explanation.placed, explanation.pending
    is_single = subject.rpartition(":")[2].startswith(("Pod/", "Reservation/"))
    if pending and is_single:
        return f"{subject} stays pending."
    if pending:
        total = counted(placed + pending, explanation.unit)
        return f"{pending:,} of {total} of {subject} {'stays' if pending == 1 else 'stay'} pending."
    if not explanation.is_placed:
        return f"{subject} is not placed."
    if is_single and explanation.landing:
        return f"{subject} is on {explanation.landing.node}."
    if placed:
        return f"{subject} is placed, with {counted(placed, explanation.unit)}."
    return f"{subject} has nothing that waits."


def _title(refusal: Refusal, explanation: Explanation) -> str:
    requests = amounts(refusal.requests) or "no requests"
    if explanation.clusters:
        return f"Why no more fit in Cluster/{refusal.cluster} ({requests})"
    if refusal.count == 1:
        return f"Why ({requests})"
    return f"Why ({counted(refusal.count, 'pod')}, each with {requests})"


def _draw_placement(page: TerminalPage, landing: PlacementReason, subject: str) -> None:
    is_subject = landing.subject == subject
    page.heading("Why there" if is_subject else f"Why {landing.subject} is on {landing.node}")
    page.text(landing.story)
    if not landing.scores:
        return
    rows = [(score.name, score.points, score.runner_up) for score in landing.scores]
    if len(rows) > 1:
        rows.append(("total", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    columns = ["SCORE", f">{landing.node}", f">{landing.runner_up}"]
    page.gap()
    draw_table(
        page,
        columns,
        [
            [cell(name), *(cell(f"{round(number, 2):g}") for number in points)]
            for name, *points in rows
        ],
    )


def _draw_fixes(page: TerminalPage, explanation: Explanation) -> None:
    page.heading("What would place it")
    for number, fix in enumerate(explanation.fixes, 1):
        first, *others = fix.steps
        page.text(first, lead=Span(f"{number}.", "good"))
        for step in others:
            page.text(f"And {lower_first(step)}", indent=INDENT + 3)
        if effects := _effects(fix):
            page.text(effects, "doubt", indent=INDENT + 3)
    if not explanation.fixes:
        page.text("None of the changes that were tried does.")
    elif explanation.fixes_tried_on == "input":
        page.text("Each was tried by planning again. -o json has the objects.", "faint")
    else:
        page.text("Each was tried on the result of the plan. -o json has the objects.", "faint")


def _effects(fix: Fix) -> str:
    effects = []
    if fix.price.nodes:
        effects.append(
            f"It takes {counted(fix.price.nodes, 'new node')}, at {rate(fix.price.cost)}."
        )
    elif fix.price.hourly > 0:
        effects.append(f"It adds {money(fix.price.hourly)} an hour to the bill.")
    if fix.displaces:
        effects.append(f"It displaces {counted(fix.displaces, 'other')}.")
    return " ".join(effects)
