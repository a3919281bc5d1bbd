"""`moorage plan`."""

import gc
import os
import sys
from typing import Annotated, Literal

import typer

from moorage.api.errors import InputError
from moorage.cli.output import leave, save, write
from moorage.report.messages import show_notes
from moorage.report.progress import ProgressBar
from moorage.report.screen import Screen

DOES_NOT_FIT = 1


def plan(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH",
            help="Files and folders of Kubernetes objects, or - for standard input. "
            "Later objects are laid over earlier ones.",
        ),
    ],
    namespace: Annotated[
        str,
        typer.Option("--namespace", "-n", metavar="NAME", help="For objects that name none."),
    ] = "default",
    cluster: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATH", help="The objects of one member of a fleet. Repeatable."),
    ] = None,
    delete: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SUBJECT", help="Remove Kind/name or Kind/namespace/name first. Repeatable."
        ),
    ] = None,
    strategy: Annotated[
        Literal["spread", "pack"], typer.Option(help="Prefer the emptiest nodes, or the fullest.")
    ] = "spread",
    now: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Plan as of this time, such as 2026-01-31T12:00:00Z."),
    ] = None,
    keep_nodes: Annotated[
        bool, typer.Option("--keep-nodes", help="Do not consolidate or expire the pools' nodes.")
    ] = False,
    require_fit: Annotated[
        bool, typer.Option("--require-fit", help="Exit with 1 if anything stays pending.")
    ] = False,
    output: Annotated[
        Literal["table", "json", "yaml"],
        typer.Option("--output", "-o", help="A summary, or every object in its final state."),
    ] = "table",
    html: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also write the plan as one self-contained page."),
    ] = None,
) -> None:
    """Show what lands where, what stays pending and why. No cluster is needed.

    \b
    Examples:
      moorage plan nodes.yaml manifests/
      helm template shop ./chart | moorage plan nodes.yaml -
      moorage plan dump.json change.yaml --require-fit
    """
    # A plan only grows, so the collector would walk millions of objects to free none.
    gc.disable()
    # Nothing here multiplies matrices, and starting a thread for each core slows NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imported late, so that help and completion stay quick.
    from moorage.files import dump_json, dump_yaml
    from moorage.questions.planning import Request, make_plan
    from moorage.report.terminal import draw_plan

    request = Request(
        paths,
        now=now,
        namespace=namespace,
        delete=delete or (),
        strategy=strategy,
        keep_nodes=keep_nodes,
        clusters=_members(cluster or []),
    )
    with ProgressBar() as progress:
        answer = make_plan(request, progress)
    if html is not None:
        from moorage.report.html import render_page

        save(html, render_page(answer.summary, answer.notes, answer.simulation.cluster.now))
    if output == "table":
        screen = Screen.of(sys.stdout)
        again = paths if namespace == "default" else [*paths, "-n", namespace]
        write([draw_plan(answer.summary, screen, again).encode(screen.encoding)])
    else:
        write((dump_json if output == "json" else dump_yaml)(answer.objects()))
    # Last, so that in a terminal they do not scroll away.
    show_notes(answer.notes, after_gap=True)
    leave(DOES_NOT_FIT if require_fit and not answer.summary.fits else 0)


def _members(options: list[str]) -> dict[str, list[str]]:
    members: dict[str, list[str]] = {}
    for option in options:
        name, _, path = option.partition("=")
        if not (name and path):
            raise InputError(
                f"--cluster: {option!r:.60} is not NAME=PATH; write it like eu=eu.yaml."
            )
        members.setdefault(name, []).append(path)
    return members
