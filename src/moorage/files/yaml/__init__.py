"""Read and write YAML by kubectl's rules. Other packages use only the functions named here."""

from moorage.api.meta.objects import Document, Note
from moorage.files.limits import InputBudget
from moorage.files.yaml.writer import dump_yaml, dump_yaml_documents

__all__ = ["dump_yaml", "dump_yaml_documents", "load_yaml"]


def load_yaml(text: bytes, file: str, budget: InputBudget) -> tuple[list[Document], list[Note]]:
    """Return the objects in a YAML file, and warnings about how they were read."""
    from moorage.files.yaml.reader import read_yaml  # rapidyaml is slow to import.

    return read_yaml(text, file, budget)
