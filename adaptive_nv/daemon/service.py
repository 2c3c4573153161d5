"""Starting a daemon, and the one path by which it ends."""

import asyncio
import itertools
import logging
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    suppress,
)
from importlib.metadata import version
from typing import Any

import zmq

from adaptive_nv.daemon import store
from adaptive_nv.daemon.config import STOP_RULES, RunConfig
from adaptive_nv.daemon.control import ControlServer
from adaptive_nv.daemon.core import Daemon
from adaptive_nv.daemon.publisher import Publisher
from adaptive_nv.daemon.recorder import Recorder
from adaptive_nv.daemon.resume import Start, build_controller, catch_up, plan
from adaptive_nv.daemon.status import result_of
from adaptive_nv.daemon.upkeep import check_rig
from adaptive_nv.daemon.writer import StoreWriter
from adaptive_nv.errors import InputError, RunFault
from adaptive_nv.files import replacing
from adaptive_nv.units import format_quantity
from adaptive_nv.wire.control import MAX_CONTROL_BYTES, Whereabouts, beside
from adaptive_nv.wire.link import RigLink
from adaptive_nv.wire.sockets import Channel, address, bound, run_async

Companion = Callable[[Daemon], AbstractAsyncContextManager[Any]]
"""Entered before the first batch and left at the end. It shares the loop, so its steps must be short."""

TICK_S = 0.25
PROGRESS_EVERY_S = 10.0

log = logging.getLogger(__name__)


def run_daemon(config: RunConfig, *companions: Companion) -> dict[str, Any]:
    """Run until the stop rule, a client, a signal or a fault ends it, and return the result."""
    return run_async(serve(config, _stopping_on_signals, *companions))


async def serve(config: RunConfig, *companions: Companion) -> dict[str, Any]:
    async with AsyncExitStack() as sockets, AsyncExitStack() as stack:
        stack.enter_context(store.sole_writer(config.store))
        start = plan(config)
        config = start.config
        control = sockets.enter_context(_listening(zmq.ROUTER, config.control, config, MAX_CONTROL_BYTES))
        stream = sockets.enter_context(_listening(zmq.XPUB, config.publish, config, 1024))
        assert config.rig is not None
        link = await stack.enter_async_context(RigLink(config.rig, config.keys, client=start.state["id"]))
        daemon = await stack.enter_async_context(_recording(start, link))

        server, publisher = ControlServer(daemon, control, address(stream.socket)), Publisher(daemon, stream)
        sockets.push_async_callback(server.finish)  # once the store is closed and unlocked
        sockets.callback(publisher.end)
        for work in (server.serve(), publisher.serve(), _watch(daemon, publisher)):
            await stack.enter_async_context(_in_background(work, daemon))
        stack.enter_context(_findable(config, address(control.socket), server.token))
        log.info("control at %s, estimates at %s", address(control.socket), address(stream.socket))
        for companion in companions:
            await stack.enter_async_context(companion(daemon))
        try:
            await daemon.run()
        except InputError as error:  # such as a rig that came back unable to play the range
            raise RunFault(str(error)) from None
    return result_of(daemon.recorder)


@asynccontextmanager
async def _recording(start: Start, link: RigLink) -> AsyncIterator[Daemon]:
    """Whatever ends the block, the store is flushed and says why."""
    config = start.config
    check_rig(config, link.info)
    controller = build_controller(config, start.model, start.rig or link.info.rig)
    utc = catch_up(controller, start) or time.time()
    if controller.rig != link.info.rig:
        controller.update_rig(link.info.rig)
    if not store.exists(config.store):
        store.create(config.store, start.stored_model, start.state | {"config": config.to_store()})
    with closing(StoreWriter(config.store)) as writer:
        recorder = Recorder(controller, writer, start.totals, utc)
        recorder.age()
        link.ids = itertools.count(start.first_id)
        writer.set(first_id=start.first_id, config=config.to_store())
        beginning = f"resuming after {start.totals.batches} batches" if start.rig else "starting"
        recorder.event("start", beginning, config.to_store() | {"version": version("adaptive-nv")})
        recorder.use_rig(link.info)
        recorder.use_model(start.stored_model, controller)
        await asyncio.wrap_future(writer.flush(durable=True))  # these ids are now taken for good
        log.info("%s: %s with %s, into %s", beginning, link.info.name, start.stored_model.name, config.store)
        daemon = Daemon(config, link, recorder)
        try:
            yield daemon
        except BaseException as error:
            _record_end(daemon, str(error) or type(error).__name__, fault=True)
            raise
        _record_end(daemon, str(daemon.ending), fault=False)
        log.info("ended: %s", daemon.ending)
        await asyncio.wrap_future(writer.flush(durable=True))


def _record_end(daemon: Daemon, reason: str, *, fault: bool) -> None:
    recorder = daemon.recorder
    recorder.event("end", reason, {"fault": fault})
    if not fault:  # after one, the last good checkpoint is the safer
        if daemon.state != "running":
            recorder.age()
        recorder.checkpoint()
    if daemon.goal_met:  # a resumed run goes on past a rule that has been met
        recorder.writer.set(config=daemon.config.to_store() | dict.fromkeys(STOP_RULES))


async def _watch(daemon: Daemon, publisher: Publisher) -> None:
    """Ages an estimate that gets no batches, and logs changes of status and progress."""
    status, reported_s = daemon.controller.estimate.status, time.monotonic()
    while True:
        await asyncio.sleep(TICK_S)
        if (fault := daemon.recorder.writer.fault) is not None and daemon.ending is None:
            daemon.stop(str(fault))
        if idle := daemon.state != "running":
            daemon.recorder.age()
        estimate = daemon.controller.estimate
        if estimate.status != status:
            status = estimate.status
            daemon.recorder.note("status", f"{status}: {estimate.reason}")
            if idle:
                publisher.aged()
        if not idle and time.monotonic() - reported_s > PROGRESS_EVERY_S:
            reported_s, totals = time.monotonic(), daemon.recorder.totals
            value, error = (
                format_quantity(estimate.frequency_hz, "Hz", 7),
                format_quantity(estimate.std_hz, "Hz", 3),
            )
            log.info("%s +/- %s, %s, after %.1f s of sensing", value, error, status, totals.sensing_time_s)


@asynccontextmanager
async def _in_background(work: Coroutine[Any, Any, None], daemon: Daemon) -> AsyncIterator[None]:
    """Endless work. If it fails the daemon stops, and the failure is raised here."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda _: task.cancelled() or daemon.stop("an internal fault"))
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@contextmanager
def _listening(kind: int, endpoint: str, config: RunConfig, max_bytes: int) -> Iterator[Channel]:
    with bound(kind, endpoint, config.keys, max_bytes) as socket, closing(Channel(socket)) as channel:
        yield channel


@contextmanager
def _findable(config: RunConfig, endpoint: str, token: str) -> Iterator[None]:
    path = beside(config.store, "daemon")
    local = endpoint.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    whereabouts = Whereabouts(endpoint=local, keys=config.to_store()["keys"], token=token)
    with replacing(path) as scratch:
        scratch.write_text(whereabouts.model_dump_json(), "utf-8")
    try:
        yield
    finally:
        with suppress(OSError):  # on Windows, while a client reads it; a stale one does no harm
            path.unlink()


@asynccontextmanager
async def _stopping_on_signals(daemon: Daemon) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()

    def stop(number: int, _: object) -> None:
        loop.call_soon_threadsafe(daemon.stop, f"signal {signal.Signals(number).name}")

    names = (
        ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_IGN and numbers:
        numbers.remove(signal.SIGHUP)  # under nohup
    previous = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
