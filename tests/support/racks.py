"""The example configs, copied and edited, on their emulators."""

import pytest

from adaptive_nv.hw.config import EXAMPLES, load_config
from adaptive_nv.sim.emulators.bench import emulated_bench

HDAWG, TAGGER, SR400 = "hdawg-cnt", "streamer-tagger", "streamer-sr400"
each_rack = pytest.mark.parametrize("rack", [HDAWG, TAGGER, SR400])
each_pulser = pytest.mark.parametrize("rack", [HDAWG, TAGGER])

# The emulated truth, for tests that are not about calibrating.
TUNED = {"drive_hz": 1.4737e9, "pi_half_s": 31e-9}


def write_config(folder, rack, *edits, extra=""):
    """Each edit is (old text, new text); `extra` is appended."""
    text = (EXAMPLES / f"{rack}.toml").read_text(encoding="utf-8")
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    path = folder / f"{rack}.toml"
    path.write_text(text + extra, encoding="utf-8")
    return path


def bench(folder, rack, *edits, extra="", shift_hz=0.0):
    return emulated_bench(load_config(write_config(folder, rack, *edits, extra=extra)), shift_hz, seed=1)


def per_shot(counts):
    return counts.photons / counts.setting.repetitions
