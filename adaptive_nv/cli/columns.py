"""The option with which every command that reads a table is told about other headers and units."""

from typing import Annotated

import typer

ColumnMap = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=HEADER[:UNIT]",
        help="Read a column from another header, as in 'tau_s=delay:ns' or 'phi_rad=#3:deg', "
        "or give it one value, as in pi0=0.03. May be repeated.",
    ),
]
