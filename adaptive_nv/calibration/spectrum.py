"""The lines in a Ramsey fringe that was measured in both quadratures, and which of them is "the" spin."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from adaptive_nv.calibration.fitting import Fit, FitFailed, Trace, Value, best_fit
from adaptive_nv.models.base import Floats

REACH_HZ = 5e6
_MAX_LINES = 7
_ANOTHER_LINE = 25.0
_CARBON_HZ = 1e6
"""Lines closer than this count as one line split by ¹³C."""
_NITROGEN_15_HZ = 3.03e6
_COMPARABLE = 0.65
_SHARED = 3  # parameters before those of the lines: phase, delay and decay


class Spectrum(NamedTuple):
    """The fit's parameters are phase, delay in µs, 1/T2* in 1/µs, then each line's MHz and amplitude."""

    fit: Fit
    trace: Trace

    @property
    def lines_hz(self) -> Floats:
        return self.fit.x[_SHARED::2] * 1e6

    @property
    def weights(self) -> Floats:
        amplitudes = np.abs(self.fit.x[_SHARED + 1 :: 2])
        return amplitudes / amplitudes.sum()

    @property
    def t2_star_s(self) -> float:
        return 1e-6 / max(abs(self.fit.x[2]), 1e-6)

    def centre_hz(self) -> Value:
        """The strongest line; of a pair from ¹⁵N alike in strength the midpoint, of a triplet the middle."""
        order = np.argsort(self.lines_hz)
        groups = np.split(order, np.flatnonzero(np.diff(self.lines_hz[order]) > _CARBON_HZ) + 1)
        strongest = max(self.weights[group].sum() for group in groups)
        rivals = [group for group in groups if self.weights[group].sum() > _COMPARABLE * strongest]
        centres = [self._centre_of(group) for group in rivals]
        if len(centres) == 2 and abs(centres[1].value - centres[0].value - _NITROGEN_15_HZ) < 0.4e6:
            return _midpoint(*centres)
        return min(centres, key=lambda centre: abs(centre.value - self.weights @ self.lines_hz))

    def could_be_zeroed(self, tolerance_hz: float) -> bool:
        """Whether zero is on the spin by anyone's convention: on a line, between two, or at their mean."""
        lines = [self._centre_of(np.array([k])) for k in np.flatnonzero(self.weights > 0.04)]
        points = [*lines, *(_midpoint(*pair) for pair in combinations(lines, 2))]
        points += [self.centre_hz(), self._centre_of(np.arange(len(self.weights)))]
        return any(
            abs(point.value) < np.clip(5 * point.std, tolerance_hz, 5 * tolerance_hz) for point in points
        )

    def _centre_of(self, group: np.ndarray) -> Value:
        amplitudes = self.fit.x[_SHARED + 1 :: 2][group]
        total = np.abs(amplitudes).sum()
        centre_hz = np.abs(amplitudes) @ self.lines_hz[group] / total
        gradient = np.zeros(len(self.fit.x))
        gradient[_SHARED + 2 * group] = 1e6 * np.abs(amplitudes) / total
        gradient[_SHARED + 2 * group + 1] = np.sign(amplitudes) * (self.lines_hz[group] - centre_hz) / total
        return Value(float(centre_hz), self.fit.combination(gradient))


def _midpoint(one: Value, other: Value) -> Value:
    return Value((one.value + other.value) / 2, float(np.hypot(one.std, other.std)) / 2)


def fit_spectrum(trace: Trace) -> Spectrum:
    """Add lines one at a time, for as long as each is needed. `trace` has a complex fringe against τ."""
    tau_us, scale = trace.x * 1e6, np.abs(trace.y).max() or 1.0

    def residuals(x: Floats) -> Floats:
        misses = (scale * _fringe(tau_us, x) - trace.y) / trace.error
        return np.concatenate([misses.real, misses.imag, [x[1] / 0.15]])  # a delay is some tens of ns

    fit = best_fit(residuals, _first_line(tau_us, trace.y / scale))
    if not fit.beats(float(np.sum(np.abs(trace.y / trace.error) ** 2)), by=20):
        raise FitFailed("there is no Ramsey fringe", trace)
    for _ in range(_MAX_LINES - 1):
        richer = best_fit(residuals, _one_more_line(tau_us, trace.y / scale, fit.x))
        if not richer.beats(fit.chi2, by=_ANOTHER_LINE):
            break
        fit = richer
    trace = trace._replace(curve=lambda tau_s: scale * _fringe(tau_s * 1e6, fit.x))
    if not fit.beats(float(np.sum(np.abs(trace.y / trace.error) ** 2)), by=300):
        raise FitFailed("the Ramsey fringe is too faint to place its lines", trace)
    return Spectrum(fit, trace)


def _fringe(tau_us: Floats, x: Floats) -> np.ndarray:
    phase_rad, delay_us, decay = x[:_SHARED]
    lines = np.exp(2j * np.pi * np.outer(tau_us + delay_us, x[_SHARED::2])) @ np.abs(x[_SHARED + 1 :: 2])
    return np.exp(1j * phase_rad - (decay * tau_us) ** 2) * lines


def _periodogram(tau_us: Floats, fringe: np.ndarray, decay: float) -> tuple[Floats, np.ndarray]:
    """Frequencies in MHz, and the amplitude that a lone line at each would have."""
    grid_mhz = np.arange(-REACH_HZ / 1e6, REACH_HZ / 1e6, 0.1 / tau_us.max())
    envelope = np.exp(-((decay * tau_us) ** 2))
    waves = np.exp(-2j * np.pi * np.outer(grid_mhz, tau_us))
    return grid_mhz, waves @ (envelope * fringe) / (envelope @ envelope + 1e-30)


def _first_line(tau_us: Floats, fringe: np.ndarray) -> list[list[float]]:
    starts = []
    for decay in np.array([1, 3, 9]) / tau_us.max():
        grid_mhz, amplitudes = _periodogram(tau_us, fringe, decay)
        k = np.argmax(np.abs(amplitudes))
        starts.append([float(np.angle(amplitudes[k])), 0, decay, grid_mhz[k], abs(amplitudes[k])])
    return starts


def _one_more_line(tau_us: Floats, fringe: np.ndarray, x: Floats) -> list[Floats]:
    """A line at the highest peak of what is left, or the strongest line split in two."""
    starts = []
    # Lines that beat against each other look like one that decays too fast, so try a slow decay too.
    for decay in (x[2], 1 / tau_us.max()):
        grid_mhz, amplitudes = _periodogram(tau_us, fringe - _fringe(tau_us, x), decay)
        k = np.argmax(np.abs(amplitudes))
        starts.append(np.array([*x[:2], decay, *x[_SHARED:], grid_mhz[k], abs(amplitudes[k])]))
    k = _SHARED + 2 * np.argmax(np.abs(x[_SHARED + 1 :: 2]))
    split, half_mhz = x.copy(), 0.2 * abs(x[2])
    split[2], split[k], split[k + 1] = x[2] / 2, x[k] - half_mhz, x[k + 1] / 2
    return [*starts, np.array([*split, x[k] + half_mhz, x[k + 1] / 2])]
