"""The processor time and peak memory of each command that reads or writes a table, against its rows.

python scripts/measure_file_sizes.py [ROWS ...]; it needs a Unix.
"""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.fringes import LinesRig
from tests.support.stores import write_store

READ = "from adaptive_nv.tables.counts import read_counts; read_counts('batches.csv')"
COMMANDS = (
    "export run.db --out batches.csv",
    "export run.db --out batches.nc",
    "export run.db --every 1s --out windows.csv",
    "report run.db --out report.html",
    "fit fringe.csv",
)


def write_inputs(folder: Path, rows: int) -> None:
    write_store(folder / "run.db", rows)
    fringe = LinesRig().fringe(points=rows, shots=10_000)
    np.savetxt(folder / "fringe.csv", np.c_[fringe.tau_s, fringe.signal], "%.9g", ",", header="tau_s,counts")


def cost(folder: str, *arguments: str) -> str:
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"


if __name__ == "__main__":
    for rows in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        with TemporaryDirectory() as folder:
            # A child starts with its parent's peak memory, so the parent must stay small.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_inputs, Path(folder), rows).result()
            for command in COMMANDS:
                print(
                    f"{rows} rows, {command}: {cost(folder, '-m', 'adaptive_nv', *command.split())}",
                    flush=True,
                )
            print(f"{rows} rows, reading batches.csv: {cost(folder, '-c', READ)}", flush=True)
