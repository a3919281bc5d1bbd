"""Look at processes from outside."""

import subprocess


def is_running(pid):
    """A process that has ended counts as gone even if nobody has collected it yet."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def children_of(pid):
    table = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid="], text=True)
    pairs = (map(int, line.split()) for line in table.splitlines())
    return [child for child, parent in pairs if parent == pid]
