"""Starting from an old model: it is read as data, so a model of any kind or release will do."""

from dataclasses import replace

import numpy as np

from adaptive_nv.models.base import Model
from adaptive_nv.models.graybox import scale_env
from adaptive_nv.tables.counts import CountTable
from adaptive_nv.training.rows import Domain, Rows
from adaptive_nv.training.solver import Fit, excess_noise, first_drifts

_ROWS, _NOMINAL_NOISE_Z = 6000, 0.004
_LINE_DRIFT_MHZ, _WEIGHT_DRIFT = 0.05, 0.1


def joint_domain(old: Model, table: CountTable) -> Domain:
    """The old model's range and the new rows' together."""
    new, env = Domain.of(table), {}
    for name, (low, high, _) in old.env_inputs.items():
        values = np.append(table.env.get(name, []), [low, high])
        env[name] = (np.nanmin(values), np.nanmax(values))
    tau_us, frequency_mhz = _own_ranges(old, new)
    return Domain(_hull(tau_us, new.tau_us), _hull(frequency_mhz, new.frequency_mhz), new.env | env)


def _own_ranges(old: Model, fallback: Domain) -> list[tuple[float, float]]:
    pairs = [(old.tau_range_s, 1e6, fallback.tau_us), (old.frequency_range_hz, 1e-6, fallback.frequency_mhz)]
    return [(own[0] * unit, own[1] * unit) if np.isfinite(own).all() else other for own, unit, other in pairs]


def _hull(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    return min(first[0], second[0]), max(first[1], second[1])


def rows_from(old: Model, domain: Domain) -> Rows:
    """The old model's predictions, spread over its own range."""
    random, (tau_range, frequency_range) = np.random.default_rng(0), _own_ranges(old, domain)
    tau_us = tau_range[0] + np.ptp(tau_range) * random.random(_ROWS) ** 1.5
    phi_rad, frequency_mhz = random.uniform(0, 2 * np.pi, _ROWS), random.uniform(*frequency_range, _ROWS)
    ranges = domain.env | {name: env[:2] for name, env in old.env_inputs.items()}
    env = {name: random.uniform(low, high, _ROWS) for name, (low, high) in ranges.items()}
    z = old.expectation(tau_us * 1e-6, phi_rad, frequency_mhz * 1e6, env)
    variance, sweep = np.full(_ROWS, _NOMINAL_NOISE_Z**2), np.zeros(_ROWS, np.intp)
    return Rows(tau_us, phi_rad, frequency_mhz, scale_env(domain.env, env, (_ROWS,)), z, variance, sweep)


def adapted(old: Fit, rows: Rows) -> Fit:
    """A fit to the new rows whose prior is centred on the old backbone."""
    layout, values = old.backbone.layout, old.backbone.values
    std = np.where(layout.is_correction, 0.0, layout.std / 2)
    std[layout.named("line_mhz", "split_mhz")], std[layout.named("weight")] = _LINE_DRIFT_MHZ, _WEIGHT_DRIFT
    std[layout.named("weight", "line_mhz", "split_mhz", "split_imbalance") & (values == 0)] = 0.0
    drifts, spread = first_drifts(rows, float(np.exp(old.backbone["log_decay_us"][0])))
    fit = Fit(old.backbone, values, std**2, np.ones(len(values), bool), drifts, spread, 0.2)
    # All of the physics moves until the noise is known. Then what shows no evidence of drift goes back.
    fit = _retimed(fit, rows)
    for _ in range(2):
        fit = fit.improved(rows, learn=False)
        fit = replace(fit, noise_z=excess_noise(fit.residuals(rows), rows.shot_variance))
    return fit.improved(rows)


def _retimed(fit: Fit, rows: Rows) -> Fit:
    """Scan the delay and the phase, which may have moved by more than a descent can follow."""
    backbone = replace(fit.backbone, values=fit.backbone.values.copy())
    level, _ = backbone.level_and_fringe(np, rows.points)
    shifts_us = np.linspace(-3, 3, 121) / backbone.layout.domain.span_mhz
    turned = np.exp(-2j * np.pi * np.outer(shifts_us, rows.frequency_mhz))
    overlap = turned @ ((rows.z - level) * backbone.wave(rows.points).conj() / fit.row_variance(rows))
    best = np.abs(overlap).argmax()
    if abs(overlap[best]) > 1.3 * overlap[len(overlap) // 2].real:
        backbone["delay_us"][:] += shifts_us[best]
        backbone["phase_rad"][:] += np.angle(overlap[best])
    return replace(fit, backbone=backbone, mean=backbone.values)
