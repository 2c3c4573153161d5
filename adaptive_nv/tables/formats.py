"""Which reader a file needs, judged by its content, since suffixes mean little in a lab."""

from pathlib import Path

from adaptive_nv.errors import InputError
from adaptive_nv.tables.arrays import read_hdf5, read_npz
from adaptive_nv.tables.qudi import is_qudi, read_qudi
from adaptive_nv.tables.sheet import MAX_BYTES, Sheet
from adaptive_nv.tables.text import read_text


def read_sheet(path: Path) -> Sheet:
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a table" if path.is_dir() else f"{path} does not exist")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} holds {size / 1e9:.2f} GB, and the limit is {MAX_BYTES / 1e9} GB; split it")
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"PK\x03\x04"):
        return read_npz(path)
    if start.startswith(b"\x89HDF"):
        return read_hdf5(path)
    if b"\0" in start:
        raise InputError(f"{path} is not UTF-8 text, .npz or HDF5; save it as 'CSV UTF-8'")
    # A stray byte in a title or a note is harmless, and one in a number is reported with its place.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    return read_qudi(path, text) if is_qudi(text) else read_text(path, text)
