"""Rabi oscillations: the length of a π/2 pulse."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from adaptive_nv.calibration.fitting import Fit, FitFailed, Trace, Value, best_fit, flat_chi2
from adaptive_nv.calibration.probe import Point, Progress, Scan, no_progress
from adaptive_nv.errors import InputError
from adaptive_nv.models.base import Floats
from adaptive_nv.records import Setting
from adaptive_nv.wire.link import RigLink

_GRID_S = 8e-9
"""Pulses are multiples of this, which common pulsers play as asked: a rig need not say if it rounds."""
_POINTS = 64
_MIN_FILE_POINTS, _MAX_FILE_POINTS = 8, 5000
_WORST_RELATIVE_STD = 0.05


class Rabi(NamedTuple):
    """`pi_half_s` is a quarter period, plus the time that a pulse loses in switching on."""

    rabi_hz: Value
    pi_half_s: Value
    trace: Trace


async def measure_rabi(
    link: RigLink, guess_s: float, repetitions: int, progress: Progress = no_progress
) -> Rabi:
    """Scan about three periods, if `guess_s` is near the length of a π/2 pulse."""
    longest_s = np.clip(12 * guess_s, 32 * _GRID_S, max(1e-6, 5 * guess_s))
    pulses_s = np.floor(np.linspace(0, longest_s / _GRID_S, _POINTS)) * _GRID_S
    scan = Scan(link, [Point(Setting(0, 0, repetitions), "rabi", pulse_s=float(t)) for t in pulses_s])
    return await scan.until(lambda: fit_rabi(Trace(scan.pulse_s, *scan.rates())), progress)


def fit_rabi_file(path: Path) -> Rabi:
    """Fit a saved sweep of pulse length and signal, such as Qudi's."""
    from adaptive_nv.tables.fringe import read_fringe

    saved = read_fringe(path)
    if len(set(saved.tau_s)) < _MIN_FILE_POINTS or len(saved.tau_s) > _MAX_FILE_POINTS:
        raise InputError(f"{path}: a Rabi sweep needs {_MIN_FILE_POINTS} to {_MAX_FILE_POINTS} pulse lengths")
    # Saved errors may be absent or on another scale. With these, the scatter about the fit sets the errors.
    unit = np.full(len(saved.signal), 1e-4 * (np.ptp(saved.signal) or 1.0))
    try:
        rabi = fit_rabi(Trace(saved.tau_s, saved.signal, unit))
    except FitFailed as failure:
        raise InputError(f"{path}: {failure}") from None
    return rabi if saved.error is None else rabi._replace(trace=rabi.trace._replace(error=saved.error))


def fit_rabi(trace: Trace) -> Rabi:
    """`trace` has the signal against the pulse length in seconds."""
    span_s, mean, scale = trace.x.max(), trace.y.mean(), trace.y.std() or 1.0
    fit = _fit_oscillation(trace.x / span_s, (trace.y - mean) / scale, trace.error / scale)
    trace = trace._replace(curve=lambda pulse_s: mean + scale * _oscillation(pulse_s / span_s, fit.x))
    if not fit.beats(flat_chi2(trace)):
        raise FitFailed("the Rabi sweep shows no oscillation", trace)
    # The signal starts from an extreme, whether its highest or its lowest.
    cycles, phase_rad = fit.x[0], (fit.x[1] + np.pi / 2) % np.pi - np.pi / 2
    if cycles < 0.6 or abs(phase_rad) > 1.2:
        raise FitFailed("the Rabi sweep does not show a clear oscillation that starts at no pulse", trace)
    quarter = (0.25 + phase_rad / (2 * np.pi)) / cycles
    quarter_std = fit.combination(np.pad([-quarter, 1 / (2 * np.pi)], (0, len(fit.x) - 2)) / cycles)
    if fit.std(0) > _WORST_RELATIVE_STD * cycles or quarter_std > 3 * _WORST_RELATIVE_STD * quarter:
        raise FitFailed("the Rabi oscillation is too faint to time", trace)
    rabi_hz = Value(float(cycles / span_s), float(fit.std(0) / span_s))
    return Rabi(rabi_hz, Value(float(quarter * span_s), float(quarter_std * span_s)), trace)


def _oscillation(u: Floats, x: Floats) -> Floats:
    """A damped cosine about a level that relaxes, and perhaps a faster one from lines off resonance."""
    cycles, phase_rad, amplitude, damping, level, slope, *faster = x
    swing = amplitude * np.cos(2 * np.pi * cycles * u - phase_rad)
    if faster:
        swing += faster[1] * np.cos(2 * np.pi * faster[0] * u - phase_rad)
    return level + slope * u * exprel(-abs(damping) * u) + np.exp(-abs(damping) * u) * swing


def _fit_oscillation(u: Floats, signal: Floats, error: Floats) -> Fit:
    def residuals(x: Floats) -> Floats:
        return (_oscillation(u, x) - signal) / error

    cycles, peak = _strongest(u, signal)
    phase_rad = float(np.angle(peak))
    one = best_fit(
        residuals, ([cycles + d, phase_rad + np.pi * d, abs(peak), 0.3, 0, 0] for d in (-0.1, 0.1))
    )
    if one.reduced_chi2 < 1.5 or not one.beats(float(np.sum((signal / error) ** 2))):
        return one
    slow, fast = sorted([one.x[0], _strongest(u, signal - _oscillation(u, one.x))[0]])
    half = abs(peak) * np.sign(peak.real) / 2
    two = best_fit(residuals, [[slow, 0, half, 0.3, 0, 0, fast, half]])
    resolved = two.x[6] > two.x[0] + 0.5 and 0 < two.x[7] / two.x[2] < 3
    return two if resolved and two.beats(one.chi2, by=25) else one


def _strongest(u: Floats, signal: Floats) -> tuple[float, complex]:
    """The periodogram's highest point: cycles over the sweep, and complex amplitude."""
    cycles = np.arange(0.5, 0.5 * len(np.unique(u)), 0.1)
    spectrum = np.array([2 * np.mean(signal * np.exp(2j * np.pi * n * u)) for n in cycles])
    k = np.argmax(np.abs(spectrum))
    return float(cycles[k]), complex(spectrum[k])
