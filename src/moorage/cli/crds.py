"""`moorage crds`."""

from moorage.api.crds import custom_resource_definitions
from moorage.cli.output import write
from moorage.files import dump_yaml_documents


def crds() -> None:
    """Print the CustomResourceDefinitions that `run` needs.

    Install them with `moorage crds | kubectl create -f -`. Do not use `kubectl apply`, which
    would replace those that Koordinator installed.
    """
    write(dump_yaml_documents(custom_resource_definitions()))
