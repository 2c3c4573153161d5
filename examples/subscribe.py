"""Follow a running daemon from another program: `python examples/subscribe.py run.db`."""

import sys

from adaptive_nv import Client

PRINT_EVERY_S = 0.5

printed_s = -PRINT_EVERY_S
# The stream ends with the run. However slowly it is read, the daemon never waits.
for estimate in Client(sys.argv[1]).estimates():
    # Only a locked estimate is to be trusted, so only that may steer a coil or a scan.
    if estimate.status == "locked" and estimate.time_s - printed_s >= PRINT_EVERY_S:
        printed_s = estimate.time_s
        print(f"{estimate.frequency_hz:.0f} +/- {estimate.std_hz:.0f} Hz at {printed_s:.1f} s", flush=True)
