"""A training set on disk: a CSV that grows row by row, and beside it what resuming needs."""

import csv
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from adaptive_nv.calibration.drift import Zero
from adaptive_nv.calibration.plan import Plan
from adaptive_nv.errors import InputError
from adaptive_nv.files import check_output, replacing

_SYNC_S = 1.0


class State(BaseModel):
    format: Literal[1] = 1
    plan: Plan
    zero: Zero | None = None


class Journal:
    """A killed process loses no row, and a power cut at most the last second's."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self._state_path = path, path.with_name(f"{path.name}.collect")
        self.rows, self.next_sweep = 0, 0
        self._names: list[str] = []
        self._synced_s = 0.0
        if path.exists() and path.stat().st_size:
            self.state = self._read_state(plan)
            self._read_rows()
        else:
            self.state = State(plan=plan)

    def save_state(self) -> None:
        with replacing(self._state_path) as scratch:
            scratch.write_text(self.state.model_dump_json(), encoding="utf-8")

    def append(self, row: Mapping[str, Any]) -> None:
        if new_names := [name for name in row if name not in self._names]:
            self._add_columns(new_names)
        with self.path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self._names).writerow(row)
            if time.monotonic() > self._synced_s + _SYNC_S:
                file.flush()
                os.fsync(file.fileno())
                self._synced_s = time.monotonic()
        self.rows += 1

    def _add_columns(self, new_names: list[str]) -> None:
        rows = self._parsed() if self._names else []
        self._names += new_names
        with replacing(self.path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, self._names)
            writer.writeheader()
            writer.writerows(rows)

    def _parsed(self) -> list[dict[str, str]]:
        with self.path.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def _read_state(self, plan: Plan) -> State:
        if not self._state_path.exists():
            raise InputError(
                f"{self.path} exists, and without {self._state_path.name} it cannot be resumed; "
                "choose another --out"
            )
        try:
            state = State.model_validate_json(self._state_path.read_bytes())
        except ValidationError:
            raise InputError(f"{self._state_path} is damaged, or is from a newer release") from None
        if state.plan != plan:
            began = state.plan
            raise InputError(
                f"{self.path} was begun with --f-min {began.f_min_hz:.12g} --f-max {began.f_max_hz:.12g} "
                f"--repetitions {began.repetitions} --seed {began.seed}; "
                "resume with those, or choose another --out"
            )
        return state

    def _read_rows(self) -> None:
        content = self.path.read_bytes()
        whole = content[: content.rfind(b"\n") + 1]  # a crash may have cut the last row short
        try:
            reader = csv.DictReader(whole.decode().splitlines())
            sweeps = [int(row["sweep"]) for row in reader]
            self._names = list(reader.fieldnames or ())
        except (KeyError, ValueError, TypeError, csv.Error):
            self._names = []
        if not self._names or self._names[0] != "sweep":
            raise InputError(f"{self.path} has been changed since `collect` wrote it; choose another --out")
        os.truncate(self.path, len(whole))
        self.rows, self.next_sweep = len(sweeps), max(sweeps, default=-1) + 1


@contextmanager
def open_journal(path: Path, plan: Plan) -> Iterator[Journal]:
    check_output(path)
    if path.suffix.lower() != ".csv":
        raise InputError(f"`collect` writes CSV, so --out must end in .csv, unlike {path.name}")
    lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another `collect` is writing {path}") from None
    try:
        yield Journal(path, plan)
    finally:
        lock.release()
