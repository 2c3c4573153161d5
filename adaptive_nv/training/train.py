"""From a table of counts to a graybox. TensorFlow takes seconds to load, so it waits until it is needed."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptive_nv.errors import InputError
from adaptive_nv.models.base import Floats, Model
from adaptive_nv.models.graybox import Graybox
from adaptive_nv.tables.counts import CountTable
from adaptive_nv.training import adaptation, baselines
from adaptive_nv.training.coverage import Coverage
from adaptive_nv.training.fitting import Validation, finished, found_afresh, sound, validated
from adaptive_nv.training.result import Training
from adaptive_nv.training.rows import Domain, Rows, check_table
from adaptive_nv.training.search import grown
from adaptive_nv.training.solver import Fit, excess_noise
from adaptive_nv.training.uncertainty import ErrorGrid, trained_ranges

if TYPE_CHECKING:
    from adaptive_nv.training.network import Network

Progress = Callable[[float, float], None]

NETWORK_STEPS, PAPER_STEPS = 2000, 4000
# The shares of the unexplained noise, and of the network's output, that are taken to be the model's error.
_NOISE_SHARE, _NETWORK_SHARE = 0.5, 0.2


def train(
    table: CountTable,
    *,
    steps: int = NETWORK_STEPS,
    start: Model | None = None,
    progress: Progress | None = None,
) -> Training:
    """The default graybox; with `start`, that model adapted to the table. No `steps` means no network."""
    _check(table, afresh=start is None)
    domain = adaptation.joint_domain(start, table) if start else Domain.of(table)
    rows, stage = Rows.of(table, domain), partial(_stage, progress)
    taught = adaptation.rows_from(start, domain) if start else rows
    trial = validated(partial(found_afresh, domain=domain, progress=stage(0, 55)), taught)
    from adaptive_nv.training.export import export
    from adaptive_nv.training.network import fit_network, graybox_coefficients

    network = fit_network(trial.fit.backbone, trial.fitted, trial.held, steps, stage(60, 80))
    if start:
        old, _ = finished(trial.fit, _without(network, trial.fit, taught))
        rest = rows.minus(network.contribution(old.backbone, rows.points))
        trial = validated(partial(adaptation.adapted, old), rest)
        fit, residuals = trial.fit, {"graybox": trial.backbone_residuals()}
    else:
        rest, left = _without(network, trial.fit, rows), trial.backbone_residuals()
        fit = grown(trial.fit, sound(rest, trial.faults))
        added = network.contribution(trial.fit.backbone, trial.held.points)
        residuals = {"backbone": left, "graybox": left - added}
    fit, faults = finished(fit, rest)
    stage(80, 90)(1)
    grid, kept = ErrorGrid(fit.backbone), sound(rest, faults)
    misfit_z = np.hypot(_NOISE_SHARE * fit.noise_z, _NETWORK_SHARE * np.std(rows.z - rest.z))
    coverage = Coverage.of(domain, (taught if start else kept).points)
    errors = [grid.of_parameters(fit, kept), grid.of_misfit(misfit_z, coverage)]
    errors += [grid.of_model(start)] if start else []
    tflite, difference = export(partial(graybox_coefficients, fit.backbone, network), rows)
    fields = _drift_fields(fit, kept, start) | {"delay_s": fit.backbone["delay_us"].item() * 1e-6}
    model = _graybox(tflite, grid, errors, fields)
    return Training(model, table, rows, fit, faults, _scores(trial, residuals), difference)


def train_paper(table: CountTable, *, steps: int = PAPER_STEPS, progress: Progress | None = None) -> Training:
    """The paper's graybox. A backbone serves only to find the bad sweeps and the labels' drift."""
    _check(table, afresh=True)
    domain, stage = Domain.of(table), partial(_stage, progress)
    rows = Rows.of(table, domain)
    trial = validated(partial(found_afresh, domain=domain, progress=stage(0, 15)), rows)
    from adaptive_nv.training.export import export
    from adaptive_nv.training.paper import PaperNetwork

    network, click_per_z = PaperNetwork(domain), (table.pi0 - table.pi1) / 2
    is_sound = ~np.isin(rows.sweep, list(trial.faults))
    used = is_sound & ~rows.held_out()
    network.fit(rows[used], click_per_z[used], steps - steps // 5, 1e-3, stage(15, 83))
    left = trial.held.z - network.predict(trial.held.points)
    # Once it has been scored, the network learns the held-out frequencies too.
    network.fit(rows[is_sound], click_per_z[is_sound], steps // 5, 2e-4, stage(83, 100))
    tflite, difference = export(network.coefficients, rows)
    error_z, grid = excess_noise(left, trial.held.shot_variance), ErrorGrid(trial.fit.backbone)
    kept = sound(rows, trial.faults)
    errors = [grid.of_parameters(trial.fit, kept), grid.of_misfit(error_z, Coverage.of(domain, kept.points))]
    fields = _drift_fields(trial.fit, kept) | {"delay_s": 0.0, "noise_z": error_z}
    scores = _scores(trial, {"backbone": trial.backbone_residuals(), "graybox": left})
    model = _graybox(tflite, grid, errors, fields)
    return Training(model, table, rows, trial.fit, trial.faults, scores, difference)


def _check(table: CountTable, afresh: bool) -> None:
    if find_spec("tensorflow") is None:
        raise InputError("training needs TensorFlow; install it with: pip install 'adaptive-nv[train]'")
    check_table(table, afresh)


def _stage(progress: Progress | None, first: float, last: float) -> Callable[[float], None]:
    """Reports a share of one stage as a percentage of the whole."""
    return lambda share: progress(first + share * (last - first), 100) if progress else None


def _without(network: "Network", fit: Fit, rows: Rows) -> Rows:
    return rows.minus(network.contribution(fit.backbone, fit.seen(rows)))


def _drift_fields(fit: Fit, rows: Rows, start: Model | None = None) -> dict[str, float]:
    offset_mhz, contrast, level = fit.drift_std(rows).tolist()
    fields = {
        "noise_z": fit.noise_z,
        "offset_std_hz": offset_mhz * 1e6,
        "contrast_std": contrast,
        "level_std": level,
    }
    # A few hundred rows cannot show that a rig has grown steadier.
    return {name: max(value, getattr(start, name, 0.0)) for name, value in fields.items()}


def _graybox(tflite: bytes, grid: ErrorGrid, errors: list[Floats], fields: dict[str, Any]) -> Graybox:
    modes, (tau_range_s, frequency_range_hz) = grid.compressed(errors), trained_ranges(grid.domain)
    return Graybox(
        tflite=tflite,
        modes=modes,
        tau_range_s=tau_range_s,
        frequency_range_hz=frequency_range_hz,
        env_inputs=grid.env_inputs(modes),
        **fields,
    )


def _scores(trial: Validation, residuals: dict[str, Floats]) -> dict[str, float]:
    whiteboxes = {
        "equation_1": baselines.fit_equation_1(trial.fitted),
        "fitted_whitebox": baselines.fit_whitebox(trial.fitted, trial.fit.backbone),
    }
    every = {name: baselines.residuals(model, trial.held) for name, model in whiteboxes.items()} | residuals
    every["shot_noise"] = np.sqrt(trial.held.shot_variance)
    return {name: float(np.sqrt(np.mean(left**2))) for name, left in every.items()}
