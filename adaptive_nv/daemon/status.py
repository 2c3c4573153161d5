"""What a daemon says about itself, as plain values."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptive_nv.daemon.recorder import Recorder

if TYPE_CHECKING:
    from adaptive_nv.daemon.core import Daemon


def result_of(recorder: Recorder) -> dict[str, Any]:
    totals = recorder.totals
    return recorder.controller.estimate._asdict() | {
        "batches": totals.batches,
        "sensing_time_s": totals.sensing_time_s,
    }


def status_of(daemon: "Daemon") -> dict[str, Any]:
    controller, recorder = daemon.controller, daemon.recorder
    return result_of(recorder) | {
        "state": daemon.state,
        "waiting_for": daemon.waiting_for,
        "age_s": max(time.time() - recorder.fresh_utc, 0.0),
        "time_s": controller.time_s,
        "brightness": controller.brightness,
        "drift_hz_per_sqrt_s": controller.drift_hz_per_sqrt_s,
        "latency_budget_s": daemon.config.latency_budget_s,
        "budget_misses": controller.budget_misses,
        "decisions": controller.decisions,
        "dropped_replies": daemon.acquisition.dropped_replies,
        "rig": daemon.acquisition.link.info.name,
        "transition": controller.rig.transition,
        "model": recorder.model_name,
        "range_hz": controller.range_hz,
        **_latencies(daemon),
    }


def _latencies(daemon: "Daemon") -> dict[str, dict[str, float] | None]:
    """Over the last few hundred batches: this runs on the loop, and must not starve the rig."""
    names = ("update_s", "choice_s", "round_trip_s", "step_s")
    if not daemon.timings:
        return dict.fromkeys(names)
    count = min(len(daemon.timings), 500)
    flat = (value for back in range(1, count + 1) for value in daemon.timings[-back])
    times_s = np.fromiter(flat, float).reshape(count, 3).T
    ordered = np.sort([*times_s, times_s[0] + times_s[1]])[:, [count // 2, count * 99 // 100, -1]].tolist()
    return {
        name: dict(zip(("median", "p99", "max"), row, strict=True))
        for name, row in zip(names, ordered, strict=True)
    }
