"""Try something on a copy of the process, since a settled simulation cannot be copied or undone."""

import os
import pickle
import signal
import traceback
import warnings
from collections.abc import Callable
from typing import NoReturn, TypeVar, cast

from moorage.api.errors import InputError, MoorageError

T = TypeVar("T")


def on_a_copy(experiment: Callable[[], T]) -> T:
    """Run an experiment in a forked process, and return its result, which must be plain data.

    Whatever else it changes is forgotten.
    """
    if not hasattr(os, "fork"):
        raise MoorageError("This command needs fork(), which Windows has only under WSL.")
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        # Python warns of the progress bar's thread, whose locks the copy never takes.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        os.close(reading)
        _report(experiment, writing)
    os.close(writing)
    try:
        with os.fdopen(reading, "rb") as pipe:
            reply = pipe.read()
    except KeyboardInterrupt:
        # The signal may have reached only this process. The copy passes it on to its own copy.
        os.kill(child, signal.SIGINT)
        raise
    if os.waitpid(child, 0)[1]:
        raise MoorageError("A trial was killed, most likely for lack of memory.")
    result, error = pickle.loads(reply)
    if error:
        raise error
    return cast(T, result)


def _report(experiment: Callable[[], object], descriptor: int) -> NoReturn:
    """Run the experiment in the child, write its outcome to the pipe, and exit."""
    status = 1
    try:
        with os.fdopen(descriptor, "wb") as pipe:
            pickle.dump(_outcome(experiment), pipe)
        status = 0
    finally:
        os._exit(status)


def _outcome(experiment: Callable[[], object]) -> tuple[object, Exception | None]:
    try:
        return experiment(), None
    except MoorageError as error:
        return None, (InputError if isinstance(error, InputError) else MoorageError)(str(error))
    except MemoryError:
        return None, MemoryError()
    except Exception:
        return None, RuntimeError(f"in a trial:\n{traceback.format_exc()}")
