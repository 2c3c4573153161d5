"""That the benchmark measures what it says. How fast anything is, is no matter for a test."""

import json

import pytest

from adaptive_nv.cli.bench import show
from adaptive_nv.models.file import DEMO_MODEL, load_model
from adaptive_nv.sim.presets import REFERENCE_RIG
from adaptive_nv.sim.rig import SimulatedRig
from adaptive_nv.studies.latency import within_budget
from adaptive_nv.studies.peers import NumpyGrid, OptBayes
from tests.support.daemons import cli


@pytest.fixture(scope="module")
def result():
    done = cli("bench", "--steps", 100, "--runs", 1, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_json_holds_every_figure(result):
    ours, grid = result["loops"][:2]
    assert (ours["loop"], grid["loop"]) == ("adaptive-nv", "numpy grid")
    for times_s in (ours["update_s"], ours["choice_s"], ours["step_s"], result["round_trip_s"]):
        assert 0 < times_s["median"] <= times_s["p99"] <= times_s["max"]
    assert grid["times_ours"]["median"] == grid["step_s"]["median"] / ours["step_s"]["median"]
    assert [budget["budget_s"] for budget in result["budgets"]] == [100e-6, ours["choice_s"]["p99"] / 2]
    free = result["daemon"][0]
    assert [run["budget_s"] for run in result["daemon"]] == [None, 100e-6, free["choice_s"]["p99"] / 2]
    assert 0 < free["duty_cycle"] <= 1
    assert free["batch_s"] == pytest.approx(2e-3, rel=0.5)
    wide = result["wide_range"]
    assert wide["ratio"] == wide["locked_step_100mhz_s"] / wide["locked_step_10mhz_s"]


def test_the_table_names_every_figure(result, capsys):
    show(result)
    table = capsys.readouterr().out
    for part in ("p99", "whole step", "round trip", "numpy grid", "in the daemon", "Duty cycle", "100 MHz"):
        assert part in table


def test_a_budget_that_cannot_be_kept_is_missed_every_time():
    figures = within_budget(load_model(DEMO_MODEL), 1e-9, steps=20, runs=1)
    assert figures["missed"] == 1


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
