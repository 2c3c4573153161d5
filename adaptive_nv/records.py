"""The small immutable values that every layer speaks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from adaptive_nv.errors import InputError

GYROMAGNETIC_HZ_PER_T = 28.025e9
BRIGHTEST = 20
"""A count this many times the calibrated one is no count of this sensor."""

Env = Mapping[str, float]
"""Readings of the environment (the paper's χ), named without a table's `env_` prefix."""


class Setting(NamedTuple):
    """One batch of identical Ramsey shots. `detuning_hz` lowers the drive: the spin sees f plus that."""

    tau_s: float
    phi_rad: float
    repetitions: int
    detuning_hz: float = 0.0


class Counts(NamedTuple):
    """What a rig really played and counted. `time_s` is the batch's end on the rig's clock."""

    setting: Setting
    photons: int
    reference_photons: int | None = None
    time_s: float | None = None
    env: Env | None = None
    pulse_s: float | None = None
    """The pulse of a Rabi sequence."""


class Status(StrEnum):
    """Whether an estimate can be trusted. Only `LOCKED` can."""

    LOCKED = "locked"
    AMBIGUOUS = "ambiguous"
    MISFIT = "misfit"


class Estimate(NamedTuple):
    """The frequency of the highest peak. `std_hz` and the 95% `interval_hz` include `systematic_hz`."""

    frequency_hz: float
    std_hz: float
    interval_hz: tuple[float, float]
    systematic_hz: float
    status: Status
    reason: str


@dataclass(frozen=True, slots=True)
class RigInfo:
    """What a rig can play, and the mean photons a shot from its bright (π0) and dark (π1) states."""

    pi0: float
    pi1: float
    overhead_s: float
    tau_min_s: float
    tau_max_s: float
    tau_step_s: float
    pi_ref: float | None = None
    dead_time_s: float = 0.0
    max_repetitions: int | None = None
    detuning_range_hz: tuple[float, float] | None = None
    drive_hz: float | None = None
    transition: int | None = None

    def __post_init__(self) -> None:
        for name in ("pi0", "pi1", "overhead_s", "tau_min_s", "tau_max_s", "tau_step_s", "dead_time_s"):
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise InputError(f"the rig's {name} must be finite and not negative, but is {value}")
        for name in ("pi_ref", "max_repetitions", "drive_hz"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"the rig's {name} must be finite and positive, but is {value}")
        if self.pi0 == self.pi1:
            raise InputError(f"pi0 equals pi1 ({self.pi0}): the counts would say nothing about the spin")
        if self.tau_max_s < self.tau_min_s or self.tau_max_s == 0:
            raise InputError(f"the rig's tau_max_s ({self.tau_max_s}) must be above its tau_min_s")
        if self.transition not in (None, 1, -1):
            raise InputError(f"the rig's transition must be +1 or -1, but is {self.transition}")
        if self.detuning_range_hz is not None:
            low_hz, high_hz = self.detuning_range_hz
            if not -math.inf < low_hz <= high_hz < math.inf:
                raise InputError(f"the rig's detuning_range_hz must be (low, high), not {low_hz, high_hz}")
            object.__setattr__(self, "detuning_range_hz", (low_hz, high_hz))

    def duration_s(self, setting: Setting) -> float:
        """The sensing time that one batch takes."""
        return setting.repetitions * (setting.tau_s + self.overhead_s) + self.dead_time_s
