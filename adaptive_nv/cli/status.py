"""`adaptive-nv status`."""

from adaptive_nv.cli.daemons import Endpoint, Keys, Store, client_for, show
from adaptive_nv.cli.options import AsJson


def status(store: Store = None, daemon: Endpoint = None, keys: Keys = None, as_json: AsJson = False) -> None:
    """Show a running daemon's estimate and state."""
    show(client_for(store, daemon, keys).status(), as_json)
