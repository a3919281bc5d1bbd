"""Draw the savings of `moorage cost` for a terminal, or write them as Markdown or as manifests."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from moorage.api.wording import counted, money
from moorage.files import dump_yaml_documents
from moorage.questions.cost.result import CostReport
from moorage.questions.cost.savings.result import Saving
from moorage.questions.plan.bill import HOURS_A_MONTH
from moorage.report.markdown_text import plain, quoted
from moorage.report.screen import INDENT, Screen, Span, TerminalPage

# By a saving's name, the words of the command that plans with it.
Commands = Mapping[str, Sequence[str]]

_MOST_SHOWN = 6
_MOST_NOT_TRIED = 20
_LONGEST_MANIFESTS = 6000  # So that a comment stays under GitHub's 65,536 characters.
_STEP_INDENT = INDENT + len("1. ")
_HOW_TO_GET = "--write-savings FOLDER writes the changed objects, and shows how to plan with each."
_HOW_TO_APPLY = "Each file starts with the kubectl patch that makes its change in a cluster."
_ONE_AT_A_TIME = "Some of these files change the same object. Apply one, and then ask again."
_NOT_TRIED = "Not tried, to keep this quick. --savings all tries each by planning again:"
_IS_PROSE = re.compile(r"[A-Za-z]+(?:'s?)?|\d+%?").fullmatch
_WORD = re.compile(r"(\S+?)([,.:]?)(?!\S)")


def draw_savings(report: CostReport, screen: Screen, commands: Commands) -> str:
    """Draw what follows the bill. There are `commands` only if the objects have been written."""
    if not _has_section(report):
        return ""
    savings, page = report.savings or [], TerminalPage(screen)
    page.heading("Savings")
    if summary := _summary(report):
        page.text(summary)
    for number, saving in enumerate(savings if commands else savings[:_MOST_SHOWN], 1):
        _draw_saving(page, number, saving, report, commands.get(saving.name, ()))
    if savings:
        page.gap()
    if report.savings_not_tried:
        page.text(_NOT_TRIED)
        for title in _not_tried(report):
            page.text(title, lead=Span("-"))
        page.gap()
    for remark in _remarks(report, len(savings) if commands else _MOST_SHOWN):
        page.text(remark, "faint")
    for remark in _about_files(savings, are_written=bool(commands)):
        page.text(remark, "faint")
    return "\n" + str(page).rstrip("\n") + "\n"


def write_savings_markdown(report: CostReport, commands: Commands) -> str:
    if not _has_section(report):
        return ""
    blocks = ["#### Savings", _summary(report)]
    for number, saving in enumerate((report.savings or [])[:_MOST_SHOWN], 1):
        blocks.append(f"##### {number}. {_as_markdown(saving.title)}")
        blocks.append(plain(_figures(saving, report)))
        items = [*saving.steps, *(f"Caution: {risk}" for risk in saving.risks)]
        blocks.append("\n".join(f"- {_as_markdown(item)}" for item in items))
        blocks += _markdown_objects(saving)
        if command := commands.get(saving.name):
            blocks.append(
                _fenced(" ".join(Screen().safe(shlex.quote(word)) for word in command) + "\n", "sh")
            )
    if report.savings_not_tried:
        blocks.append(_as_markdown(_NOT_TRIED))
        blocks.append("\n".join(f"- {_as_markdown(title)}" for title in _not_tried(report)))
    blocks += map(_as_markdown, _remarks(report, _MOST_SHOWN))
    return "\n" + "\n\n".join(filter(None, blocks)) + "\n"


def as_manifests(saving: Saving) -> bytes:
    """Write the objects, under comments that say how to make the change in a cluster."""
    where = f"the member {saving.cluster}" if saving.cluster else "a cluster"
    comments = [
        f"These objects are for a plan. In {where}, this changes only the fields that matter:",
        *(f"  {command}" for command in _patch_commands(saving)),
    ]
    header = "".join(f"# {comment}\n" for comment in comments)
    return header.encode() + b"".join(dump_yaml_documents(saving.objects))


def _patch_commands(saving: Saving) -> Iterator[str]:
    for manifest, patch in zip(saving.objects, saving.patches, strict=True):
        resource = f"{manifest['kind'].lower()}.{manifest['apiVersion'].partition('/')[0]}"
        # The JSON is one line of ASCII, so no text of the input can end a comment.
        how = "--type", "merge", "--patch", json.dumps(patch, separators=(",", ":"))
        yield shlex.join(["kubectl", "patch", resource, manifest["metadata"]["name"], *how])


def _draw_saving(
    page: TerminalPage, number: int, saving: Saving, report: CostReport, command: Sequence[str]
) -> None:
    page.gap()
    page.text(saving.title, "strong", lead=Span(f"{number}."))
    page.text(_figures(saving, report), "good", indent=_STEP_INDENT)
    for step in saving.steps:
        page.text(step, indent=_STEP_INDENT)
    for risk in saving.risks:
        page.text(risk, indent=_STEP_INDENT, lead=Span("Caution:", "doubt"))
    if command:
        # A span that is very long would be cut, so each word is one.
        page.line([Span(" " * _STEP_INDENT), *(Span(f"{shlex.quote(word)} ") for word in command)])


def _has_section(report: CostReport) -> bool:
    return report.savings is not None and bool(report.nodes or report.clusters)


def _about_files(savings: Sequence[Saving], *, are_written: bool) -> Iterator[str]:
    changed = [
        (saving.cluster, manifest["kind"], manifest["metadata"]["name"])
        for saving in savings
        for manifest in saving.objects
    ]
    if changed:
        yield _HOW_TO_APPLY if are_written else _HOW_TO_GET
    if are_written and len(set(changed)) < len(changed):
        yield _ONE_AT_A_TIME


def _summary(report: CostReport) -> str:
    if report.savings:
        several = "Each was tried alone, by planning again. They overlap, so they do not add up."
        return several if len(report.savings) > 1 else "This was tried by planning again."
    return "" if report.savings_not_tried else "None was found."


def _figures(saving: Saving, report: CostReport) -> str:
    """Say what a saving is measured against, and what it takes."""
    saved, after = (money(round(n * HOURS_A_MONTH, 2)) for n in (saving.hourly, saving.after))
    beyond = " more than --consolidate alone" * (saving.against == "consolidation")
    known = "known " * report.has_unknown
    flags = "With --consolidate, the" if "--consolidate" in saving.flags else "The"
    moves = f" after moving {counted(saving.pods_moved, 'pod')}" * bool(saving.pods_moved)
    return f"Saves {saved} a month{beyond}. {flags} {known}bill is {after}{moves}."


def _remarks(report: CostReport, shown: int) -> Iterator[str]:
    if (others := len(report.savings or ()) - shown) > 0:
        yield f"Not shown: {counted(others, 'smaller saving')}. -o json has them all."
    yield from report.savings_remarks


def _not_tried(report: CostReport) -> Iterator[str]:
    yield from report.savings_not_tried[:_MOST_NOT_TRIED]
    if (others := len(report.savings_not_tried) - _MOST_NOT_TRIED) > 0:
        yield f"{others:,} more, which -o json lists"


def _markdown_objects(saving: Saving) -> Iterator[str]:
    text = as_manifests(saving).decode() if saving.objects else ""
    if len(text) > _LONGEST_MANIFESTS:
        yield f"The objects are too long to show. {_as_markdown(_HOW_TO_GET)}"
    elif text:
        yield from ("<details><summary>The objects</summary>", _fenced(text, "yaml"), "</details>")


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}{fence}"


def _as_markdown(sentence: str) -> str:
    """Put all but plain words in code spans, since any other may have come from the input."""

    def spelt(found: re.Match[str]) -> str:
        return found[0] if _IS_PROSE(found[1]) else quoted(found[1]) + found[2]

    return _WORD.sub(spelt, Screen().safe(sentence))
