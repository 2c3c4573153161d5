import json
import subprocess
import sys

import pytest

from tests.support.rigs import EXAMPLES, example_rig


@pytest.mark.parametrize("name", ["plain_rig.py", "function_rig.py"])
def test_the_daemon_finds_the_frequency_of_the_rig_in_the_manual(name, tmp_path):
    manual = (EXAMPLES.parent / "docs" / "own-rig.md").read_text(encoding="utf-8")
    assert (EXAMPLES / name).read_text(encoding="utf-8") in manual
    with example_rig(name) as endpoint:
        command = [
            sys.executable,
            "-m",
            "adaptive_nv",
            "run",
            "--rig",
            endpoint,
            "--store",
            tmp_path / "run.db",
        ]
        command += [
            "--model",
            "whitebox",
            "--t2-star",
            "5.4us",
            "--f-min",
            "0",
            "--f-max",
            "5MHz",
            "--sensing-time",
            "5s",
            "--json",
        ]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(output.splitlines()[-1])["frequency_hz"] == pytest.approx(1.5e6, abs=50e3)
