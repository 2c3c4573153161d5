"""Mutual information by brute force, in float64, and posteriors of three shapes to try it on."""

import numpy as np
from scipy.special import entr
from scipy.stats import poisson

from adaptive_nv import Setting
from tests.support.loops import MODEL, controller_for, ideal_rig, sense


def flat(seed):
    return controller_for(ideal_rig(0.0), seed=seed)


def two_peaked(seed):
    """Delays that are all multiples of 1 / gap cannot tell two frequencies that gap apart."""
    rng = np.random.default_rng(seed)
    unit_s = rng.integers(140, 180) * 1e-9
    rig = ideal_rig(rng.uniform(0.5e6, 2.5e6), seed)
    controller = controller_for(rig, seed=seed, drift_hz_per_sqrt_s=0)
    for _ in range(400):
        counts = rig.measure(Setting(rng.integers(1, 20) * unit_s, rng.uniform(0, 2 * np.pi), 300))
        controller.tell(counts.setting, counts.photons)
    return controller


def narrow(seed):
    rig = ideal_rig(np.random.default_rng(seed).uniform(1e6, 9e6), seed)
    controller = controller_for(rig, seed=seed)
    sense(controller, rig, 2.0)
    return controller


def information_per_s(rig, frequency_hz, weight, tau_s, phi_rad, shots):
    """Between the count and the frequency, at one τ and each φ."""
    z = MODEL.expectation(tau_s, np.atleast_1d(phi_rad)[:, None], frequency_hz)
    mean = shots * (rig.pi0 + rig.pi1 + (rig.pi0 - rig.pi1) * z) / 2
    counts = np.arange(poisson.ppf(1e-9, mean.min()), poisson.isf(1e-9, mean.max()) + 1)
    likelihood = poisson.pmf(counts[:, None, None], mean)
    nats = entr(likelihood @ weight).sum(axis=0) - entr(likelihood).sum(axis=0) @ weight
    return nats / rig.duration_s(Setting(tau_s, 0.0, shots))


def share_of_best(controller, delays=400, asks=21):
    """The information per second of the controller's median choice, over the best on a grid of τ and φ.

    The grid has batches of 10 shots, which lose nothing to saturation. The median passes over the checks
    that a locked controller mixes in.
    """
    frequency_hz, density = controller.posterior(2048 if controller.estimate.status != "locked" else 128)
    kept = density > 1e-5 * density.max()
    rig, posterior = controller.rig, (frequency_hz[kept], density[kept] / density[kept].sum())
    chosen = []
    for _ in range(asks):
        chosen.append(information_per_s(rig, *posterior, *controller.ask()[:3])[0])
        controller.cancel_pending()
    phi_rad = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    tau_s = np.geomspace(rig.tau_min_s, rig.tau_max_s, delays)
    best = max(information_per_s(rig, *posterior, tau, phi_rad, 10).max() for tau in tau_s)
    return np.median(chosen) / best
