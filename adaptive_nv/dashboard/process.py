"""The dashboard runs in a process of its own, so that no viewer can take time from the loop."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adaptive_nv.errors import InputError


@contextmanager
def dashboard_process(store: Path, port: int = 0) -> Iterator[str]:
    """Serve the dashboard of a store, which need not exist yet, and yield its URL. Port 0 is any free one."""
    command = [sys.executable, "-P", "-m", "adaptive_nv.dashboard", str(store), str(port)]
    # The child ends when its input closes, which also happens if this process is killed.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as child:
        assert child.stdout is not None
        answer = child.stdout.readline().strip()
        if not answer.startswith("http://"):
            raise InputError(f"cannot serve the dashboard on port {port}: {answer or 'it did not start'}")
        yield answer
