"""The kinds of bad input that the reader itself has to tell apart."""

from moorage.api.errors import InputError


class BinaryError(InputError):
    """The file is not text."""


class ParseError(InputError):
    """The text is not well formed, at least in the way it was tried."""


class NotAnObjectError(InputError):
    """Sound YAML or JSON that does not even try to be a Kubernetes object."""


class EmptyError(InputError):
    """There is no Kubernetes object in any of the paths."""


class LimitError(InputError):
    """Input past a limit. It is refused whatever the file turns out to hold."""
