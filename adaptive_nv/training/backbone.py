"""The physical backbone: its value and its derivatives."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adaptive_nv.models.base import Floats
from adaptive_nv.training import layout as at
from adaptive_nv.training.layout import Layout, features
from adaptive_nv.training.physics import (
    PULSE_PARAMETERS,
    Phasor,
    Physics,
    Precession,
    Pulses,
    constant,
    precession,
    pulses,
    turn,
)
from adaptive_nv.training.rows import Indices, Points

_STEP = 1e-7


@dataclass(frozen=True)
class Backbone:
    """⟨Z⟩ = level + Re[fringe · carrier], where the carrier's phase is 2π f (τ + delay) + sign · φ."""

    layout: Layout
    sign: int
    values: Floats

    def __getitem__(self, name: str) -> Floats:
        return self.values[self.layout.slices[name]]

    @property
    def lines(self) -> Indices:
        """The slots that hold a nuclear line."""
        return np.flatnonzero(self["weight"])

    @property
    def physics(self) -> Physics:
        physics = {name: self[name] for name in self.layout.slices}
        return physics | {name: physics[name][self.lines] for name in ("weight", "line_mhz")}

    def level_and_fringe(self, xp: Any, points: Points) -> tuple[Any, Phasor]:
        physics, corrections = self.physics, self._corrections(xp, *features(xp, self.layout.domain, points))
        pulsed = pulses(xp, physics, self.sign, points)
        fringe = self._line_fringes(pulsed, precession(xp, physics, points), corrections)
        weight = constant(xp, physics["weight"][None, :])
        level, re, im = (xp.sum(part * weight, axis=1) for part in (pulsed.level, fringe.re, fringe.im))
        return level + corrections[:, at.LEVEL], Phasor(re, im)

    def carrier(self, points: Points) -> Phasor:
        return self._carrier(self.physics, points)

    def wave(self, points: Points) -> NDArray[np.complex128]:
        """Fringe × carrier: its real part adds to ⟨Z⟩."""
        wave = self.level_and_fringe(np, points)[1] * self.carrier(points)
        return wave.re + 1j * wave.im

    def predict(self, points: Points) -> Floats:
        level, fringe = self.level_and_fringe(np, points)
        return level + (fringe * self.carrier(points)).re

    def jacobian(self, points: Points, free: Indices) -> tuple[Floats, Floats]:
        """⟨Z⟩'s derivatives by the `free` parameters (in rising order), and by the frequency in MHz."""
        physics, size = self.physics, self.layout.physics_size
        slow, polynomials = features(np, self.layout.domain, points)
        corrections = self._corrections(np, slow, polynomials)
        pulsed, precessed = pulses(np, physics, self.sign, points), precession(np, physics, points)
        carrier = self._carrier(physics, points, column=True)

        def by_line(changed: Physics, name: str = "") -> Floats:
            moves_pulses = name in PULSE_PARAMETERS
            now = pulses(np, changed, self.sign, points) if moves_pulses or name == "line_mhz" else pulsed
            then = precessed if moves_pulses or not name else precession(np, changed, points)
            wave = self._carrier(changed, points, column=True) if name == "delay_us" else carrier
            fringe = self._line_fringes(now, then, corrections)
            return now.level + fringe.re * wave.re - fringe.im * wave.im

        def slope(name: str, direction: Any) -> Floats:
            moved = by_line({**physics, name: physics[name] + _STEP * direction}, name)
            return (moved - unmoved) * (physics["weight"] / _STEP)

        unmoved = by_line(physics)
        by_offset = slope("line_mhz", 1.0)
        columns = np.zeros((len(points.tau_us), size))
        for name, where in self.layout.slices.items():
            if name in ("weight", "line_mhz"):
                columns[:, where.start + self.lines] = unmoved if name == "weight" else by_offset
                continue
            for index, direction in enumerate(np.eye(where.stop - where.start), where.start):
                if index in free:
                    columns[:, index] = slope(name, direction).sum(axis=1)
        which, feature, order = self.layout.terms[free[free >= size] - size].T
        carriers = self._carriers(pulsed, precessed, carrier)
        linear = carriers.T[which] * slow.T[feature] * polynomials.T[order]
        return np.vstack([columns.T[free[free < size]], linear]).T, by_offset.sum(axis=1)

    def _carrier(self, physics: Physics, points: Points, column: bool = False) -> Phasor:
        cycles = points.frequency_mhz * (points.tau_us + physics["delay_us"])
        angle_rad = 2 * math.pi * cycles + self.sign * points.phi_rad
        return turn(np, angle_rad[:, None] if column else angle_rad)

    def _corrections(self, xp: Any, slow: Any, polynomials: Any) -> Any:
        """What multiplies each carrier: (points, 7 + the lines' real parts + their imaginary parts)."""
        lines = at.FIRST_LINE + 2 * self.lines
        kept = np.concatenate([np.arange(at.FIRST_LINE), lines, lines + 1])
        tensor = self.layout.correction_tensor(self.values)[:, :, kept]
        total = xp.matmul(polynomials, constant(xp, tensor[0]))
        for order in np.flatnonzero(tensor[1:].any(axis=(0, 2))).tolist():
            part = xp.matmul(slow[:, 1:], constant(xp, tensor[1:, order]))
            total = total + part * polynomials[:, order : order + 1]
        return total

    def _line_fringes(self, pulsed: Pulses, precessed: Precession, corrections: Any) -> Phasor:
        def pair(first: int, width: int = 1) -> Phasor:
            return Phasor(
                corrections[:, first : first + width], corrections[:, first + width : first + 2 * width]
            )

        added = pair(at.BARE) + pair(at.FIRST_LINE, len(self.lines))
        scaled = pulsed.fringe * (pair(at.WHOLE) + Phasor(1.0, 0.0))
        return precessed.beat * (scaled + added) + precessed.quadrature * pair(at.QUADRATURE)

    def _carriers(self, pulsed: Pulses, precessed: Precession, carrier: Phasor) -> Floats:
        """⟨Z⟩'s derivative by what multiplies each carrier: (points, carriers)."""
        weighted = carrier * self["weight"][self.lines]
        bare = precessed.beat * weighted
        columns = np.zeros((at.CARRIERS, len(carrier.re))).T
        columns[:, at.LEVEL] = 1.0
        sums = {at.WHOLE: bare * pulsed.fringe, at.BARE: bare, at.QUADRATURE: precessed.quadrature * weighted}
        for first, fringe in sums.items():
            columns[:, first], columns[:, first + 1] = fringe.re.sum(axis=1), -fringe.im.sum(axis=1)
        lines = at.FIRST_LINE + 2 * self.lines
        columns[:, lines], columns[:, lines + 1] = bare.re, -bare.im
        return columns
