"""The pulse sequences, as shots that a pulser can really play within the duty cycle."""

from adaptive_nv.hw.config import MAX_PULSE_S, Rack
from adaptive_nv.hw.rig import RigError
from adaptive_nv.hw.roles import Pulser, Shot
from adaptive_nv.units import format_quantity

CALIBRATION_SEQUENCES = ("bright", "dark", "rabi", "odmr")


class Sequences:
    def __init__(self, config: Rack, pulser: Pulser) -> None:
        self._config, self._pulser = config, pulser
        steps = int(config.sequence.tau_max_s / pulser.tau_step_s + 1e-6)
        self.tau_max_s = pulser.fit(Shot(0.0, gap_s=steps * pulser.tau_step_s)).gap_s

    def ramsey(self, pi_half_s: float, tau_s: float, phi_rad: float) -> Shot:
        gap_s = min(max(tau_s, self._pulser.tau_min_s), self.tau_max_s)
        # The spin gains 2πfτ on the drive, so θ = 2πfτ + φ needs the second pulse to lag by φ.
        return self._fit(Shot(0.0, pi_half_s, gap_s, pi_half_s, -phi_rad))

    def single(self, pulse_s: float) -> Shot:
        """One pulse: none for `bright`, π for `dark` and `odmr`, any for `rabi`."""
        if not 0 <= pulse_s <= MAX_PULSE_S * (1 + 1e-9):
            longest, asked = format_quantity(MAX_PULSE_S, "s"), format_quantity(pulse_s, "s")
            raise RigError(f"a pulse may last from 0 to {longest}, not {asked}")
        return self._fit(Shot(0.0, pulse_s))

    def _fit(self, shot: Shot) -> Shot:
        """A longer wait keeps the duty cycle. It leaves τ out, so the overhead is the same at any τ."""
        sequence, shot = self._config.sequence, self._pulser.fit(shot)
        on_s = shot.first_s + shot.second_s
        rest_s = on_s / self._config.limits.max_duty_cycle - on_s - sequence.laser_s
        return self._pulser.fit(shot._replace(relax_s=max(sequence.relax_s, rest_s)))
