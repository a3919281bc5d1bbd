"""Write a difference as a Markdown comment for a pull request.

Text from the input goes in code spans. Backslashes would stop markup too, but only in a code span
does GitHub leave @mentions, #references, links and :emoji: alone.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from moorage.api.meta.objects import Note
from moorage.questions.diff.result import Difference
from moorage.report.diff import outline
from moorage.report.diff.outline import ItemList, ListItem, Table, sections
from moorage.report.screen import Screen

_MOST_ROWS = 15
_LONGEST_TEXT = 400
# With every section full, a comment stays under GitHub's 65,536 characters.
_SECTION_CHARACTERS = 4500


def write_markdown(difference: Difference, notes: Sequence[Note]) -> str:
    blocks = [f"### {'✅' if difference.fits else '❌'} {outline.headline(difference)}"]
    figures = outline.figures(difference)
    blocks.append("\n".join(f"- **{label}:** {_plain(text)}" for label, text in figures))
    warnings = [ListItem(note.text, "") for note in notes if note.level == "warning"]
    for section in (*sections(difference), ItemList("New warnings", warnings)):
        blocks += _section(section) if section.rows else ()
    blocks.append(f"<sub>{outline.basis(difference)}</sub>")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _section(section: ItemList | Table) -> Iterator[str]:
    if isinstance(section, Table):
        are_figures = [title.startswith(">") for title in section.columns]
        head = [_row(title.lstrip(">") for title in section.columns)]
        head.append(_row("--:" if is_figure else "---" for is_figure in are_figures))
        rows = [_row(map(_cell, row, are_figures)) for row in section.rows[:_MOST_ROWS]]
    else:
        head, rows = [], list(map(_item, section.rows[:_MOST_ROWS]))
    shown = sum(length <= _SECTION_CHARACTERS for length in accumulate(map(len, rows)))
    yield f"#### {section.title}"
    yield "\n".join(head + rows[:shown])
    if others := len(section.rows) - shown:
        yield f"Not shown: {others:,} more."


def _item(item: ListItem) -> str:
    line = f"- {_quoted(item.subject)} {item.text}".rstrip()
    return f"{line}\n  - {_quoted(item.why)}" if item.why else line


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(text: str, is_figure: bool) -> str:
    # Markdown splits a row at each | before it looks for code spans, so those are escaped too.
    return _plain(text) if is_figure or text == "-" else _quoted(text).replace("|", r"\|")


def _plain(text: str) -> str:
    """Escape dollar signs, since GitHub reads the text between two of them as a formula."""
    return text.replace("$", r"\$")


def _quoted(text: str) -> str:
    text = Screen().safe(text)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT // 2]}...{text[-_LONGEST_TEXT // 2 :]}"
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * ("`" in text or not text)
    return f"{fence}{padding}{text}{padding}{fence}"
