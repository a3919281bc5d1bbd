"""Objects as they were read, before anything is made of them."""

from typing import Any, Literal

from msgspec import Raw, Struct

Json = dict[str, Any]


class Document(Struct, frozen=True, gc=False):
    """One Kubernetes object as JSON, and where it came from.

    The items of a typed list such as `NodeList` may lack `apiVersion` and `kind`; those of the
    document are right either way.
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
    """Something that the user should know about how the input was taken."""

    level: Literal["warning", "assumed", "skipped"]
    text: str
