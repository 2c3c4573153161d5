"""`adaptive-nv resume`."""

from adaptive_nv.cli.daemons import Endpoint, Keys, Store, client_for, show
from adaptive_nv.cli.options import AsJson


def resume(store: Store = None, daemon: Endpoint = None, keys: Keys = None, as_json: AsJson = False) -> None:
    """Let a paused daemon measure again."""
    show(client_for(store, daemon, keys).resume(), as_json)
