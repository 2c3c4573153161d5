"""One function as a rig: `python function_rig.py [ENDPOINT]`."""

import sys

import numpy as np

from adaptive_nv import RigInfo, Setting
from adaptive_nv.hw.function import serve_function


def play(setting: Setting) -> int:
    """The photons of all the shots together. Here, those of a perfect spin 1.5 MHz above the drive."""
    tau_s, phi_rad, repetitions, _ = setting
    z = -np.exp(-((tau_s / 5.4e-6) ** 2)) * np.cos(2 * np.pi * 1.5e6 * tau_s + phi_rad)
    return np.random.poisson(repetitions * (0.025 + 0.005 * z))


def microwaves_off() -> None:
    """Called on exit, after an error, and when the controller falls silent."""


rig = RigInfo(pi0=0.03, pi1=0.02, overhead_s=3e-6, tau_min_s=20e-9, tau_max_s=8e-6, tau_step_s=1e-9)
serve_function(play, rig, *sys.argv[1:2], idle=microwaves_off)
