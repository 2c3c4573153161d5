"""Options that several commands share."""

from typing import Annotated, Any

import typer

from adaptive_nv.errors import InputError
from adaptive_nv.models.base import Model
from adaptive_nv.models.whitebox import Whitebox, checked_t2_star
from adaptive_nv.units import parse_quantity


def quantity(unit: str, help: str, *names: str) -> Any:
    """An option that takes `5.4us`, `10MHz` or a plain number in `unit`."""

    def parse(text: str) -> float:
        try:
            return parse_quantity(text, unit)
        except InputError as error:
            raise typer.BadParameter(str(error)) from None

    metavar = {"Hz": "FREQUENCY", "s": "TIME"}.get(unit, "QUANTITY")
    return typer.Option(*names, parser=parse, metavar=metavar, help=help)


AsJson = Annotated[
    bool, typer.Option("--json", help="Print JSON lines, and nothing else, on standard output.")
]
T2Star = Annotated[float | None, quantity("s", "T2* of the whitebox.", "--t2-star")]


def open_model(name: str, t2_star_s: float | None) -> Model:
    """The model that `--model` and `--t2-star` name."""
    if name == "whitebox":
        if t2_star_s is None:
            raise InputError("--model whitebox needs --t2-star, such as --t2-star 5.4us")
        return Whitebox(checked_t2_star(t2_star_s))
    if t2_star_s is not None:
        raise InputError("--t2-star goes with --model whitebox; a model file has its own decay")
    from adaptive_nv.models.file import load_model

    return load_model(name)
