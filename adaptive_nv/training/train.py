"""From a table of counts to a graybox, with the evidence for how good it is."""

from collections.abc import Callable
from dataclasses import dataclass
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
from adaptive_nv.training.rows import Domain, Rows, check_table
from adaptive_nv.training.search import grown
from adaptive_nv.training.solver import Fit, excess_noise
from adaptive_nv.training.uncertainty import ErrorGrid, trained_ranges

if TYPE_CHECKING:
    from adaptive_nv.training.network import Network

Progress = Callable[[float, float], None]


@dataclass(frozen=True)
class Training:
    model: Graybox
    fit: Fit
    rows: Rows
    """Every row of the table, in its order."""
    faults: dict[int, str]
    """Why each of the rows' sweeps that was set aside is bad."""
    held_out_rms: dict[str, float]
    """Each model's RMS residual of ⟨Z⟩ at frequencies that it was not fitted to, and the shot noise's."""
    keras_difference: float


def train(
    table: CountTable,
    *,
    steps: int | None = None,
    start: Model | None = None,
    progress: Progress | None = None,
) -> Training:
    """The default graybox; with `start`, that model adapted to the table."""
    _check(table, afresh=start is None)
    domain = adaptation.joint_domain(start, table) if start else Domain.of(table)
    rows, stage = Rows.of(table, domain), partial(_stage, progress)
    taught = adaptation.rows_from(start, domain) if start else rows
    trial = validated(partial(found_afresh, domain=domain, progress=stage(0, 55)), taught)
    # TensorFlow takes seconds to load, so every mistake in the table is reported before this.
    from adaptive_nv.training.export import export
    from adaptive_nv.training.network import STEPS, fit_network, graybox_coefficients

    network = fit_network(trial.fit.backbone, trial.fitted, trial.held, steps or STEPS, stage(60, 80))
    if start:
        old, _ = finished(trial.fit, _without(network, trial.fit, taught))
        rest = rows.minus(network.contribution(old.backbone, rows.points))
        trial = validated(partial(adaptation.adapted, old), rest)
        fit, scores = trial.fit, {"graybox": trial.backbone_residuals()}
    else:
        rest, left = _without(network, trial.fit, rows), trial.backbone_residuals()
        fit = grown(trial.fit, sound(rest, trial.faults))
        scores = {
            "backbone": left,
            "graybox": left - network.contribution(trial.fit.backbone, trial.held.points),
        }
    fit, faults = finished(fit, rest)
    stage(80, 90)(1)
    grid, kept = ErrorGrid(fit.backbone), sound(rest, faults)
    errors = [grid.of_parameters(fit, kept), *([grid.of_model(start)] if start else [])]
    misfit_z = np.hypot(0.5 * fit.noise_z, 0.2 * np.std((rows.z - rest.z)))
    errors.append(grid.of_misfit(misfit_z, Coverage.of(domain, (taught if start else kept).points)))
    tflite, difference = export(
        partial(graybox_coefficients, fit.backbone, network), rows.at_most(4096).points
    )
    fields = _drift_fields(fit, kept, start) | {"delay_s": fit.backbone["delay_us"].item() * 1e-6}
    stage(90, 100)(1)
    model = _graybox(tflite, grid, errors, fields)
    return Training(model, fit, rows, faults, _scores(trial, scores), difference)


def train_paper(table: CountTable, *, steps: int | None = None, progress: Progress | None = None) -> Training:
    """The paper's graybox. A backbone serves only to find the bad sweeps and the labels' drift."""
    _check(table, afresh=True)
    domain, stage = Domain.of(table), partial(_stage, progress)
    rows = Rows.of(table, domain)
    trial = validated(partial(found_afresh, domain=domain, progress=stage(0, 15)), rows)
    from adaptive_nv.training.export import export
    from adaptive_nv.training.paper import STEPS, PaperNetwork

    network, used = PaperNetwork(domain), ~rows.held_out() & ~np.isin(rows.sweep, list(trial.faults))
    network.fit(rows[used], (table.pi0 - table.pi1)[used] / 2, steps or STEPS, stage(15, 100))
    tflite, difference = export(network.coefficients, rows.at_most(4096).points)
    left = trial.held.z - network.predict(trial.held.points)
    error_z, grid = excess_noise(left, trial.held.shot_variance), ErrorGrid(trial.fit.backbone)
    kept = sound(rows, trial.faults)
    errors = [grid.of_parameters(trial.fit, kept), grid.of_misfit(error_z, Coverage.of(domain, kept.points))]
    model = _graybox(
        tflite, grid, errors, _drift_fields(trial.fit, kept) | {"delay_s": 0.0, "noise_z": error_z}
    )
    scores = _scores(trial, {"backbone": trial.backbone_residuals(), "graybox": left})
    return Training(model, trial.fit, rows, trial.faults, scores, difference)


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
