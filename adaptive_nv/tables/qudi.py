"""Qudi's pulsed-measurement .dat files, with the old `#key: value` header or the current INI one."""

import re
from dataclasses import replace
from pathlib import Path

from adaptive_nv.errors import InputError
from adaptive_nv.tables.sheet import Sheet
from adaptive_nv.tables.text import read_text

_MARK = re.compile(r"^\W*(Saved Data from the class|-+ END HEADER -+)", re.MULTILINE | re.IGNORECASE)
_ENTRY = re.compile(r'^"?# ?([A-Za-z][^:=\n]*?) *[:=] *(.*?)[\s,;"]*$', re.MULTILINE)
# By whether the measurement alternates and by the number of columns. Qudi's own headers can be too few.
_LAYOUTS = {
    (False, 2): ("signal",),
    (False, 3): ("signal", "error"),
    (True, 3): ("signal", "signal2"),
    (True, 5): ("signal", "signal2", "error", "error2"),
}


def is_qudi(text: str) -> bool:
    return _MARK.search(text, 0, 200_000) is not None


def read_qudi(path: Path, text: str) -> Sheet:
    """Columns `tau (s)`, `signal`, and where the file has them `signal2`, `error` and `error2`."""
    metadata = {key.lower(): value for key, value in _ENTRY.findall(text[:200_000])}
    sheet = read_text(path, re.sub(r'(?m)^ *"?#.*', "", text))
    cells = sheet.cells.dropna(axis=1, how="all")
    width = cells.shape[1]
    alternating = _alternates(metadata.get("alternating", ""), text[:200_000], width)
    if alternating is None:
        headers = ["tau (s)", *(f"#{number}" for number in range(2, width + 1))]
    elif (alternating, width) in _LAYOUTS:
        headers = ["tau (s)", *_LAYOUTS[alternating, width]]
    else:
        raise InputError(
            f"{path} has {width} columns, which no Qudi pulsed measurement with alternating={alternating} "
            "has; give the file that ends in pulsed_measurement.dat, not the raw or laser-pulse data"
        )
    if unit := re.search(r"(?i)controlled variable ?\((\w+)\)", text[:200_000]):
        headers[0] = f"tau ({unit[1]})"
    if headers[0].lower().endswith("hz)"):
        raise InputError(f"{path} is a sweep of frequency, not of time")
    return replace(sheet, headers=headers, cells=cells.set_axis(range(width), axis=1), metadata=metadata)


def _alternates(flag: str, header: str, width: int) -> bool | None:
    """None if three columns come with nothing to say whether the third is a signal or an error."""
    if stated := re.search(r"(?i)true|false", flag):
        return stated[0].lower() == "true"
    if width != 3:
        return width == 5
    named = re.search(r"(?im)^#.*\tsignal[^\t]*\t(signal2|error)", header)
    return named[1].lower() == "signal2" if named else None
