"""Arguments in, exit status out."""

import signal
import sys

from moorage.api.errors import MoorageError

BAD_INPUT = 2


def main() -> None:
    """Run the command line. Only a bug ends in a traceback."""
    try:
        from moorage.cli.app import app

        app(prog_name="moorage")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except MoorageError as error:
        from moorage.report.messages import show_error

        show_error(str(error))
        sys.exit(BAD_INPUT)
