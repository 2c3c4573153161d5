"""What the model does not know, in the form that the controller takes: errors of the fringe's phase."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from adaptive_nv.models.base import EnvInput, Floats, Model
from adaptive_nv.training.backbone import Backbone
from adaptive_nv.training.coverage import Coverage, bumps, unit_square
from adaptive_nv.training.rows import Domain, Points, Rows
from adaptive_nv.training.solver import Fit

_MODES, _FREQUENCIES, _PHASES = 24, 13, 6
# The posterior omits the corrections that were too small to prove. scripts/measure_graybox.py checks this.
_INFLATION = 1.4
_UNSEEN_ERROR = 0.03  # of the fringe, where no row is near


class ErrorGrid:
    """An even grid over τ and f, fine enough for the beats between lines. Errors are (grid points, modes)."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.domain = backbone, backbone.layout.domain
        beat_mhz = np.ptp(backbone["line_mhz"][backbone.lines]) + np.abs(backbone["split_mhz"]).sum()
        self.shape = (int(np.clip(6 * beat_mhz * np.ptp(self.domain.tau_us), 64, 1024)), _FREQUENCIES)
        axes = map(np.linspace, *zip(self.domain.tau_us, self.domain.frequency_mhz, strict=True), self.shape)
        tau_us, frequency_mhz = (axis.ravel() for axis in np.meshgrid(*axes, indexing="ij"))
        self.points = Points(tau_us, 0 * tau_us, frequency_mhz, np.zeros((len(tau_us), len(self.domain.env))))
        self._turns = [
            self.points._replace(phi_rad=0 * tau_us + 2 * np.pi * k / _PHASES) for k in range(_PHASES)
        ]
        slopes = np.array([-backbone.wave(at).imag for at in self._turns])
        self.amplitude = np.sqrt(2 * np.mean(slopes**2, axis=0)) + 1e-9
        self._projection = slopes * (2 / _PHASES) / self.amplitude

    def of_parameters(self, fit: Fit, rows: Rows) -> Floats:
        free, scale = fit.free, np.sqrt(fit.variance[fit.free])
        precision, axes = np.linalg.eigh(fit.information(rows) * np.outer(scale, scale))
        root = scale[:, None] * axes / np.sqrt(1 + np.maximum(precision, 0))
        return _INFLATION * self._on_slope([self.backbone.jacobian(at, free)[0] for at in self._turns]) @ root

    def of_misfit(self, error_z: float, coverage: Coverage) -> Floats:
        """Smooth errors of unknown shape: `error_z` everywhere, and more where no row is near."""
        unseen = _UNSEEN_ERROR * self.amplitude * np.exp(-coverage.rows_near(np, self.points) / 2)
        tau, frequency = unit_square(np, self.domain, self.points)
        shapes = (bumps(np, tau, 6)[:, :, None] * bumps(np, frequency, 6)[:, None, :]).reshape(len(tau), -1)
        return shapes * (np.hypot(error_z, unseen) / np.linalg.norm(shapes, axis=1))[:, None]

    def of_model(self, model: Model) -> Floats:
        return model.error_modes(self.points.tau_us * 1e-6, self.points.frequency_mhz * 1e6)

    def compressed(self, errors: Sequence[Floats]) -> NDArray[np.float16]:
        """The leading modes, scaled up so that every point keeps its whole variance."""
        every = np.hstack(errors)
        # Modes are ranked where there is a fringe to measure with.
        weighted = every * self.amplitude[:, None]
        modes = every @ np.linalg.eigh(weighted.T @ weighted)[1][:, ::-1][:, :_MODES]
        modes *= (np.linalg.norm(every, axis=1) / (np.linalg.norm(modes, axis=1) + 1e-30))[:, None]
        return modes.reshape(*self.shape, -1).astype(np.float16)

    def env_inputs(self, modes: NDArray[np.float16]) -> dict[str, EnvInput]:
        """How far each χ moves the apparent frequency, and at least the model's own error."""
        slope_per_hz = 2e-6 * np.pi * (self.points.tau_us + self.backbone["delay_us"]) * self.amplitude
        floor = (modes.astype(float) ** 2).sum(axis=-1).ravel()
        inputs = {}
        for index, (name, (low, high)) in enumerate(self.domain.env.items()):
            ends = [self._phase_shift(index, end) ** 2 for end in (-1.0, 1.0)]
            # The worst frequency, with each τ weighted by what it says about f.
            variance, information = (
                x.reshape(self.shape) for x in (np.maximum(*ends) + floor, slope_per_hz**2)
            )
            sensitivity_hz2 = (variance * information).sum(axis=0) / (information**2).sum(axis=0)
            inputs[name] = EnvInput(float(low), float(high), float(np.sqrt(sensitivity_hz2.max())))
        return inputs

    def _phase_shift(self, index: int, value: float) -> Floats:
        env = self.points.env + value * np.eye(len(self.domain.env))[index]
        changes = [
            self.backbone.predict(at._replace(env=env)) - self.backbone.predict(at) for at in self._turns
        ]
        return self._on_slope([change[:, None] for change in changes])[:, 0]

    def _on_slope(self, changes: Sequence[Floats]) -> Floats:
        """The part of a change of ⟨Z⟩, given at each φ, that looks like a change of phase."""
        return np.einsum("kp,kpm->pm", self._projection, np.array(changes))


def trained_ranges(domain: Domain) -> tuple[tuple[float, float], tuple[float, float]]:
    """The domain's τ in s and f in Hz."""
    (tau_low, tau_high), (f_low, f_high) = domain.tau_us, domain.frequency_mhz
    return (float(tau_low * 1e-6), float(tau_high * 1e-6)), (float(f_low * 1e6), float(f_high * 1e6))
