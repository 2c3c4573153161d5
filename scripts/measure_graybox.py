"""The graybox's figures on simulated spins.

python scripts/measure_graybox.py [--runs 200] [accuracy] [coverage] [environment] [network]
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from adaptive_nv.cli.output import progress
from adaptive_nv.controller import Controller
from adaptive_nv.models.base import Model
from adaptive_nv.sim.presets import PRESETS
from adaptive_nv.sim.rig import SimulatedRig
from adaptive_nv.studies.training_sets import draw_table, rms_error, spurious_resonance
from adaptive_nv.studies.trial import estimates_at
from adaptive_nv.training.train import train

SHOTS = 5_000_000
CASES = (
    ("typical", 8688, SHOTS),
    ("harsh", 8688, SHOTS),
    ("n15", 8688, SHOTS),
    ("typical", 864, SHOTS),
    ("typical", 10_000, 50_000),
)


@cache
def model_for(preset: str, rows: int, shots: int) -> Model:
    truth, start_s, start_cpu_s = PRESETS[preset].spin.expectation, time.perf_counter(), time.process_time()
    training = train(draw_table(truth, rows, shots, seed=1))
    wall_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
    print(
        f"{preset}, {rows} rows of {shots} shots: RMS error {rms_error(training.model, truth):.4f}, "
        f"Keras - LiteRT {training.keras_difference:.1e}, {wall_s:.0f} s ({cpu_s:.0f} s of CPU)"
    )
    return training.model


def accuracy(_: int) -> None:
    for case in CASES:
        model_for(*case)


def coverage(runs: int) -> None:
    """1000 s on a static field, which the controller is told is static."""
    for case in CASES:
        model, results = model_for(*case), []
        with progress("Running") as advance:
            for seed, true_hz in enumerate(np.random.default_rng(0).uniform(0, 10e6, runs).tolist()):
                rig = SimulatedRig(case[0], true_hz, seed=seed)
                controller = Controller(model, rig.info.rig, (0, 10e6), drift_hz_per_sqrt_s=0, seed=seed)
                found = next(estimates_at([1000.0], controller, rig))
                covered = found.interval_hz[0] <= true_hz <= found.interval_hz[1]
                results.append(
                    (found.frequency_hz - true_hz, found.std_hz, covered, found.status == "locked")
                )
                advance(seed + 1, runs)
        error_hz, std_hz, is_covered, is_locked = np.array(results).T
        print(
            f"  {runs} runs: covered {is_covered.mean():.1%}, RMS {np.sqrt(np.mean(error_hz**2)):.0f} Hz, "
            f"median std {np.median(std_hz):.0f} Hz, locked {is_locked.mean():.1%}, "
            f"locked and 5σ off {np.mean(is_locked * (np.abs(error_hz) > 5 * std_hz)):.1%}"
        )


def environment(_: int) -> None:
    """Pulses that follow the temperature; then the same rig after its pulses, delay and T2* have drifted."""
    spin, span_c = PRESETS["thermal"].spin, (22.0, 28.0)
    table = draw_table(spin.expectation, 4000, SHOTS, temperatures_c=span_c)
    old = train(table).model
    for name, model in (("with χ", old), ("without χ", train(replace(table, env={})).model)):
        print(f"thermal, {name}: RMS error {rms_error(model, spin.expectation, span_c):.4f}")
    drifted = replace(spin, area_error=-0.03, delay_s=12e-9, t2_star_s=4.9e-6).expectation
    print(f"drifted, the old model: RMS error {rms_error(old, drifted, span_c):.4f}")
    for seed in range(3):
        few = draw_table(drifted, 300, SHOTS, seed=seed + 1, temperatures_c=span_c)
        adapted, afresh = (rms_error(train(few, start=start).model, drifted, span_c) for start in (old, None))
        print(f"drifted, 300 rows: RMS error {adapted:.4f} with --from, {afresh:.4f} afresh")


def network(_: int) -> None:
    truth = spurious_resonance
    table = draw_table(truth, 8688, SHOTS)
    for name, model in (
        ("backbone alone", train(table, steps=0).model),
        ("with the network", train(table).model),
    ):
        print(f"spurious resonance, {name}: RMS error {rms_error(model, truth):.4f}")


def main() -> None:
    parts: dict[str, Callable[[int], None]] = {
        part.__name__: part for part in (accuracy, coverage, environment, network)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part: {', '.join(unknown)}")
    for name in options.parts or list(parts)[1:]:
        parts[name](options.runs)


if __name__ == "__main__":
    main()
