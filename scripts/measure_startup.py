"""The time from launching `adaptive-nv run` to its first setting at the rig, and the daemon's memory."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import zmq

from adaptive_nv.models.file import DEMO_MODEL
from adaptive_nv.sim.rig import SimulatedRig
from adaptive_nv.wire.messages import Counted, Measure, decode_request, encode
from adaptive_nv.wire.sockets import ANY_LOOPBACK_PORT, address, bound


def launch(store: Path, options: list[str], batches: int) -> dict[str, float]:
    rig, first, memory = SimulatedRig("typical", 3.3e6, seed=0), None, 0
    with bound(zmq.REP, ANY_LOOPBACK_PORT) as socket:
        command = [
            sys.executable,
            "-m",
            "adaptive_nv",
            "run",
            "--rig",
            address(socket),
            "--store",
            str(store),
        ]
        started_s = time.perf_counter()
        with subprocess.Popen([*command, "--log-level", "error", *options]) as child:
            daemon, played = psutil.Process(child.pid), 0
            while played < batches and child.poll() is None:
                if played % 100 == 0:
                    memory = max(memory, daemon.memory_info().rss)
                if not socket.poll(20):
                    continue
                if isinstance(request := decode_request(socket.recv()), Measure):
                    first = first or (time.perf_counter() - started_s, sum(daemon.cpu_times()[:2]))
                    socket.send(encode(Counted(request.id, rig.measure(request.setting))))
                    played += 1
                else:
                    socket.send(encode(rig.info))
            child.kill()
    if first is None:
        raise SystemExit("the daemon would not start")
    return {
        "first_setting_s": round(first[0], 2),
        "cpu_s": round(first[1], 2),
        "memory_mb": round(memory / 1e6),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=5000)
    batches = parser.parse_args().batches
    graybox = ["--model", str(DEMO_MODEL), "--f-min", "0", "--f-max", "10MHz"]
    wide = ["--model", "whitebox", "--t2-star", "5.4us", "--f-min", "0", "--f-max", "100MHz"]
    with tempfile.TemporaryDirectory() as folder:
        for case, store, options in [
            ("first start, which may compile", "first.db", graybox),
            ("graybox, 10 MHz", "run.db", graybox),
            ("resumed after a crash", "run.db", []),
            ("whitebox, 100 MHz", "wide.db", wide),
        ]:
            print(json.dumps({"case": case, **launch(Path(folder) / store, options, batches)}), flush=True)


if __name__ == "__main__":
    main()
