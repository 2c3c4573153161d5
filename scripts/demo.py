"""Run `adaptive-nv demo` from a fresh checkout; the arguments are passed on."""

import sys

from environment import hand_over, prepare

if __name__ == "__main__":
    hand_over(prepare("demo"), "adaptive_nv", ["demo", *sys.argv[1:]])
