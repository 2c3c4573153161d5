"""The small network that learns what the backbone leaves, and the graybox that the two make together."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from keras import ops

from adaptive_nv.models.base import Floats
from adaptive_nv.training.backbone import Backbone
from adaptive_nv.training.coverage import Coverage, unit_square
from adaptive_nv.training.descent import dense_stack, descend
from adaptive_nv.training.physics import Phasor, turn
from adaptive_nv.training.rows import Points, Rows

_WIDTHS, _BATCH, _RATE, _PATIENCE = (48, 48), 256, 6e-3, 8
_ENOUGH_ROWS = 15.0
_PROOF = 3.0  # standard errors by which the network must help on held-out frequencies


@dataclass(frozen=True)
class Network:
    """Its five outputs add to the level, scale the fringe, and add to the fringe."""

    layers: Any
    coverage: Coverage
    scale: float

    def correct(self, level: Any, fringe: Phasor, points: Points) -> tuple[Any, Phasor]:
        out = self.layers(_inputs(ops, self.coverage, points)) * self._gate(ops, points)[:, None]
        return level + out[:, 0], fringe * Phasor(1 + out[:, 1], out[:, 2]) + Phasor(out[:, 3], out[:, 4])

    def contribution(self, backbone: Backbone, points: Points) -> Floats:
        """What the network adds to ⟨Z⟩."""
        outputs = np.asarray(self.layers(_inputs(np, self.coverage, points)))
        return (outputs * self.leverage(backbone, points)).sum(axis=1)

    def leverage(self, backbone: Backbone, points: Points) -> Floats:
        """⟨Z⟩'s derivative by each output."""
        carrier, wave = backbone.carrier(points), backbone.wave(points)
        columns = [np.ones(len(wave)), wave.real, -wave.imag, carrier.re, -carrier.im]
        return np.column_stack(columns) * self._gate(np, points)[:, None]

    def _gate(self, xp: Any, points: Points) -> Any:
        return (1 - xp.exp(self.coverage.rows_near(xp, points) * (-1 / _ENOUGH_ROWS))) * self.scale


def _inputs(xp: Any, coverage: Coverage, points: Points) -> Any:
    columns = [xp.cos(points.phi_rad), xp.sin(points.phi_rad)]
    for unit in unit_square(xp, coverage.domain, points):
        # Waves let so small a network draw a narrow feature within a few hundred steps.
        waves = [wave(unit * (math.pi * order)) for order in (2, 4, 8) for wave in (xp.cos, xp.sin)]
        columns += [unit * 4 - 2, *waves]
    return xp.stack(columns + [points.env[:, index] for index in range(len(coverage.domain.env))], axis=1)


def fit_network(
    backbone: Backbone, rows: Rows, held: Rows, steps: int, progress: Callable[[float], None]
) -> Network:
    """Learn the backbone's residuals, and keep only as much as the `held` rows confirm."""
    coverage = Coverage.of(backbone.layout.domain, rows.points)
    inputs, left = _inputs(np, coverage, rows.points), rows.z - backbone.predict(rows.points)
    layers = dense_stack(inputs.shape[1], _WIDTHS, 5)
    layers.layers[-1].kernel.assign(0 * layers.layers[-1].kernel)
    network = Network(layers, coverage, float(np.std(left)))
    std = np.sqrt(rows.shot_variance + np.var(left)) / math.sqrt(2)
    columns = [inputs, network.leverage(backbone, rows.points) / std[:, None], left / std]

    def loss(inputs: Any, leverage: Any, target: Any) -> Any:
        error = ops.sum(layers(inputs) * leverage, axis=1) - target
        return ops.mean(ops.log1p(error * error / 16))

    watched = rows.held_out()
    best = (math.inf, 0, layers.get_weights())
    descent = descend(layers, loss, [column[~watched] for column in columns], steps, _BATCH, _RATE)
    for round_, done in enumerate(descent):
        if (score := float(loss(*(column[watched].astype(np.float32) for column in columns)))) < best[0]:
            best = (score, round_, layers.get_weights())
        if round_ - best[1] > _PATIENCE:
            break
        progress(done / steps)
    layers.set_weights(best[2])
    return replace(network, scale=network.scale * _confirmed_share(network, backbone, held))


def _confirmed_share(network: Network, backbone: Backbone, held: Rows) -> float:
    """The least-squares multiple of the network's output, shrunk by its error among frequencies."""
    added, left = network.contribution(backbone, held.points), held.z - backbone.predict(held.points)
    frequency = np.unique(held.frequency_mhz, return_inverse=True)[1]
    agreement = np.bincount(frequency, added * left)
    if agreement.sum() <= 0:
        return 0.0
    share = agreement.sum() / (added @ added)
    scatter = np.linalg.norm(agreement - share * np.bincount(frequency, added**2))
    return float(min(share, 1.2) * max(1 - (_PROOF * scatter / agreement.sum()) ** 2, 0.0))


def graybox_coefficients(backbone: Backbone, network: Network, points: Points) -> tuple[Any, Any, Any]:
    """c, a and b as tensors. Their θ always turns as +φ, so a reversed φ becomes part of a and b."""
    level, fringe = network.correct(*backbone.level_and_fringe(ops, points), points)
    fringe = fringe * turn(ops, points.phi_rad * (backbone.sign - 1.0))
    return level, fringe.re, -fringe.im
