"""The textbook Ramsey fringe."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from adaptive_nv.errors import InputError
from adaptive_nv.models.base import EnvArrays, Floats, Model


@dataclass(frozen=True)
class Whitebox(Model):
    """⟨Z⟩ = −exp(−(τ/T2*)²) cos(2π f (τ + delay) + φ): the paper's Eq. 1, with an optional delay."""

    t2_star_s: float
    delay_s: float = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.t2_star_s < math.inf:
            raise InputError(f"T2* must be a positive time, but is {self.t2_star_s} s")
        if not math.isfinite(self.delay_s):
            raise InputError(f"the delay must be a finite time, but is {self.delay_s} s")

    def coefficients(
        self, tau_s: ArrayLike, phi_rad: ArrayLike, frequency_hz: ArrayLike, env: EnvArrays | None = None
    ) -> tuple[Floats, Floats, Floats]:
        zero = np.zeros(np.broadcast(tau_s, phi_rad, frequency_hz).shape)
        return zero, zero - np.exp(-np.square(np.asarray(tau_s) / self.t2_star_s)), zero


def checked_t2_star(seconds: float) -> float:
    """A value from the command line, where the unit is easily forgotten."""
    if seconds > 0.1:
        raise InputError(f"no NV has a T2* of {seconds:g} s; give its unit, as in --t2-star 5.4us")
    return seconds
