"""How near the controller's choice comes to the most informative setting that brute force finds.

python -m scripts.search_quality [--posteriors 20]
"""

import argparse

import numpy as np

from adaptive_nv.cli.output import progress
from tests.support.information import flat, narrow, share_of_best, two_peaked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--posteriors", type=int, default=20)
    posteriors = parser.parse_args().posteriors
    for shape, count in ((flat, 1), (two_peaked, posteriors), (narrow, posteriors)):
        shares = []
        with progress(shape.__name__) as advance:
            for seed in range(count):
                shares.append(share_of_best(shape(seed)))
                advance(seed + 1, count)
        print(f"{shape.__name__}: median {np.median(shares):.1%}, worst {min(shares):.1%} of {count}")


if __name__ == "__main__":
    main()
