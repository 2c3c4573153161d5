"""A config's rack, emulated: the real drivers on top of emulators, which share one simulated NV."""

import logging
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import IPv4Address
from typing import Any

from adaptive_nv.hw.assembly import Vendors, assemble, hardware_extra
from adaptive_nv.hw.config import HdawgConfig, RackConfig, Sr400Config, TaggerConfig
from adaptive_nv.hw.instruments import Instruments
from adaptive_nv.hw.rack import RackRig
from adaptive_nv.hw.refocus import Launch, launcher
from adaptive_nv.sim.emulators.pulse_streamer import EmulatedPulseStreamer
from adaptive_nv.sim.emulators.smbv100a import EmulatedSmbv100a
from adaptive_nv.sim.emulators.sr400 import EmulatedSr400
from adaptive_nv.sim.emulators.table import Table
from adaptive_nv.sim.emulators.time_tagger import EmulatedTaggerLibrary

log = logging.getLogger(__name__)

_RELEASE_S = 5.0


def _never(*_: object) -> Any:
    raise AssertionError("an emulated rack must not reach a vendor's library")


class EmulatedRig(RackRig):
    def __init__(self, config: RackConfig, instruments: Instruments, launch: Launch, table: Table) -> None:
        super().__init__(config, instruments, launch, emulated=True)
        self._table = table

    @property
    def true_frequency_hz(self) -> float:
        return self._table.resonance_hz - self._kept.values.drive_hz


class Bench:
    """The emulators, and the rig on top of them, whose every address is an emulator's."""

    def __init__(self, config: RackConfig, shift_hz: float, seed: int | None, stack: ExitStack) -> None:
        self.table = Table(config, shift_hz, seed)
        self._config, self._stack = config, stack
        self._vendors = Vendors("@py", _never, _never)
        self.source = EmulatedSmbv100a(self.table)
        stack.callback(self.source.server.close)
        rewired = config.model_copy(
            update={
                "source": config.source.model_copy(update={"resource": self.source.resource}),
                "pulser": config.pulser.model_copy(update=self._emulate_pulser()),
                "counter": config.counter.model_copy(update=self._emulate_counter()),
            }
        )
        instruments = assemble(rewired, self._vendors, self.table)
        self.rig = stack.enter_context(EmulatedRig(rewired, instruments, self._refocus(), self.table))
        self.table.batches, self.table.faults = 0, config.emulator.faults

    def _emulate_pulser(self) -> dict[str, Any]:
        pulser = self._config.pulser
        if isinstance(pulser, HdawgConfig):
            with hardware_extra():
                from adaptive_nv.sim.emulators.hdawg import EmulatedHdawg

            self.pulser: Any = EmulatedHdawg(self.table, self._config, pulser.serial)
            self._vendors = self._vendors._replace(open_session=self.pulser.open_session)
            return {"host": "127.0.0.1"}
        self.pulser = EmulatedPulseStreamer(self.table, pulser)
        self._stack.callback(self.pulser.close)
        return {"address": IPv4Address(self.pulser.address)}

    def _emulate_counter(self) -> dict[str, Any]:
        counter = self._config.counter
        self.counter: Any = self.pulser
        if isinstance(counter, TaggerConfig):
            self.counter = EmulatedTaggerLibrary(self.table, counter)
            self._vendors = self._vendors._replace(tagger_library=lambda: self.counter)
        elif isinstance(counter, Sr400Config):
            self.counter = EmulatedSr400(self.table)
            self._stack.callback(self.counter.server.close)
            return {"resource": self.counter.resource}
        return {}

    def _refocus(self) -> Launch:
        """The lab's command would move the real microscope, so a program that does nothing stands in."""
        config = self._config
        real = config.refocus if config.emulator.run_refocus_command else None
        if config.refocus and not real:
            log.warning("refocusing is emulated; set emulator.run_refocus_command to run your command too")
        launch = launcher(
            real.command if real else [sys.executable, "-I", "-S", "-c", ""], config.path.parent
        )

        def refocus() -> subprocess.Popen[bytes]:
            deadline_s = time.monotonic() + _RELEASE_S
            while self.counter.in_use and time.monotonic() < deadline_s:
                time.sleep(1e-3)  # A socket's far end learns a moment later that it was closed.
            if self.table.laser_on and not self.source.on and not self.counter.in_use:
                self.table.refocus()
            return launch()

        return refocus


@contextmanager
def emulated_bench(config: RackConfig, shift_hz: float = 0.0, seed: int | None = None) -> Iterator[Bench]:
    with ExitStack() as stack:
        yield Bench(config, shift_hz, seed, stack)


@contextmanager
def emulated_rig(config: RackConfig, shift_hz: float = 0.0, seed: int | None = None) -> Iterator[EmulatedRig]:
    """The same spin at every start, with its resonance moved by `shift_hz`. `seed` fixes the shot noise."""
    with emulated_bench(config, shift_hz, seed) as bench:
        yield bench.rig
