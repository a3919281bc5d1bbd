"""Objects as they were read from a file, before they are parsed."""

from typing import Any, Literal

from msgspec import Raw, Struct

Json = dict[str, Any]


class Document(Struct, frozen=True, gc=False):
    """Holds one Kubernetes object as JSON, and where it came from.

    The JSON of an item in a typed list, such as a `NodeList`, may lack `apiVersion` and `kind`. The
    fields `api_version` and `kind` here are always filled in.
    """

    api_version: str
    kind: str
    json: Raw
    file: str
    line: int = 0  # 0 where it is not known.

    @property
    def origin(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Note(Struct, frozen=True):
    """Tells the user of a warning, an assumption or something skipped in the input."""

    level: Literal["warning", "assumed", "skipped"]
    text: str
