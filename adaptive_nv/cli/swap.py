"""`adaptive-nv swap`."""

from pathlib import Path
from typing import Annotated

import typer

from adaptive_nv.cli.daemons import Endpoint, Keys, Store, client_for, show
from adaptive_nv.cli.options import AsJson


def swap(
    model: Annotated[Path, typer.Option(help="The new model file.")],
    store: Store = None,
    daemon: Endpoint = None,
    keys: Keys = None,
    as_json: AsJson = False,
) -> None:
    """Give a running daemon a new model, without stopping it."""
    show(client_for(store, daemon, keys).swap(model), as_json)
