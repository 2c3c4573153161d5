"""`adaptive-nv pause`."""

from adaptive_nv.cli.daemons import Endpoint, Keys, Store, client_for, show
from adaptive_nv.cli.options import AsJson


def pause(store: Store = None, daemon: Endpoint = None, keys: Keys = None, as_json: AsJson = False) -> None:
    """Pause a daemon; returns once the rig is idle."""
    show(client_for(store, daemon, keys).pause(), as_json)
