"""Writing tables that this package, pandas, xarray and spreadsheets all read back."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
from numpy.typing import NDArray

from adaptive_nv.errors import InputError
from adaptive_nv.files import replacing

Chunk = Mapping[str, NDArray[Any]]
_NETCDF_SUFFIXES = (".nc", ".nc4", ".h5", ".hdf5")
_UNITS = {"s": "s", "hz": "Hz", "rad": "rad"}


def write_csv(path: Path, names: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Stream rows to a file that is whole or untouched. A value that is absent, None or NaN stays empty."""
    _write_rows(path, names, ([_cell(row.get(name)) for name in names] for row in rows))


def write_table(path: Path, chunks: Iterable[Chunk], dimension: str, about: Mapping[str, str]) -> None:
    """Stream chunks of columns to CSV or netCDF, by the suffix. A `utc` column holds Unix times."""
    if path.suffix.lower() not in (".csv", *_NETCDF_SUFFIXES):
        raise InputError(f"cannot write {path}: its name must end in .csv, {', '.join(_NETCDF_SUFFIXES)}")
    chunks = iter(chunks)
    first = next(chunks)
    if path.suffix.lower() == ".csv":
        _write_rows(path, list(first), chain.from_iterable(map(_rows, chain([first], chunks))))
    else:
        _write_netcdf(path, chain([first], chunks), dimension, about)


def _write_rows(path: Path, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, names))
        writer.writerows(rows)


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value if value == value else None
    # A spreadsheet would run this as a formula; one that splits at semicolons or tabs, the part after them.
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@])", r"\1'", value)


def _rows(chunk: Chunk) -> Iterator[tuple[Any, ...]]:
    columns = []
    for name, column in chunk.items():
        if name == "utc":
            column = np.datetime_as_string((column * 1e6).astype("datetime64[us]"), timezone="UTC")
        elif column.dtype.kind in "OU":
            safe = {text: _cell(text) for text in set(column.tolist())}
            column = np.array([safe[text] for text in column.tolist()], dtype=object)
        elif (missing := np.isnan(column)).any() or name == "reference_photons":
            known = np.nan_to_num(column).astype(np.int64) if name == "reference_photons" else column
            column = np.where(missing, np.array(None), known)
        columns.append(column.tolist())
    return zip(*columns, strict=True)


def _write_netcdf(path: Path, chunks: Iterable[Chunk], dimension: str, about: Mapping[str, str]) -> None:
    with replacing(path) as scratch, h5netcdf.File(scratch, "w") as file:
        file.attrs.update(about)
        file.dimensions[dimension] = None
        rows = 0
        for chunk in chunks:
            start, rows = rows, rows + len(next(iter(chunk.values())))
            file.resize_dimension(dimension, rows)
            for name, column in chunk.items():
                name = re.sub(r"[/\x00-\x1f]", "_", name)  # a slash would make a group
                if name not in file.variables:
                    _create_variable(file, name, column, dimension)
                if column.dtype.kind in "OU":
                    column = np.array([text.replace("\0", " ") for text in column.tolist()], dtype=object)
                file.variables[name][start:] = column


def _create_variable(file: h5netcdf.File, name: str, column: NDArray[Any], dimension: str) -> None:
    dtype = h5py.string_dtype() if column.dtype.kind in "OU" else column.dtype
    variable = file.create_variable(name, (dimension,), dtype, chunks=(4096,))
    if name == "utc":
        variable.attrs["units"] = "seconds since 1970-01-01 00:00:00"
    elif column.dtype.kind in "if" and not name.startswith("env_"):  # a rig's readings name their own
        variable.attrs["units"] = _UNITS.get(name.rpartition("_")[2], "1")
