"""`adaptive-nv stop`."""

from adaptive_nv.cli.daemons import Endpoint, Keys, Store, client_for, show
from adaptive_nv.cli.options import AsJson


def stop(store: Store = None, daemon: Endpoint = None, keys: Keys = None, as_json: AsJson = False) -> None:
    """End a daemon's run; returns once its store is closed."""
    show(client_for(store, daemon, keys).stop(), as_json)
