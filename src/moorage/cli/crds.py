"""`moorage crds`."""

from typing import Annotated

import typer

from moorage.api.crds import custom_resource_definitions
from moorage.api.errors import InputError
from moorage.api.wire import shown
from moorage.cli.output import write
from moorage.files import dump_yaml_documents


def crds(
    groups: Annotated[
        list[str] | None,
        typer.Argument(metavar="[GROUP...]", help="Only these API groups, such as moorage.dev."),
    ] = None,
) -> None:
    """Print the CustomResourceDefinitions that `run` needs.

    Install them with `moorage crds | kubectl create -f -`. Do not use `kubectl apply`, which
    would replace those that Koordinator or Karpenter installed.
    """
    definitions = custom_resource_definitions()
    known = list(dict.fromkeys(each["spec"]["group"] for each in definitions))
    for group in groups or ():
        if group not in known:
            raise InputError(f"{shown(group)} is not a known group; use one of {', '.join(known)}")
    wanted = [each for each in definitions if each["spec"]["group"] in (groups or known)]
    write(dump_yaml_documents(wanted))
