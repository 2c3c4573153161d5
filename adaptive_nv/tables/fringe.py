"""One ordinary sweep: a delay, and counts or any other signal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adaptive_nv.models.base import Floats
from adaptive_nv.tables.columns import Columns
from adaptive_nv.tables.counts import read_amounts, runs_of
from adaptive_nv.tables.formats import read_sheet
from adaptive_nv.tables.names import FRINGE_COLUMNS, header_unit
from adaptive_nv.tables.numbers import looks_numeric


@dataclass(frozen=True)
class Fringe:
    """One value a row, in the file's order. For a Rabi sweep, `tau_s` is the pulse length."""

    tau_s: Floats
    signal: Floats
    """Photons a shot where the file allows it; half the difference of the two signals if it alternates."""
    error: Floats | None = None
    """The signal's standard error, if the file gives it or holds counts."""
    phi_rad: Floats | None = None
    middle: float | None = None
    """The level that an alternating signal swings about, which the difference has lost."""
    half_span: float | None = None
    """The signal's change from ⟨Z⟩ = 0 to 1, if the file holds bright and dark levels."""


def read_fringe(path: Path | str, columns: Sequence[str] | None = None, sweep: str | None = None) -> Fringe:
    """Read any supported format. `columns` are `--column` values; `sweep` picks one of several."""
    found = Columns(read_sheet(Path(path)), FRINGE_COLUMNS, columns or ())
    _adopt_unnamed(found)
    found.forget_empty(keep=("tau_s", "signal", "photons"))
    found.require("tau_s")
    rows = _rows_of_sweep(found, sweep)
    for name in ("frequency_hz", "detuning_hz"):
        if name in found:
            values = np.nan_to_num(found.numbers(name, gaps=True))
            found.check(
                name, ~rows | (values == values[rows][0]), "one fringe has one detuning, and this differs"
            )
    signal, error, scale = _read_signal(found)
    middle = None
    if "signal2" in found:
        second = found.numbers("signal2")
        signal, middle = (signal - second) / 2, float(np.mean((signal + second)[rows]) / 2)
        if error is not None:
            error = np.hypot(error, read_amounts(found, "error2") if "error2" in found else error) / 2
    half_span = _half_span(found, scale)
    return Fringe(
        tau_s=read_amounts(found, "tau_s")[rows],
        signal=signal[rows],
        error=error[rows] if error is not None and np.all(error[rows] > 0) else None,
        phi_rad=found.numbers("phi_rad")[rows] if "phi_rad" in found else None,
        middle=middle,
        half_span=None if half_span is None else float(np.mean(half_span[rows])),
    )


def _adopt_unnamed(found: Columns) -> None:
    """Take columns with unknown headers where only one reading is possible."""
    sheet = found.sheet
    if not len(sheet.cells):
        raise sheet.error("the table has no rows")
    if len(sheet.headers) > 9 and sheet.headers[0] == "#1" and len(sheet.cells) < 6:
        raise sheet.error("the values run along its rows; transpose it, so that each quantity is a column")

    def spare() -> list[int]:
        # An index, as pandas and R write it, has no header; a column of remarks has no numbers.
        named = [n for n in found.unused() if sheet.headers[n].lower() not in ("", "index")]
        return [n for n in named if sheet.cells[n].dropna().head(20).astype(str).map(looks_numeric).any()]

    if "tau_s" not in found:
        timed = [n for n in spare() if header_unit(sheet.headers[n], FRINGE_COLUMNS["tau_s"])]
        if len(timed) == 1 or (not timed and spare() and (len(spare()) <= 2 or sheet.headers[0] == "#1")):
            found.assign("tau_s", (timed or spare())[0])
    if "signal" not in found and "photons" not in found:
        if len(others := spare()) == 1:
            found.assign("signal", others[0])
        elif others and sheet.headers[others[0]].startswith("#"):
            raise sheet.error(
                "nothing says whether the third column is an error or a second, alternating signal; give "
                "--column 'signal=#2' with --column 'error=#3' or --column 'signal2=#3'"
            )
        found.require("signal")


def _rows_of_sweep(found: Columns, sweep: str | None) -> NDArray[np.bool_]:
    labels: NDArray[Any] = np.zeros(len(found.sheet.cells), dtype=int)
    if "sweep" in found:
        labels = found.labels("sweep")
    elif "frequency_hz" in found:
        labels = runs_of(found.numbers("frequency_hz", gaps=True))
    distinct = [str(label) for label in dict.fromkeys(labels.tolist())]
    if (sweep is None and len(distinct) > 1) or sweep not in (None, *distinct):
        shown = ", ".join(distinct[:5]) + (f" … {distinct[-1]}" if len(distinct) > 5 else "")
        raise found.sheet.error(f"it holds {len(distinct)} sweeps ({shown}); choose one with --sweep")
    return labels.astype(str) == (sweep or distinct[0])


def _read_signal(found: Columns) -> tuple[Floats, Floats | None, Floats]:
    """The signal, its error, and what the file's counts were divided by."""
    name = "signal" if "signal" in found else "photons"
    raw = found.numbers(name)
    counted = bool(np.all((raw >= 0) & (raw % 1 == 0)))
    variance = np.maximum(raw, 1) if counted else None
    if "error" in found:
        variance = read_amounts(found, "error") ** 2
    scale = np.ones(len(raw))
    if (name == "photons" or counted) and "repetitions" in found:
        scale = found.numbers("repetitions")
        found.check("repetitions", scale > 0, "a row needs at least one repetition")
    reference = (
        found.numbers("reference_photons", gaps=True) if "reference_photons" in found else np.nan * raw
    )
    # A ratio that stands beside its raw reference has been divided already.
    if not np.isnan(reference).all() and (name == "photons" or counted or np.any(reference % 1 > 0)):
        found.check(
            "reference_photons", reference > 0, "the signal is divided by this, so it must be positive"
        )
        scale = reference / found.numbers("pi_ref") if "pi_ref" in found else reference
        if variance is not None and "error" not in found:
            variance = variance + raw**2 / reference
    return raw / scale, None if variance is None else np.sqrt(variance) / scale, scale


def _half_span(found: Columns, scale: Floats) -> Floats | None:
    if "bright" in found and "dark" in found:
        return (found.numbers("bright") - found.numbers("dark")) / scale / 2
    per_shot = "pi_ref" in found if "reference_photons" in found else "repetitions" in found
    if "pi0" in found and "pi1" in found and per_shot and "signal" not in found:
        return (found.numbers("pi0") - found.numbers("pi1")) / 2
    return None
