"""Quantities that move with the rig's clock: the field, the brightness, the temperature."""

import math
from collections.abc import Callable

import numpy as np

Signal = Callable[[float], float]
"""Seconds on the rig's clock → value. Time only ever moves forward."""
Seed = int | np.random.SeedSequence | np.random.Generator | None


def constant(value: float) -> Signal:
    return lambda time_s: value


def jump(before: float, after: float, at_s: float) -> Signal:
    return lambda time_s: before if time_s < at_s else after


def ramp(start: float, per_s: float) -> Signal:
    return lambda time_s: start + per_s * time_s


def swing(mean: float, amplitude: float, period_s: float) -> Signal:
    return lambda time_s: mean + amplitude * math.sin(math.tau * time_s / period_s)


def walk(start: float, per_sqrt_s: float, seed: Seed = None) -> Signal:
    """A Wiener process."""
    # Jumped ahead, so that a rig with the same seed draws unrelated numbers.
    rng = np.random.Generator(np.random.PCG64(np.random.default_rng(seed).integers(2**63)).jumped())
    value, last_s = start, 0.0

    def at(time_s: float) -> float:
        nonlocal value, last_s
        if time_s > last_s:
            value += per_sqrt_s * math.sqrt(time_s - last_s) * rng.standard_normal()
            last_s = time_s
        return value

    return at
