"""What the commands that ask about one subject have in common."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NoReturn, TypeVar

import typer

from moorage.api.meta.documents import Note
from moorage.cli.output import leave, write
from moorage.report.messages import show_notes
from moorage.report.screen import Screen

T = TypeVar("T")

SubjectArgument = Annotated[
    str,
    typer.Argument(
        metavar="SUBJECT",
        help="Kind/name or Kind/namespace/name. Put MEMBER: before one in a member of a fleet.",
    ),
]
Format = Annotated[
    Literal["table", "json"], typer.Option("--output", "-o", help="For a person, or a program.")
]


def answer(
    found: T, draw: Callable[[T, Screen], str], notes: Sequence[Note], output: str
) -> NoReturn:
    from moorage.files import dump_answer

    screen = Screen.of(sys.stdout)
    write(dump_answer(found) if output == "json" else [draw(found, screen).encode(screen.encoding)])
    show_notes(notes, after_gap=True)
    leave(0)
