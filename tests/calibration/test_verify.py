from dataclasses import replace

import pytest

from adaptive_nv.calibration.verify import verify_timing
from adaptive_nv.models.lines import Lines
from adaptive_nv.sim.presets import PRESETS
from adaptive_nv.sim.rig import SimulatedRig
from adaptive_nv.wire.link import RigLink
from tests.support.rigs import served

FITTED = Lines(t2_star_s=5.4e-6, tau_range_s=(20e-9, 8e-6))


async def verified(rig):
    with served(rig) as endpoint:
        async with RigLink(endpoint) as link:
            return await verify_timing(link, FITTED, (0, 5e6))


async def test_the_delay_and_a_reversed_phi_are_found():
    preset = PRESETS["ideal"]._replace(spin=replace(PRESETS["ideal"].spin, delay_s=60e-9, phi_sign=-1))
    model = await verified(SimulatedRig(preset, 2.2e6, seed=0, tunable=True))
    assert (model.verified, model.phi_sign) == (True, -1)
    assert model.delay_s == pytest.approx(60e-9, abs=10e-9)


async def test_a_rig_that_cannot_detune_leaves_the_model_unverified():
    assert await verified(SimulatedRig(field_hz=2.2e6)) is FITTED
