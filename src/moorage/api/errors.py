"""The errors that are shown to the user as a message, with no traceback."""


class MoorageError(Exception):
    """A failure whose message is meant for the user."""


class InputError(MoorageError):
    """The input is bad. The message says where, what is wrong and how to fix it."""


class FieldError(MoorageError):
    """One field of an object is invalid. The caller that knows the file and object adds them."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field
        self.problem = problem

    def under(self, parent: str) -> "FieldError":
        """Return the same error with `parent` put in front of its field's path."""
        return FieldError(".".join(filter(None, (parent, self.field))), self.problem)
