"""`adaptive-nv keygen`."""

from pathlib import Path
from typing import Annotated

import typer

from adaptive_nv.cli.options import AsJson
from adaptive_nv.cli.output import print_json, stdout


def keygen(
    folder: Annotated[Path, typer.Argument(help="Where to put the keys.")] = Path("keys"),
    as_json: AsJson = False,
) -> None:
    """Make the CURVE keys that a socket needs in order to listen beyond this machine."""
    from adaptive_nv.wire.keys import generate_keys

    generate_keys(folder)
    if as_json:
        print_json({"keys": str(folder)})
    else:
        stdout.print(
            f"Keys are in {folder}. Copy the folder to each machine, and pass --keys to each command."
        )
