"""The command line. Each command is in the module of its name."""

import os
import signal
import sys
from typing import NoReturn

from moorage.api.errors import MoorageError

BAD_INPUT = 2


def main() -> None:
    """Run the command line. Only a bug ends in a traceback."""
    # A stream that the shell closed, as with `>&-`, is None.
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: PTH123, SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: PTH123, SIM115
    try:
        from moorage.cli.app import app

        app(prog_name="moorage")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (MoorageError, OSError) as error:
        _fail(str(error))
    except MemoryError:
        _fail("out of memory. Leave out the objects that are not needed, or allow more.")


def _fail(message: str) -> NoReturn:
    from moorage.report.messages import show_error

    show_error(message)
    sys.exit(BAD_INPUT)
