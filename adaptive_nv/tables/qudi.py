"""Qudi's pulsed-measurement .dat files, with the old `#key: value` header or the current INI one."""

import re
from dataclasses import replace
from pathlib import Path

from adaptive_nv.errors import InputError
from adaptive_nv.tables.names import name_key, split_header
from adaptive_nv.tables.sheet import Sheet
from adaptive_nv.tables.text import read_text

_MARK = re.compile(r"^\W*(Saved Data from the class|-+ END HEADER -+)", re.MULTILINE | re.IGNORECASE)
_ALTERNATING = re.compile(r"^\W*alternating *[:=]\W*(true|false)", re.MULTILINE | re.IGNORECASE)
_X_UNIT = re.compile(r"(?:column_headers\W*[^(;\n]*|controlled variable ?)\((\w+)\)", re.IGNORECASE)
_HEADER_CHARS = 200_000
# By whether the measurement alternates and by the number of columns. Qudi's own headers can be too few.
_LAYOUTS = {
    (False, 2): ("signal",),
    (False, 3): ("signal", "error"),
    (True, 3): ("signal", "signal2"),
    (True, 5): ("signal", "signal2", "error", "error2"),
}


def is_qudi(text: str) -> bool:
    return _MARK.search(text, 0, _HEADER_CHARS) is not None


def read_qudi(path: Path, text: str) -> Sheet:
    """A delay, `signal`, and where the file has them `signal2`, `error` and `error2`."""
    unit = _X_UNIT.search(text, 0, _HEADER_CHARS)
    if unit and unit[1].lower().endswith("hz"):
        raise InputError(f"{path} is a sweep of frequency, not of time")
    sheet = read_text(path, text)
    if "signal" in (name_key(split_header(header)[0]) for header in sheet.headers):
        return sheet  # old Qudi names every column on the header's last line
    sheet = read_text(path, re.sub(r'(?m)^ *"?#.*', "", text))
    cells = sheet.cells.dropna(axis=1, how="all")
    width, flag = cells.shape[1], _ALTERNATING.search(text, 0, _HEADER_CHARS)
    layout = (flag[1].lower() == "true" if flag else width == 5, width)
    if layout not in _LAYOUTS:
        raise InputError(
            f"{path} has {width} columns, which fits no Qudi measurement with alternating={layout[0]}; "
            "give the file that ends in pulsed_measurement.dat, not the raw or laser-pulse data"
        )
    # Without the flag, a third column may be an error or a second signal, and so it gets no name.
    names = ("#2", "#3") if width == 3 and not flag else _LAYOUTS[layout]
    headers = [f"tau ({unit[1] if unit else 's'})", *names]
    return replace(sheet, headers=headers, cells=cells.set_axis(range(width), axis=1))
