"""The errors that are shown to the user as a message, with no traceback."""

from collections.abc import Sequence

_MOST_ERRORS_SHOWN = 50


class MoorageError(Exception):
    """A failure whose message is meant for the user."""


class InputError(MoorageError):
    """The input is bad. The message says where, what is wrong and how to fix it."""


class CombinedError(InputError):
    """The input is bad in one or more places, which the message lists one to a line."""

    def __init__(self, errors: Sequence[InputError]) -> None:
        nested = (error.errors if isinstance(error, CombinedError) else [error] for error in errors)
        self.errors: list[InputError] = [error for group in nested for error in group]
        lines = [str(error) for error in self.errors[:_MOST_ERRORS_SHOWN]]
        if (count := len(self.errors)) > 1:
            which = f" These are the first {len(lines)}." if count > len(lines) else ""
            lines.insert(0, f"The input has {count:,} errors.{which}")
        super().__init__("\n".join(lines))


class FieldError(MoorageError):
    """One field of an object is invalid. The caller that knows the file and object adds them."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field
        self.problem = problem

    def under(self, parent: str) -> "FieldError":
        """Return the same error with `parent` put in front of its field's path."""
        return FieldError(".".join(filter(None, (parent, self.field))), self.problem)


class UnknownValueError(FieldError):
    """A field is invalid today, but may be what a newer Kubernetes allows."""
