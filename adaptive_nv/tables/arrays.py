"""Tables saved as named arrays: NumPy's .npz, and HDF5 or netCDF-4."""

import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from adaptive_nv.errors import InputError
from adaptive_nv.tables.names import env_name, is_known
from adaptive_nv.tables.sheet import MAX_BYTES, Sheet, check_rows


def read_npz(path: Path) -> Sheet:
    try:
        with np.load(path, allow_pickle=False) as archive:
            members = archive.zip.infolist()
            if not members or not all(member.filename.endswith(".npy") for member in members):
                raise InputError(f"{path} is a zip file but not an .npz; save a spreadsheet as 'CSV UTF-8'")
            _check_size(path, sum(member.file_size for member in members))
            return _sheet(path, dict(archive))
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz of plain arrays: {error}") from None


def read_hdf5(path: Path) -> Sheet:
    try:
        with h5py.File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)
            if any("pandas_type" in file[name].attrs for name in names):
                raise InputError(f"{path} is in pandas' own HDF5 layout; save it with to_csv instead")
            datasets = [file[name] for name in names if _holds_data(file[name])]
            _check_size(path, sum(dataset.nbytes for dataset in datasets))
            arrays = {_header(dataset): _values(dataset) for dataset in datasets}
            for group in (file, *{dataset.parent for dataset in datasets}):
                arrays |= _constants(group, taken={dataset.name.rpartition("/")[2] for dataset in datasets})
            return _sheet(path, arrays)
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable HDF5 file: {error}") from None


def _holds_data(node: Any) -> bool:
    # netCDF keeps an empty dataset for each dimension without coordinates.
    placeholder = "not a netCDF variable" in str(node.attrs.get("NAME", ""))
    return isinstance(node, h5py.Dataset) and node.shape is not None and not placeholder


def _header(dataset: h5py.Dataset) -> str:
    unit = np.ravel(dataset.attrs.get("units", dataset.attrs.get("unit", "")))[0]
    unit = unit.decode(errors="replace") if isinstance(unit, bytes) else unit
    name = dataset.name.lstrip("/")
    return f"{name} ({unit})" if unit not in ("", "1") else name


def _values(dataset: h5py.Dataset) -> NDArray[Any]:
    if h5py.check_string_dtype(dataset.dtype):
        return np.asarray(dataset.asstr(errors="replace")[()])
    values, attrs = np.asarray(dataset[()]), dataset.attrs
    if {"_FillValue", "scale_factor", "add_offset"} & set(attrs):  # netCDF's gaps and packed numbers
        values = np.where(values == attrs.get("_FillValue", np.nan), np.nan, values)
        return values * attrs.get("scale_factor", 1) + attrs.get("add_offset", 0)
    return values


def _constants(group: h5py.Group, taken: set[str]) -> dict[str, NDArray[Any]]:
    """Numeric attributes, where people keep what is the same in every row, such as pi0."""
    found = {name: np.asarray(value) for name, value in group.attrs.items() if name not in taken}
    return {name: value for name, value in found.items() if value.size == 1 and value.dtype.kind in "iuf"}


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} unpacks to {size / 1e9:.2f} GB, and the limit is {MAX_BYTES / 1e9} GB")


def _sheet(path: Path, arrays: Mapping[str, NDArray[Any]]) -> Sheet:
    columns: dict[str, NDArray[Any]] = {}
    for name, array in arrays.items():
        columns |= (
            {field: array[field] for field in array.dtype.names} if array.dtype.names else {name: array}
        )
    if not columns:
        raise InputError(f"{path} holds no arrays")
    if len(columns) == 1 and (matrix := next(iter(columns.values()))).ndim == 2:
        matrix = matrix if len(matrix) < len(matrix.T) else matrix.T
        columns = {f"#{number}": column for number, column in enumerate(matrix, 1)}
    columns = _without_settings(columns)
    shape = max((column.shape for column in columns.values()), key=math.prod)
    if sum(size > 1 for size in shape) > 1 or not all(_fits(column, shape) for column in columns.values()):
        shapes = ", ".join(f"{name} {column.shape}" for name, column in list(columns.items())[:20])
        raise InputError(f"{path}: each array must hold one value for each row, or one in all, not {shapes}")
    check_rows(path, rows := math.prod(shape))
    cells = {n: np.broadcast_to(_native(column), rows) for n, column in enumerate(columns.values())}
    headers = [_without_group(name, columns) for name in columns]
    return Sheet(path, headers, pd.DataFrame(cells, index=pd.RangeIndex(1, rows + 1)))


def _without_settings(columns: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Where known names show which arrays are the table, drop unknown ones of other shapes."""
    known = {name: column.shape for name, column in columns.items() if is_known(name.rpartition("/")[2])}
    shapes = [shape for shape in known.values() if math.prod(shape) > 1]
    if len(shapes) < 2:
        return columns
    return {
        name: column
        for name, column in columns.items()
        if name in known or env_name(name.rpartition("/")[2]) or _fits(column, shapes[0])
    }


def _fits(column: NDArray[Any], shape: tuple[int, ...]) -> bool:
    return column.size == 1 or column.squeeze().shape == (math.prod(shape),)


def _native(column: NDArray[Any]) -> NDArray[Any]:
    return column.ravel().astype(str if column.dtype.kind in "Sc" else column.dtype.newbyteorder("="))


def _without_group(name: str, columns: Mapping[str, Any]) -> str:
    """`run/tau_s` is `tau_s`, unless another group has one too."""
    group = name.partition(" (")[0].rpartition("/")[0]
    leaf = name.removeprefix(f"{group}/")
    return leaf if sum(other == leaf or other.endswith(f"/{leaf}") for other in columns) == 1 else name
