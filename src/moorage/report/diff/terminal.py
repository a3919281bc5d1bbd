"""Draw a difference for a terminal or a pipe."""

from moorage.questions.diff.result import Difference
from moorage.report.diff import outline
from moorage.report.diff.outline import ARROW, ItemList, Table, sections
from moorage.report.screen import INDENT, Screen, Span, TerminalPage
from moorage.report.sections.verdict import headline
from moorage.report.table import cell, draw_table

_MOST_ROWS = 20


def draw_difference(difference: Difference, screen: Screen) -> str:
    page = TerminalPage(screen)
    headline(page, outline.headline(difference), good=difference.fits)
    for label, text in outline.figures(difference):
        page.text(_showable(page, text), lead=Span(f"{label}:", "faint"))
    for section in sections(difference):
        page.heading(section.title)
        if isinstance(section, Table):
            _draw_table(page, section)
        else:
            _draw_items(page, section)
        if (others := len(section.rows) - _MOST_ROWS) > 0:
            page.text(f"Not shown: {others:,} more. -o json has them all.", "faint")
    page.gap()
    page.text(outline.basis(difference), "faint", indent=0)
    return str(page)


def _draw_table(page: TerminalPage, table: Table) -> None:
    rows = [[cell(_showable(page, text)) for text in row] for row in table.rows[:_MOST_ROWS]]
    draw_table(page, [title.upper() for title in table.columns], rows)


def _draw_items(page: TerminalPage, items: ItemList) -> None:
    for item in items.rows[:_MOST_ROWS]:
        page.text(item.text, lead=Span(item.subject, "bad" if item.is_bad else ""))
        if item.why:
            page.text(item.why, indent=2 * INDENT)


def _showable(page: TerminalPage, text: str) -> str:
    return text if page.screen.can_show(ARROW) else text.replace(ARROW, "->")
