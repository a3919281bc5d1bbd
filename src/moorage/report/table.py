"""Draw tables that fit the screen by shortening cells, or else by stacking them. Nothing is cut."""

from collections.abc import Sequence

from moorage.api.wording import counted, rounded
from moorage.report.screen import INDENT, Span, Style, TerminalPage, display_width

Spans = Sequence[Span]
Cell = Sequence[Spans]  # A cell lists its wordings, from the longest to the shortest.

BLANK: Cell = [[Span("-", "faint")]]
_GAP = "  "
# Even in a pipe, shorter wordings are chosen to keep a table within this width.
_WIDEST = 120


def cell(*texts: str, style: Style = "") -> Cell:
    return [[Span(text, style)] for text in texts]


def number_cell(count: int, style: Style = "") -> Cell:
    return cell(f"{count:,}", style=style) if count else BLANK


def amount_cell(resource: str, amount: int | None, style: Style = "") -> Cell:
    return cell(rounded(resource, amount), style=style) if amount else BLANK


def draw_not_shown(page: TerminalPage, count: int, noun: str, detail: str = "") -> None:
    """Say how many rows were left out of a table, if any were."""
    if count > 0:
        text = f"Not shown: {counted(count, f'more {noun}')}{detail}. -o yaml has them all."
        page.text(text, "faint")


def draw_table(page: TerminalPage, columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """Draw rows whose first cell is their name, under the titles in `columns` unless all are empty.

    A title that starts with > heads a column that is aligned to the right.
    """
    titles = [column.removeprefix(">") for column in columns]
    header, titled = [cell(title, style="faint") for title in titles], any(titles)
    room = page.screen.width - INDENT - len(_GAP) * (len(columns) - 1)
    for level in range(max(len(wordings) for row in rows for wordings in row)):
        grid = [_chosen(page, row, level) for row in ([header] * titled + list(rows))]
        widths = [max(map(_width, column)) for column in zip(*grid, strict=True)]
        if sum(widths) <= min(room, _WIDEST):
            break
    # Names that are too long for what the other columns leave get a line of their own.
    widths[0] = min(widths[0], room - sum(widths[1:]))
    if widths[0] < 0:
        _draw_stacked(page, titles, grid[titled:])
        return
    for row in grid:
        if _width(row[0]) > widths[0]:
            page.line((Span(" " * INDENT), *row[0]))
            row[0] = ()
        line = [Span(" " * INDENT)]
        for spans, column, width in zip(row, columns, widths, strict=True):
            padding = Span(" " * (width - _width(spans)))
            line += (padding, *spans) if column.startswith(">") else (*spans, padding)
            line.append(Span(_GAP))
        page.line(line)


def _draw_stacked(page: TerminalPage, titles: list[str], rows: Sequence[Sequence[Spans]]) -> None:
    for name, *others in rows:
        page.line((Span(" " * INDENT), *name))
        for title, spans in zip(titles[1:], others, strict=True):
            if text := "".join(span.text for span in spans).strip():
                page.text(text, indent=2 * INDENT, lead=Span(title, "faint"))


def _chosen(page: TerminalPage, row: Sequence[Cell], level: int) -> list[Spans]:
    """Pick each cell's wording number `level`, or its shortest if it has fewer, and escape it."""
    safe = page.screen.safe
    return [
        [Span(safe(text), style) for text, style in ways[min(level, len(ways) - 1)]] for ways in row
    ]


def _width(spans: Spans) -> int:
    return sum(display_width(span.text) for span in spans)


def resource_title(resource: str, among: Sequence[str]) -> str:
    """Shorten `nvidia.com/gpu` to GPU, unless `among` has another vendor's GPU too."""
    short = resource.rpartition("/")[2]
    is_unique = sum(other.rpartition("/")[2] == short for other in among) == 1
    return (short if is_unique else resource).upper()
