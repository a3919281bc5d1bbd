"""The kinds of bad input that the reader itself has to tell apart."""

from moorage.api.errors import InputError


class BinaryError(InputError):
    """The file is not text."""


class ParseError(InputError):
    """The text is not well formed in the format that was tried."""


class NotAnObjectError(InputError):
    """The text is valid YAML or JSON, but was plainly not meant as a Kubernetes object."""


class EmptyError(InputError):
    """There is no Kubernetes object in any of the paths."""


class LimitError(InputError):
    """The input is past a limit. Such a file is refused even if it would have been skipped."""
