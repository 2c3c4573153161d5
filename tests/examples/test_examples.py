import subprocess
import sys
from pathlib import Path

import pytest

from adaptive_nv.sim.rig import SimulatedRig
from tests.support.daemons import config_for, running
from tests.support.rigs import served

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_ask_tell_finds_its_spin():
    words = subprocess.check_output([sys.executable, EXAMPLES / "ask_tell.py"], text=True).split()
    assert words[-1] == "locked"
    assert float(words[0]) == pytest.approx(3.7e6, abs=4 * float(words[2]))
    assert float(words[2]) < 10e3


def test_subscribe_prints_estimates_and_ends_with_the_run(tmp_path):
    store = tmp_path / "run.db"
    with (
        served(SimulatedRig("ideal", 2.2e6, seed=1, real_time=True)) as endpoint,
        running(config_for(store, endpoint)) as client,
        subprocess.Popen(
            [sys.executable, EXAMPLES / "subscribe.py", store], stdout=subprocess.PIPE
        ) as script,
    ):
        words = script.stdout.readline().split()
        client.stop()
        assert script.wait() == 0
    assert float(words[0]) == pytest.approx(2.2e6, abs=5 * float(words[2]))
