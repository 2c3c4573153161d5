"""Quantities as people type and read them."""

import math

from quantiphy import QuantiPhyError, Quantity

from adaptive_nv.errors import InputError

_SECONDS_IN = {"min": 60.0, "h": 3600.0, "d": 86400.0}


def parse_quantity(text: str | float, unit: str) -> float:
    """Read `5.4us`, `10 MHz` or a plain SI number as a value in `unit`."""
    try:
        value = float(text)
    except ValueError:
        value = _parse_with_unit(str(text).strip(), unit)
    if not math.isfinite(value):
        raise InputError(f"{text!r} is not a finite number")
    return value


def _parse_with_unit(text: str, unit: str) -> float:
    mistake = InputError(f"{text!r} is not a quantity in {unit}; write it like 2.5m{unit}, 3k{unit} or 0.25")
    # QuantiPhy drops commas, which would read 1,5 MHz as 15 MHz.
    if "," in text:
        raise mistake
    try:
        if (quantity := Quantity(text)).units == unit:
            return float(quantity)
        unscaled = Quantity(text, ignore_sf=True)
    except QuantiPhyError:
        raise mistake from None
    if unit != "s" or unscaled.units not in _SECONDS_IN:
        raise mistake
    return float(unscaled) * _SECONDS_IN[unscaled.units]


def format_quantity(value: float, unit: str, digits: int = 4) -> str:
    """Write a value with an SI prefix, such as `3.28 us`."""
    return str(Quantity(value, unit).render(prec=digits - 1))
