"""A trained model, with the evidence for how good it is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from adaptive_nv.models.base import Floats
from adaptive_nv.models.graybox import Graybox
from adaptive_nv.tables.counts import CountTable
from adaptive_nv.training.rows import Mask, Rows
from adaptive_nv.training.solver import Fit


class BadSweep(NamedTuple):
    sweep: int | str
    rows: int
    reason: str


@dataclass(frozen=True)
class Training:
    model: Graybox
    table: CountTable
    rows: Rows
    """Every row of the table, in its order."""
    fit: Fit
    faults: dict[int, str]
    """Why each of the rows' sweeps that was set aside is bad."""
    held_out_rms: dict[str, float]
    """Each model's RMS residual of ⟨Z⟩ at frequencies that it was not fitted to, and the shot noise's."""
    keras_difference: float

    @cached_property
    def is_sound(self) -> Mask:
        return ~np.isin(self.rows.sweep, list(self.faults))

    @cached_property
    def steadied(self) -> Rows:
        """The sound rows, with each sweep's drift taken out."""
        return self.fit.steadied(self.rows[self.is_sound])

    @cached_property
    def predicted(self) -> Floats:
        """The exported model's ⟨Z⟩ for those."""
        table = self.table[self.is_sound]
        return self.model.expectation(
            table.tau_s, table.phi_rad, self.steadied.frequency_mhz * 1e6, table.env
        )

    @cached_property
    def bad_sweeps(self) -> list[BadSweep]:
        labels = {sweep: self.table.sweep[self.rows.sweep == sweep].tolist() for sweep in self.faults}
        return [BadSweep(labels[sweep][0], len(labels[sweep]), why) for sweep, why in self.faults.items()]

    @property
    def lines(self) -> list[tuple[float, float]]:
        """Each line's distance from f in Hz, and its share. One of negative weight is no real line."""
        physics = self.fit.backbone.physics
        offsets_hz, weights = (physics[name][physics["weight"] > 0] for name in ("line_mhz", "weight"))
        return sorted(zip((offsets_hz * 1e6).tolist(), (weights / weights.sum()).tolist(), strict=True))

    def summary(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        model, backbone = self.model, self.fit.backbone
        return {
            "rows": len(self.rows),
            "frequency_range_hz": model.frequency_range_hz,
            "tau_range_s": model.tau_range_s,
            "env": {name: env[:2] for name, env in model.env_inputs.items()},
            "delay_s": backbone["delay_us"].item() * 1e-6,
            "phi_sign": backbone.sign,
            "t2_star_s": float(np.exp(backbone["log_decay_us"].item())) * 1e-6,
            "lines_hz": [offset_hz for offset_hz, _ in self.lines],
            "line_weights": [weight for _, weight in self.lines],
            "splittings_hz": [abs(split) * 1e6 for split in backbone["split_mhz"].tolist() if split],
            "noise_z": model.noise_z,
            "offset_std_hz": model.offset_std_hz,
            "held_out_rms": self.held_out_rms,
            "bad_sweeps": [bad._asdict() for bad in self.bad_sweeps],
            "keras_difference": self.keras_difference,
        }
