"""The rig that a config describes: its instruments, within its limits, with its calibration."""

import hashlib
import statistics
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from adaptive_nv.errors import InputError
from adaptive_nv.hw.assembly import Vendors, assemble
from adaptive_nv.hw.config import RackConfig
from adaptive_nv.hw.instruments import Batch, Instruments
from adaptive_nv.hw.kept import KeptCalibration
from adaptive_nv.hw.refocus import Launch, Refocuser, launcher
from adaptive_nv.hw.rig import Rig, RigError
from adaptive_nv.hw.roles import Clock, InstrumentError, Shot
from adaptive_nv.hw.sequences import CALIBRATION_SEQUENCES, Sequences
from adaptive_nv.records import Counts, RigInfo, Setting
from adaptive_nv.units import format_quantity
from adaptive_nv.wire.messages import RAMSEY, Info

_TIMED_BATCHES = 5
_MOST_SHOTS = 2**31 - 1  # what a sequencer's register holds


@contextmanager
def open_rig(config: RackConfig) -> Iterator["RackRig"]:
    """The real instruments, which end switched off."""
    launch = launcher(config.refocus.command, config.path.parent) if config.refocus else None
    # A second rig, or a self-test, would reprogram the instruments under this one.
    key = hashlib.sha256(config.source.resource.lower().encode()).hexdigest()[:16]
    lock = FileLock(Path(tempfile.gettempdir(), f"adaptive-nv-{key}.lock"), timeout=0, mode=0o666)
    try:
        held = lock.acquire()
    except Timeout:
        raise InputError(f"another `adaptive-nv rig` is using {config.source.resource}") from None
    with held, RackRig(config, assemble(config, Vendors(), Clock()), launch, emulated=False) as rig:
        yield rig


