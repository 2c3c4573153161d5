"""That the benchmark measures what it says. How fast anything is, is no matter for a test."""

import json

import pytest

from adaptive_nv.sim.presets import REFERENCE_RIG
from adaptive_nv.sim.rig import SimulatedRig
from adaptive_nv.studies.peers import NumpyGrid, OptBayes
from tests.support.daemons import cli

SMALL = ("bench", "--steps", 100, "--runs", 1)


def test_json_holds_every_figure():
    done = cli(*SMALL, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    ours, grid = result["loops"][:2]
    assert (ours["loop"], grid["loop"]) == ("adaptive-nv", "numpy grid")
    for times_s in (ours["update_s"], ours["choice_s"], ours["step_s"], result["round_trip_s"]):
        assert 0 < times_s["median"] <= times_s["p99"] <= times_s["max"]
    assert grid["times_ours"]["median"] == grid["step_s"]["median"] / ours["step_s"]["median"]
    assert [budget["budget_s"] for budget in result["budgets"]] == [100e-6, ours["choice_s"]["p99"] / 2]
    assert 0 < result["daemon"]["duty_cycle"] <= 1
    assert result["daemon"]["batch_s"] == pytest.approx(2e-3, rel=0.5)
    assert result["wide_range"]["locked_step_100mhz_s"] > 0


def test_the_table_names_every_figure():
    table = cli(*SMALL).stdout
    for part in (
        "p99",
        "whole step",
        "round trip",
        "Faster than numpy grid",
        "Budget",
        "Duty cycle",
        "memory",
    ):
        assert part in table


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("peer", [NumpyGrid, OptBayes])
def test_a_peer_really_finds_the_frequency(peer):
    if peer is OptBayes:
        pytest.importorskip("optbayesexpt")
    rig = SimulatedRig("ideal", 6.1e6, seed=2)
    loop = peer(5.4e-6, REFERENCE_RIG, (0, 10e6), 2000, 2)
    for _ in range(150):
        loop.tell(*rig.measure(loop.ask())[:2])
    mean_hz, std_hz = loop.estimate
    assert std_hz < 8e3 and abs(mean_hz - 6.1e6) < 4 * std_hz
