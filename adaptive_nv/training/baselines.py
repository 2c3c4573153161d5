"""The whiteboxes that a graybox is measured against."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares, minimize_scalar

from adaptive_nv.models.base import EnvArrays, Floats, Model
from adaptive_nv.models.whitebox import Whitebox
from adaptive_nv.training.backbone import Backbone
from adaptive_nv.training.rows import Rows


@dataclass(frozen=True)
class FittedWhitebox(Model):
    """One line, with a fitted decay, delay, phase, sense of φ, contrast and level."""

    sign: int
    t2_star_s: float
    delay_s: float = 0.0
    phase_rad: float = 0.0
    contrast: float = 1.0
    level: float = 0.0

    def coefficients(
        self, tau_s: ArrayLike, phi_rad: ArrayLike, frequency_hz: ArrayLike, env: EnvArrays | None = None
    ) -> tuple[Floats, Floats, Floats]:
        tau, phi, _ = np.broadcast_arrays(tau_s, phi_rad, frequency_hz)
        amplitude = self.contrast * np.exp(-np.square(tau / self.t2_star_s))
        angle_rad = self.phase_rad + (self.sign - 1) * phi
        return np.full(tau.shape, self.level), -amplitude * np.cos(angle_rad), amplitude * np.sin(angle_rad)


def residuals(model: Model, rows: Rows) -> Floats:
    """For a model without χ."""
    return rows.z - model.expectation(rows.tau_us * 1e-6, rows.phi_rad, rows.frequency_mhz * 1e6)


def fit_equation_1(rows: Rows) -> Whitebox:
    """The paper's Eq. 1 with the T2* that suits the rows best."""
    longest = np.log(rows.tau_us.max() * 1e-6)
    best = minimize_scalar(
        lambda log_s: np.abs(residuals(Whitebox(np.exp(log_s)), rows)).sum(),
        bounds=(longest - 3, longest + 2),
    )
    return Whitebox(float(np.exp(best.x)))


def fit_whitebox(rows: Rows, guide: Backbone) -> FittedWhitebox:
    """A robust fit, which starts from the backbone's delay, phase and decay."""

    def build(values: Floats) -> FittedWhitebox:
        return FittedWhitebox(guide.sign, np.exp(values[0]) * 1e-6, values[1] * 1e-6, *values[2:])

    start = np.concatenate([guide["log_decay_us"], guide["delay_us"], guide["phase_rad"], [0.7, 0.0]])
    std = np.sqrt(rows.shot_variance + 0.01)
    return build(least_squares(lambda values: residuals(build(values), rows) / std, start, loss="soft_l1").x)
