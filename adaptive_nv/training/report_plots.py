"""The training report's figures."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from adaptive_nv.models.base import Floats
from adaptive_nv.pages import BLUE, GREY, ORANGE, RED, new_figure
from adaptive_nv.training.result import Training

_DOTS = {"marker": ".", "markersize": 2, "linestyle": "", "alpha": 0.3, "color": BLUE}


def agreement(training: Training) -> Figure:
    rows, predicted = training.steadied, training.predicted
    figure, (left, right) = new_figure(1, 2, width_ratios=(1, 2))
    left.plot(predicted, rows.z, **_DOTS)
    left.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    left.set(xlabel="model's ⟨Z⟩", ylabel="measured ⟨Z⟩")
    backbone = training.fit.backbone
    (level, _), carrier = backbone.level_and_fringe(np, rows.points), backbone.carrier(rows.points)
    bins = min(len(rows) // 25, 100)
    for label, wave, colour in (("in phase", carrier.re, BLUE), ("in quadrature", carrier.im, ORANGE)):
        tau_us, measured, modelled = _binned(
            rows.tau_us, bins, *(-2 * (z - level) * wave for z in (rows.z, predicted))
        )
        right.plot(tau_us, measured, ".", color=colour, label=label)
        right.plot(tau_us, modelled, color=colour, linewidth=1)
    right.set(xlabel="τ (µs)", ylabel="envelope")
    right.legend()
    return figure


def fringe_sweeps(training: Training) -> list[int]:
    """Up to six sweeps that scan τ alone, spread over the frequencies."""
    rows, found = training.steadied, []
    for sweep in np.unique(rows.sweep).tolist():
        own = rows[rows.sweep == sweep]
        if len(own) > 5 and not np.ptp(own.frequency_mhz) and not np.ptp(own.phi_rad):
            found.append((own.frequency_mhz[0], sweep))
    found.sort()
    return [found[round(place)][1] for place in np.linspace(0, len(found) - 1, min(len(found), 6))]


def fringes(training: Training, sweeps: list[int]) -> Figure:
    figure, axes = new_figure(2, 3, height=4.6, sharey=True)
    for axis in axes.flat[len(sweeps) :]:
        axis.remove()
    for axis, sweep in zip(axes.flat, sweeps, strict=False):
        own = training.steadied.sweep == sweep
        rows, table = training.steadied[own], training.table[training.is_sound][own]
        tau_us = np.linspace(rows.tau_us.min(), rows.tau_us.max(), 1000)
        env = {name: values[0] for name, values in table.env.items()}
        curve = training.model.expectation(tau_us * 1e-6, rows.phi_rad[0], rows.frequency_mhz[0] * 1e6, env)
        axis.plot(tau_us, curve, color=ORANGE, linewidth=0.8)
        axis.errorbar(rows.tau_us, rows.z, np.sqrt(rows.shot_variance), fmt=".", markersize=4, linewidth=0.6)
        axis.set_title(f"sweep {table.sweep[0]}, {rows.frequency_mhz[0]:.2f} MHz", fontsize=10)
    figure.supxlabel("τ (µs)", fontsize=10)
    figure.supylabel("⟨Z⟩", fontsize=10)
    return figure


def residuals(training: Training) -> Figure:
    rows = training.steadied
    pulls = (rows.z - training.predicted) / np.sqrt(rows.shot_variance + training.model.noise_z**2)
    pulls = pulls.clip(-6, 6)
    figure, (*axes, last) = new_figure(1, 4, sharey=True, width_ratios=(2, 2, 2, 1))
    inputs = {"τ (µs)": rows.tau_us, "frequency (MHz)": rows.frequency_mhz, "φ (rad)": rows.phi_rad}
    for axis, (label, values) in zip(axes, inputs.items(), strict=True):
        axis.plot(values, pulls, **_DOTS)
        axis.plot(*_binned(values, min(len(rows) // 25, 30), pulls), color=ORANGE)
        axis.set_xlabel(label)
    axes[0].set_ylabel("residual (σ)")
    edges = np.linspace(-6, 6, 61)
    last.hist(pulls, edges, density=True, orientation="horizontal")
    last.plot(np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), edges, color=ORANGE)
    last.set(xticks=[], xlabel="against a normal")
    return figure


def drifts(training: Training) -> Figure:
    figure, axes = new_figure(3, 1, height=4.6, sharex=True)
    sound = np.unique(training.steadied.sweep)
    units = {"offset (kHz)": 1e3, "contrast (%)": 100.0, "level of ⟨Z⟩": 1.0}
    for axis, (label, unit), values in zip(axes, units.items(), training.fit.drifts[sound].T, strict=True):
        axis.plot(sound, values * unit, ".")
        axis.plot(list(training.faults), [0] * len(training.faults), "|", color=RED)
        axis.set_ylabel(label)
    axes[-1].set_xlabel("sweeps, in the table's order")
    return figure


def uncertainty(training: Training) -> Figure:
    model = training.model
    tau_s, frequency_hz = np.linspace(*model.tau_range_s, 300), np.linspace(*model.frequency_range_hz, 60)
    _, a, b = model.coefficients(tau_s, 0.0, frequency_hz[:, None])
    slope_per_hz = 2 * np.pi * np.abs(tau_s + model.delay_s) * np.hypot(a, b) + 1e-15
    error_hz = np.linalg.norm(model.error_modes(tau_s, frequency_hz[:, None]), axis=-1) / slope_per_hz
    error_khz = np.hypot(error_hz, model.offset_std_hz) / 1e3
    figure, axis = new_figure()
    scale = LogNorm(error_khz.min(), 100 * error_khz.min())
    mesh = axis.pcolormesh(tau_s * 1e6, frequency_hz / 1e6, error_khz, norm=scale, cmap="viridis_r")
    figure.colorbar(mesh, label="systematic error (kHz)", extend="max")
    axis.set(xlabel="τ (µs)", ylabel="frequency (MHz)")
    return figure


def _binned(x: Floats, bins: int, *columns: Floats) -> Floats:
    """The means of `x` and of each column, in bins of `x` that hold equally many rows."""
    groups = np.array_split(np.argsort(x), bins)
    return np.array([[column[group].mean() for group in groups] for column in (x, *columns)])
