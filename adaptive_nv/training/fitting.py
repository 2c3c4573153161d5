"""The order in which a backbone is fitted, and its trial on frequencies that it has not seen."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adaptive_nv.errors import InputError
from adaptive_nv.models.base import Floats
from adaptive_nv.training.rows import Domain, Rows
from adaptive_nv.training.screening import screen
from adaptive_nv.training.search import first_fit, grown, with_best_pulses, with_corrections
from adaptive_nv.training.solver import Fit

_SEARCH_ROWS = 12_000


class Validation(NamedTuple):
    """A fit, and the sound rows that it did and did not see, each with its sweep's drift taken out."""

    fit: Fit
    faults: dict[int, str]
    fitted: Rows
    held: Rows

    def backbone_residuals(self) -> Floats:
        return self.held.z - self.fit.backbone.predict(self.held.points)


def validated(find: Callable[[Rows], Fit], rows: Rows) -> Validation:
    held = rows.held_out()
    fit, _ = finished(find(rows[~held]), rows[~held])
    fit, faults = screen(fit.aligned(rows), rows)
    fit, is_sound = fit.aligned(sound(rows, faults)), ~np.isin(rows.sweep, list(faults))
    if not (held & is_sound).any():
        raise InputError("no sound sweep is left to validate the model on; collect more frequencies")
    return Validation(fit, faults, fit.steadied(rows[~held & is_sound]), fit.steadied(rows[held & is_sound]))


def found_afresh(rows: Rows, domain: Domain, progress: Callable[[float], None]) -> Fit:
    """Find the lines while only the pulses' corrections are allowed, since those cannot mimic a line."""
    rows = rows.at_most(_SEARCH_ROWS)
    # Lines come before screening: while one is missing, sound sweeps can look faded or mislabelled.
    fit = grown(first_fit(rows, domain), rows)
    progress(0.3)
    fit, faults = screen(fit, rows)
    fit, faults = screen(fit.improved(sound(rows, faults), 5), rows)
    rows = sound(rows, faults)
    fit = grown(fit, rows)
    progress(0.5)
    fit = with_best_pulses(fit, rows)
    progress(0.8)
    return grown(with_corrections(fit, fit.backbone.layout.shapes_pulse).improved(rows, 4), rows)


def finished(fit: Fit, rows: Rows) -> tuple[Fit, dict[int, str]]:
    """Offer every correction, and keep those with evidence. Also says why each bad sweep is bad."""
    fit, faults = screen(fit.aligned(rows), rows)
    return with_corrections(fit, fit.backbone.layout.is_correction).improved(sound(rows, faults), 10), faults


def sound(rows: Rows, faults: dict[int, str]) -> Rows:
    kept = rows[~np.isin(rows.sweep, list(faults))]
    if len(kept) < len(rows) / 2:
        raise InputError(
            f"most sweeps disagree with any one model of the spin (of one, {next(iter(faults.values()))}); "
            "check frequency_hz, pi0 and pi1"
        )
    return kept