class RackRig(Rig):
    def __init__(
        self, config: RackConfig, instruments: Instruments, launch: Launch | None, *, emulated: bool
    ) -> None:
        self.config, self.instruments = config, instruments
        self.sequences = Sequences(config, instruments.pulser)
        self._name = f"{config.path.stem} (emulated)" if emulated else config.path.stem
        self._kept = kept = KeptCalibration(config, emulated=emulated)
        self._check_drive(kept.values.drive_hz, InputError)
        self._refocuser = None
        if config.refocus and launch:
            in_focus = None if kept.values.pi_ref == kept.guess.pi_ref else kept.values.pi_ref
            self._refocuser = Refocuser(config.refocus, launch, instruments, in_focus)
        self._started_s = instruments.clock.now_s()
        try:
            self._dead_time_s = self._time_a_batch()
        except InstrumentError as error:
            instruments.close()
            raise InputError(str(error)) from None
        instruments.idle()

    @property
    def info(self) -> Info:
        kept, pulser, spin = self._kept.values, self.instruments.pulser, self.config.spin
        longest = self.sequences.ramsey(kept.pi_half_s, self.sequences.tau_max_s, 0.0)
        rig = RigInfo(
            pi0=kept.pi0,
            pi1=kept.pi1,
            pi_ref=kept.pi_ref,
            overhead_s=pulser.period_s(longest) - longest.gap_s,
            tau_min_s=pulser.tau_min_s,
            tau_max_s=self.sequences.tau_max_s,
            tau_step_s=pulser.tau_step_s,
            dead_time_s=self._dead_time_s,
            max_repetitions=self.batch(longest, _MOST_SHOTS, kept.drive_hz).repetitions,
            detuning_range_hz=(-spin.detuning_hz, spin.detuning_hz),
            drive_hz=kept.drive_hz,
            transition=spin.transition,
        )
        return Info(self._name, rig, CALIBRATION_SEQUENCES, kept.pi_half_s)

    def measure(
        self,
        setting: Setting,
        sequence: str = RAMSEY,
        *,
        pulse_s: float | None = None,
        drive_hz: float | None = None,
    ) -> Counts:
        shot = self._shot(setting, sequence, pulse_s)
        batch = self.batch(shot, setting.repetitions, self._drive_hz(setting, sequence, drive_hz))
        try:
            if self._refocuser:
                self._refocuser.before_batch()
            photons = self.instruments.count(batch)
        except InstrumentError as error:
            self.idle()
            raise RigError(str(error), retry=True) from error
        if self._refocuser:
            self._refocuser.observe(photons.reference, batch.repetitions)
        played = setting._replace(repetitions=batch.repetitions)
        if sequence == RAMSEY:
            played = played._replace(tau_s=shot.gap_s, phi_rad=0.0 - shot.phase_rad)
        time_s = self.instruments.clock.now_s() - self._started_s
        return Counts(played, *photons, time_s, pulse_s=shot.first_s if sequence == "rabi" else None)

    def batch(self, shot: Shot, repetitions: int, drive_hz: float) -> Batch:
        """As many of the shots as the limit on a batch's length and the counter allow."""
        if repetitions < 1:
            raise RigError(f"a batch needs at least one shot, not {repetitions}")
        pulser, counter = self.instruments.pulser, self.instruments.counter
        most = int(self.config.limits.max_batch_s / pulser.period_s(shot)) - counter.extra_shots
        return Batch(shot, counter.fit(min(repetitions, most, _MOST_SHOTS)), drive_hz - pulser.sideband_hz)

    def configure(self, values: Mapping[str, float]) -> None:
        if "drive_hz" in values:
            self._check_drive(values["drive_hz"], RigError)
        try:
            self._kept.update(values)
        except InputError as error:
            raise RigError(str(error)) from None

    def idle(self) -> None:
        # A refocus needs the laser, and began with the microwaves off.
        if not (self._refocuser and self._refocuser.running):
            self.instruments.idle()

    def interrupt(self) -> None:
        self.instruments.clock.interrupted.set()

    def close(self) -> None:
        if self._refocuser:
            self._refocuser.stop()
        self.instruments.close()

    def _shot(self, setting: Setting, sequence: str, pulse_s: float | None) -> Shot:
        pi_half_s = self._kept.values.pi_half_s
        if sequence == RAMSEY:
            return self.sequences.ramsey(pi_half_s, setting.tau_s, setting.phi_rad)
        lengths_s = {"bright": 0.0, "dark": 2 * pi_half_s, "odmr": 2 * pi_half_s, "rabi": pulse_s}
        if (length_s := lengths_s.get(sequence)) is None:
            raise RigError(
                "rabi needs pulse_s" if sequence == "rabi" else f"there is no sequence {sequence!r}"
            )
        return self.sequences.single(length_s)

    def _drive_hz(self, setting: Setting, sequence: str, drive_hz: float | None) -> float:
        if not abs(setting.detuning_hz) <= self.config.spin.detuning_hz:
            limit = format_quantity(self.config.spin.detuning_hz, "Hz")
            raise RigError(f"this rig detunes by at most {limit} (spin.detuning)")
        if sequence != "odmr":
            return self._kept.values.drive_hz - setting.detuning_hz
        if drive_hz is None:
            raise RigError("odmr needs drive_hz")
        self._check_drive(drive_hz, RigError)
        return drive_hz - setting.detuning_hz

    def _check_drive(self, drive_hz: float, mistake: type[Exception]) -> None:
        spin = self.config.spin
        if not abs(drive_hz - spin.drive_hz) <= spin.search_hz:
            asked, span, centre = (
                format_quantity(f, "Hz", 7) for f in (drive_hz, spin.search_hz, spin.drive_hz)
            )
            raise mistake(f"a drive of {asked} is over {span} (spin.search) from {centre} (spin.drive)")

    def _time_a_batch(self) -> float:
        """What a batch takes besides its shots, timed with the microwaves off."""
        batch, clock = Batch(self.sequences.single(0.0), 1), self.instruments.clock
        times_s = []
        for _ in range(_TIMED_BATCHES):
            start_s = clock.now_s()
            self.instruments.count(batch)
            times_s.append(clock.now_s() - start_s)
        return statistics.median(times_s)
