"""Timing the steps of adaptive loops, in this process and against the simulator."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from time import perf_counter, process_time
from typing import Any, NamedTuple

import numpy as np

from adaptive_nv.controller import Controller
from adaptive_nv.models.base import Floats, Model
from adaptive_nv.models.whitebox import Whitebox
from adaptive_nv.records import Status
from adaptive_nv.sim.presets import PRESETS, REFERENCE_RIG
from adaptive_nv.sim.rig import SimulatedRig
from adaptive_nv.studies.demo import PRESET, RANGE_HZ
from adaptive_nv.studies.peers import NumpyGrid, OptBayes

SHOTS = 2000
OURS = "adaptive-nv"
_T2_STAR_S = PRESETS["ideal"].spin.t2_star_s


class Run(NamedTuple):
    """Each array has a value for each step. The update is `tell` and `estimate`; the choice is `ask`."""

    update_s: Floats
    choice_s: Floats
    cpu_s: Floats
    locked: Floats


def spread(times_s: Floats | list[float]) -> dict[str, float]:
    return dict(zip(("median", "p99", "max"), np.percentile(times_s, (50, 99, 100)).tolist(), strict=True))


def time_run(loop: Any, preset: str, range_hz: tuple[float, float], steps: int, seed: int) -> Run:
    """From the flat prior, with the clocks stopped while the rig is simulated."""
    rig = SimulatedRig(preset, np.random.default_rng([seed, 1]).uniform(*range_hz), seed=seed)
    rows, setting = [], loop.ask()
    for _ in range(steps):
        played, photons, *_ = rig.measure(setting)
        cpu_s = process_time()
        start_s = perf_counter()
        loop.tell(played, photons)
        estimate = loop.estimate
        told_s = perf_counter()
        setting = loop.ask()
        asked_s = perf_counter()
        cpu_s = process_time() - cpu_s
        rows.append(
            (told_s - start_s, asked_s - told_s, cpu_s, getattr(estimate, "status", None) == Status.LOCKED)
        )
    return Run(*np.array(rows).T)


def race(model: Model, steps: int, runs: int, tick: Callable[[], None]) -> list[dict[str, Any]]:
    """Ours with the graybox on an imperfect spin; the others with a plain cosine on a perfect one."""
    makers: dict[str, Callable[[int], tuple[Any, str]]] = {
        OURS: lambda seed: (Controller(model, REFERENCE_RIG, RANGE_HZ, SHOTS, seed=seed), PRESET),
        "numpy grid": lambda seed: (NumpyGrid(_T2_STAR_S, REFERENCE_RIG, RANGE_HZ, SHOTS, seed), "ideal"),
    }
    if find_spec("optbayesexpt"):
        makers["optbayesexpt"] = lambda seed: (
            OptBayes(_T2_STAR_S, REFERENCE_RIG, RANGE_HZ, SHOTS, seed),
            "ideal",
        )
    timed: dict[str, list[Run]] = {name: [] for name in makers}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the peer's, on resampling
        for make in makers.values():
            time_run(*make(runs), RANGE_HZ, 10, runs)  # compiles what is not yet
        # In turns, so that all meet the same spells of a busy machine.
        for seed in range(runs):
            for name, make in makers.items():
                timed[name].append(time_run(*make(seed), RANGE_HZ, steps, seed))
            tick()
    rows = [{"loop": name, **_figures(_joined(its_runs))} for name, its_runs in timed.items()]
    return [row | {"times_ours": _ratios(row, rows[0])} for row in rows]


def budgets(model: Model, budgets_s: Sequence[float], steps: int, runs: int) -> Iterator[dict[str, Any]]:
    for budget_s in budgets_s:
        misses = decisions = locked = 0
        for seed in range(runs):
            controller = Controller(
                model, REFERENCE_RIG, RANGE_HZ, SHOTS, latency_budget_s=budget_s, seed=seed
            )
            locked += time_run(controller, PRESET, RANGE_HZ, steps, seed).locked[-1]
            misses, decisions = misses + controller.budget_misses, decisions + controller.decisions
        yield {"budget_s": budget_s, "missed": misses / decisions, "runs_locked": locked / runs}


def wide_range(steps: int, runs: int) -> dict[str, Any]:
    """The median locked step at the usual range and at ten times it. Only the whitebox reaches so far."""

    def locked_step_s(range_hz: tuple[float, float]) -> float | None:
        controllers = (
            Controller(Whitebox(_T2_STAR_S), REFERENCE_RIG, range_hz, SHOTS, seed=n) for n in range(runs)
        )
        run = _joined([time_run(loop, "ideal", range_hz, steps, n) for n, loop in enumerate(controllers)])
        steps_s = (run.update_s + run.choice_s)[run.locked > 0]
        return float(np.median(steps_s)) if steps_s.size else None

    return {
        "locked_step_10mhz_s": locked_step_s((0.0, 10e6)),
        "locked_step_100mhz_s": locked_step_s((0.0, 100e6)),
        "peak_memory_bytes": peak_memory_bytes(),
    }


def peak_memory_bytes() -> int | None:
    """The most that this process has held so far; Windows has no such call in the standard library."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _joined(runs: Sequence[Run]) -> Run:
    return Run(*np.concatenate(runs, axis=1))


def _figures(run: Run) -> dict[str, Any]:
    return {
        "update_s": spread(run.update_s),
        "choice_s": spread(run.choice_s),
        "step_s": spread(run.update_s + run.choice_s),
        "cpu_s": float(run.cpu_s.mean()),
    }


def _ratios(row: dict[str, Any], ours: dict[str, Any]) -> dict[str, float | None]:
    # Windows counts CPU time in ticks of 16 ms, which a short benchmark may never reach.
    cpu = row["cpu_s"] / ours["cpu_s"] if ours["cpu_s"] else None
    return {name: row["step_s"][name] / ours["step_s"][name] for name in ("median", "p99")} | {"cpu": cpu}
