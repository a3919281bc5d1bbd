"""The flags of the commands that reach a live cluster."""

from pathlib import Path
from typing import Annotated

import typer

Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="By default $KUBECONFIG, then ~/.kube/config, then the pod's service account.",
    ),
]
Context = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use this context of the kubeconfig.")
]
