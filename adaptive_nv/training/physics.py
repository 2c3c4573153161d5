"""The backbone's physics: nuclear lines, each turned by two finite pulses and left to precess and decay.

`xp` is numpy for fitting and `keras.ops` for export, so both run the same formulas.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from adaptive_nv.models.base import Floats
from adaptive_nv.training.rows import Points

Physics = Mapping[str, Floats]


class Phasor:
    """A complex array as two real ones, since TFLite's built-in operators have no complex arithmetic."""

    def __init__(self, re: Any, im: Any) -> None:
        self.re, self.im = re, im

    def __add__(self, other: "Phasor") -> "Phasor":
        return Phasor(self.re + other.re, self.im + other.im)

    def __mul__(self, other: Any) -> "Phasor":
        if isinstance(other, Phasor):
            return Phasor(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)
        return Phasor(self.re * other, self.im * other)


def turn(xp: Any, angle_rad: Any) -> Phasor:
    return Phasor(xp.cos(angle_rad), xp.sin(angle_rad))


class Pulses(NamedTuple):
    """What the two pulses leave of each line: a level, and a fringe. Both are (points, lines)."""

    level: Any
    fringe: Phasor


class Precession(NamedTuple):
    """Each line's decay and phase against the carrier, split by two ¹³C; and the first beat's quadrature."""

    beat: Phasor
    quadrature: Phasor


PULSE_PARAMETERS = ("pulse_us", "angle_rad", "angle_per_env", "chirp_mhz", "image", "leak", "swing")


def pulses(xp: Any, physics: Physics, sign: int, points: Points) -> Pulses:
    """Square pulses off resonance, from a mixer that leaks its carrier and an image of the drive."""
    detuning_mhz = points.frequency_mhz[:, None] + _row(xp, physics["line_mhz"] - physics["chirp_mhz"])
    slip_rad = detuning_mhz * (2 * math.pi * abs(physics["pulse_us"].item()))
    angle_rad = physics["angle_rad"].item()
    for index, slope in enumerate(physics["angle_per_env"].tolist()):
        angle_rad = angle_rad + points.env[:, index : index + 1] * slope
    image, leak = (Phasor(*physics[name].tolist()) for name in ("image", "leak"))
    back = turn(xp, points.phi_rad[:, None] * (-1.0 * sign))
    drive, first = back * (back * image + leak) + Phasor(1.0, 0.0), image + leak + Phasor(1.0, 0.0)
    gain = xp.sqrt(drive.re * drive.re + drive.im * drive.im + 1e-12)
    stay1, flip1 = _rotation(xp, angle_rad * math.hypot(first.re, first.im), slip_rad)
    stay2, flip2 = _rotation(xp, gain * angle_rad, slip_rad)
    level = (1 - 2 * flip1 * flip1) * (1 - 2 * flip2 * flip2) * physics["swing"].item()
    # The phase of two π/2 pulses grows as 4/π of their slip, which the fitted delay already holds.
    undelayed = stay1 * stay2 * turn(xp, slip_rad * (-4 / math.pi))
    return Pulses(level, undelayed * (drive * (1 / gain)) * (-4 * flip1 * flip2))


def _rotation(xp: Any, angle_rad: Any, slip_rad: Any) -> tuple[Phasor, Any]:
    """The amplitudes with which a spin stays and flips."""
    total_rad = xp.sqrt(slip_rad * slip_rad + (angle_rad * angle_rad + 1e-12))
    half = turn(xp, total_rad * 0.5)
    sine = half.im / total_rad
    return Phasor(half.re, sine * slip_rad), sine * angle_rad


def precession(xp: Any, physics: Physics, points: Points) -> Precession:
    time_us = points.tau_us[:, None] + physics["delay_us"].item()
    log_time = xp.log(xp.maximum(time_us, 1e-4)) - physics["log_decay_us"].item()
    decay = xp.exp(-xp.exp(xp.minimum(log_time * physics["stretch"].item(), 4.0)))
    lines = turn(xp, time_us * _row(xp, 2 * math.pi * physics["line_mhz"]) + physics["phase_rad"].item())
    first, second = (turn(xp, time_us * (math.pi * split)) for split in physics["split_mhz"].tolist())
    imbalances = physics["split_imbalance"].tolist()
    rest = Phasor(second.re, second.im * imbalances[1]) * decay
    beat = Phasor(first.re, first.im * imbalances[0])
    return Precession(lines * (rest * beat), lines * (rest * first.im))


def _row(xp: Any, values: Floats) -> Any:
    return constant(xp, values[None, :])


def constant(xp: Any, values: Floats) -> Any:
    """An array in the precision that `xp` computes in."""
    return values if xp is np else xp.convert_to_tensor(values.astype(np.float32))
