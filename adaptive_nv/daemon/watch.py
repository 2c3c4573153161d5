"""What a daemon does by the clock: ageing an idle estimate, and saying how the run goes."""

import asyncio
import logging
import time

from adaptive_nv.daemon.core import Daemon
from adaptive_nv.daemon.publisher import Publisher
from adaptive_nv.daemon.recorder import Recorder
from adaptive_nv.units import format_quantity

TICK_S = 0.25
PROGRESS_EVERY_S = 10.0

log = logging.getLogger(__name__)


async def watch(daemon: Daemon, publisher: Publisher) -> None:
    recorder = daemon.recorder
    status, reported_s = daemon.controller.estimate.status, time.monotonic()
    while True:
        await asyncio.sleep(TICK_S)
        if recorder.writer.fault is not None and daemon.ending is None:
            daemon.stop(str(recorder.writer.fault))
        if idle := daemon.state != "running":
            recorder.age()
        if (estimate := daemon.controller.estimate).status != status:
            status = estimate.status
            recorder.note("status", f"{status}: {estimate.reason}")
            if idle:
                publisher.aged()
        if not idle and time.monotonic() - reported_s > PROGRESS_EVERY_S:
            reported_s = time.monotonic()
            _log_progress(recorder)


def _log_progress(recorder: Recorder) -> None:
    estimate = recorder.controller.estimate
    value, error = format_quantity(estimate.frequency_hz, "Hz", 7), format_quantity(estimate.std_hz, "Hz", 3)
    log.info(
        "%s ± %s, %s, after %.1f s of sensing", value, error, estimate.status, recorder.totals.sensing_time_s
    )
