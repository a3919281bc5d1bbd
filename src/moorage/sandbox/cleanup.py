"""A script that cleans up after a supervisor that was killed.

It leads the process group of everything that the supervisor starts. Its stdin is a pipe from the
supervisor, so reading it returns when the supervisor ends, however that happens.
"""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

_ATTEMPTS = 50


def main(directory: Path) -> None:
    sys.stdin.read()
    group = os.getpid()
    if os.fork():
        signal.pause()  # A leader cannot leave its group, so its child does the work.
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    for _ in range(_ATTEMPTS):  # A dying process may yet create a file.
        shutil.rmtree(directory, ignore_errors=True)
        if not directory.exists():
            return
        time.sleep(0.1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
