"""A plan, for a terminal or a pipe."""

import shlex
from collections.abc import Sequence

from moorage.questions.summary import Summary
from moorage.report.page import Page
from moorage.report.screen import Screen, Span
from moorage.report.sections import SECTIONS


def draw_plan(summary: Summary, screen: Screen, arguments: Sequence[str]) -> str:
    """`arguments` are those that `plan` was given, for the command to try next."""
    page = Page(screen)
    for draw in SECTIONS:
        draw(page, summary)
    if not summary.nodes:
        page.heading("Next")
        page.text("Add nodes to see what lands where. To use those of your cluster:")
        page.line([Span("    kubectl get nodes -o yaml > nodes.yaml")])
        page.line([Span(f"    moorage plan nodes.yaml {shlex.join(arguments)}")])
    return str(page)
