"""What can be wrong with input."""


class MoorageError(Exception):
    """A failure whose message is meant for the user."""


class InputError(MoorageError):
    """Bad input. The message says where it is, what is wrong and how to fix it."""


class FieldError(MoorageError):
    """One field of an object is invalid. Whoever knows the object's origin adds that."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field
        self.problem = problem

    def under(self, parent: str) -> "FieldError":
        """The same error, as seen from the object that holds this one at `parent`."""
        return FieldError(".".join(filter(None, (parent, self.field))), self.problem)
