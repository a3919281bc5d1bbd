"""What can go wrong with a sandbox."""

from moorage.api.errors import MoorageError


class SandboxError(MoorageError):
    """The sandbox cannot start, or cannot go on."""


class RequestError(SandboxError):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"HTTP {status}: {message}")
        self.status = status


def missing_extra(module: str) -> SandboxError:
    return SandboxError(
        f"The sandbox needs {module}, which is not installed. Install Moorage with its `sandbox` "
        "extra: in its source folder, run `pip install '.[sandbox]'`."
    )
