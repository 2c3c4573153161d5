"""Rigs for tests to talk to, on free loopback ports."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

from adaptive_nv.hw.server import serve
from adaptive_nv.sim.process import rig_process
from adaptive_nv.wire.sockets import ANY_LOOPBACK_PORT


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
