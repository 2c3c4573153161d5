"""How well `calibrate` and `collect` find the truth on the simulator, over many seeds."""

import argparse
import logging
import tempfile
from pathlib import Path
from typing import Any, cast

import numpy as np

from adaptive_nv.calibration.collect import collect
from adaptive_nv.calibration.journal import open_journal
from adaptive_nv.calibration.plan import Plan
from adaptive_nv.calibration.procedure import calibrate
from adaptive_nv.records import Counts, Setting
from adaptive_nv.sim.presets import PRESETS
from adaptive_nv.sim.rig import DRIVE_HZ, SimulatedRig
from adaptive_nv.sim.signals import walk
from adaptive_nv.tables.counts import read_counts
from adaptive_nv.wire.link import RigLink
from adaptive_nv.wire.messages import Info
from adaptive_nv.wire.sockets import run_async


class DirectLink:
    """A link with no socket, for speed. It notes the frequency that the spin really saw in each row."""

    def __init__(self, rig: SimulatedRig, row_shots: int = 0) -> None:
        self.rig, self.row_shots = rig, row_shots
        self.info, self.outstanding = rig.info, list[None]()
        self.seen_hz: list[float] = []

    async def measure(self, setting: Setting, sequence: str, **extra: Any) -> Counts:
        counts = self.rig.measure(setting, sequence, **extra)
        if setting.repetitions == self.row_shots:
            self.seen_hz.append(self.rig.true_frequency_hz + setting.detuning_hz)
        return counts

    async def configure(self, **values: float) -> Info:
        self.rig.configure(values)
        self.info = self.rig.info
        return self.info


async def calibration_errors(name: str, seed: int) -> tuple[float, float, float] | None:
    """The drive's error and its stated σ, and the relative error of π0 − π1."""
    rng, preset = np.random.default_rng(seed), PRESETS[name]
    rig = SimulatedRig(preset, rng.uniform(-8e6, 8e6), seed=seed, tunable=True)
    rig.configure({"pi_half_s": preset.spin.pi_half_s * 1.5 ** rng.uniform(-1, 1), "pi0": 0.1, "pi1": 0.05})
    found = await calibrate(cast(RigLink, DirectLink(rig)))
    if found.drive_hz is None or found.readout is None:
        return None
    brightness = (
        found.readout.pi_ref.value / preset.rig.pi_ref if found.readout.pi_ref and preset.rig.pi_ref else 1
    )
    contrast = found.readout.contrast.value / brightness / (preset.rig.pi0 - preset.rig.pi1)
    return found.drive_hz.value - DRIVE_HZ - rig.true_frequency_hz, found.drive_hz.std, contrast - 1


async def label_errors(name: str, seed: int, walk_hz: float) -> tuple[float, float, float]:
    """RMS error of the labels, the same had the zero not been followed, and the share of time in checks."""
    rig = SimulatedRig(PRESETS[name], walk(0.0, walk_hz, seed), seed=seed, tunable=True)
    link, plan = DirectLink(rig, 1_000_001), Plan(f_min_hz=-3e6, f_max_hz=3e6, repetitions=1_000_001)
    with tempfile.TemporaryDirectory() as folder, open_journal(Path(folder) / "rows.csv", plan) as journal:
        await collect(cast(RigLink, link), journal, 1024)
        table = read_counts(journal.path)
    rows_s = np.sum(table.repetitions * (table.tau_s + rig.info.rig.overhead_s))
    error_hz = np.sqrt(np.mean((table.frequency_hz - link.seen_hz) ** 2))
    return error_hz, walk_hz * np.sqrt(rows_s / 2), 1 - rows_s / rig.time_s


async def main(runs: int, names: list[str]) -> None:
    for name in names:
        results = [await calibration_errors(name, seed) for seed in range(runs)]
        error, std, contrast = np.array([result for result in results if result]).T
        print(
            f"calibrate {name}: {len(error)}/{runs} succeed; drive RMS {_rms(error):.0f} Hz, "
            f"worst {np.abs(error).max():.0f} Hz, within 2σ {np.mean(np.abs(error) < 2 * std):.0%}; "
            f"contrast RMS {_rms(contrast):.1%}",
            flush=True,
        )
    for name in names:
        for walk_hz in (0.0, 1e3):
            rows = np.array([await label_errors(name, seed, walk_hz) for seed in range(runs // 2)])
            print(
                f"collect {name}, walk {walk_hz:.0f} Hz/√s: labels RMS {_rms(rows[:, 0]):.0f} Hz, "
                f"exact in {np.mean(rows[:, 0] < 1):.0%} (unfollowed {_rms(rows[:, 1]):.0f} Hz); "
                f"checks take {rows[:, 2].mean():.0%}",
                flush=True,
            )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--presets", nargs="+", default=list(PRESETS), choices=list(PRESETS))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    run_async(main(arguments.runs, arguments.presets))
