import json
import subprocess
import sys

import msgpack
import pytest
import zmq

from adaptive_nv.hw.function import FunctionRig
from adaptive_nv.sim.presets import REFERENCE_RIG
from adaptive_nv.wire.sockets import connected
from tests.support.rigs import EXAMPLES, example_rig, served

RUN = "run --model whitebox --t2-star 5.4us --f-min 0 --f-max 5MHz --sensing-time 5s --store run.db --json"


@pytest.mark.parametrize("name", ["plain_rig.py", "function_rig.py"])
def test_the_daemon_finds_the_frequency_of_the_rig_in_the_manual(name, tmp_path):
    manual = (EXAMPLES.parent / "docs" / "own-rig.md").read_text(encoding="utf-8")
    assert (EXAMPLES / name).read_text(encoding="utf-8") in manual
    with example_rig(name) as endpoint:
        command = [sys.executable, "-m", "adaptive_nv", *RUN.split(), "--rig", endpoint]
        output = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(output.splitlines()[-1])["frequency_hz"] == pytest.approx(1.5e6, abs=50e3)


def test_the_plain_rig_outlives_a_bad_message():
    with example_rig("plain_rig.py") as endpoint, connected(zmq.REQ, endpoint) as socket:
        socket.rcvtimeo = 60_000
        for payload, kind in (
            (b"\xc1", "error"),
            (msgpack.packb({"type": "measure", "id": 8}), "error"),
            (msgpack.packb({"type": "hello", "protocol": 1}), "info"),
        ):
            socket.send(payload)
            assert msgpack.unpackb(socket.recv())["type"] == kind


def test_the_loop_tests_reach_the_rig_that_is_named_and_find_its_faults():
    with served(FunctionRig(lambda setting: setting.repetitions // 40, REFERENCE_RIG)) as endpoint:
        command = [sys.executable, "-m", "pytest", "tests/hil", f"--rig={endpoint}", "-pno:cacheprovider"]
        done = subprocess.run(command, cwd=EXAMPLES.parent, stdout=subprocess.PIPE)
    assert b"2 failed, 3 passed, 2 skipped" in done.stdout
    assert b"no Ramsey fringe" in done.stdout and b"scaled, stale or unsteady" in done.stdout
