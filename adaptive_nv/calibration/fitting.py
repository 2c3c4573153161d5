"""Least squares with honest errors, and what a fit leaves behind to be drawn."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from adaptive_nv.errors import RunFault
from adaptive_nv.models.base import Floats

DETECTION = 60.0
"""The fall in χ² that a feature must bring: noise, searched over a whole scan, stays well below it."""


class Value(NamedTuple):
    value: float
    std: float


class Trace(NamedTuple):
    """Points with their errors, and the curve fitted to them, if any. Complex values are two quadratures."""

    x: Floats
    y: np.ndarray
    error: Floats
    curve: Callable[[Floats], np.ndarray] | None = None


class FitFailed(RunFault):
    def __init__(self, cause: str, trace: Trace | None = None) -> None:
        super().__init__(cause)
        self.trace = trace


class Fit(NamedTuple):
    """`covariance` is widened by the reduced χ² where the model misses."""

    x: Floats
    covariance: Floats
    chi2: float
    reduced_chi2: float

    def combination(self, gradient: Sequence[float] | Floats) -> float:
        """The standard error of a function of the parameters."""
        return float(np.sqrt(max(np.asarray(gradient) @ self.covariance @ gradient, 0.0)))

    def std(self, index: int) -> float:
        return float(np.sqrt(self.covariance[index, index]))

    def beats(self, chi2: float, by: float = DETECTION) -> bool:
        return chi2 - self.chi2 > by * max(1.0, self.reduced_chi2)


def best_fit(residuals: Callable[[Floats], Floats], starts: Iterable[Sequence[float] | Floats]) -> Fit:
    """Parameters should be scaled to be of order one."""
    found = min((least_squares(residuals, start, max_nfev=60) for start in starts), key=lambda fit: fit.cost)
    reduced = 2 * found.cost / max(len(found.fun) - len(found.x), 1)
    # The ridge gives a parameter that the data do not fix a huge error, where a pseudo-inverse gives none.
    information = found.jac.T @ found.jac
    ridge = 1e-12 * np.diag(information) + 1e-12
    covariance = np.linalg.inv(information + np.diag(ridge)) * max(1.0, reduced)
    return Fit(found.x, covariance, 2 * found.cost, reduced)


def flat_chi2(trace: Trace) -> float:
    mean = np.average(trace.y, weights=trace.error**-2.0)
    return float(np.sum(((trace.y - mean) / trace.error) ** 2))
