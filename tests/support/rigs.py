"""Rigs for tests to talk to, on free loopback ports."""

import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from adaptive_nv.hw.server import serve
from adaptive_nv.sim.process import rig_process
from adaptive_nv.wire.sockets import ANY_LOOPBACK_PORT

EXAMPLES = Path(__file__).parents[2] / "examples"


def sim_process(*options):
    """`adaptive-nv rig --sim` in a process of its own: `.endpoint`, `.process`, `.stop()`."""
    return rig_process("--sim", *options)


@contextmanager
def served(rig, endpoint=ANY_LOOPBACK_PORT, keys=None):
    """Any `Rig` on a thread of this process, where the test can reach into it. Yields the endpoint."""
    stop, ready = threading.Event(), Future()
    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(serve, rig, endpoint, keys, on_ready=ready.set_result, stop=stop)
        try:
            wait([ready, serving], return_when="FIRST_COMPLETED")
            yield ready.result() if ready.done() else serving.result()
        finally:
            stop.set()
            serving.result()


@contextmanager
def example_rig(name):
    """A rig from examples/, whose first line of output ends with its endpoint. Yields that."""
    command = [sys.executable, str(EXAMPLES / name), ANY_LOOPBACK_PORT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()
