"""Choosing the drivers that a config names. A vendor's package is imported only if it is needed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from adaptive_nv.errors import InputError
from adaptive_nv.hw.config import CntConfig, HdawgConfig, Rack, Sr400Config
from adaptive_nv.hw.instruments import Instruments
from adaptive_nv.hw.roles import Clock, Counter, Pulser


class Vendors(NamedTuple):
    """What lies below the drivers and is not reached through an address. Emulators replace it."""

    visa_library: str = ""
    open_session: Callable[[str, int], Any] = lambda host, port: import_module("zhinst.toolkit").Session(
        host, port
    )
    tagger_library: Callable[[], Any] = lambda: import_module("Swabian.TimeTagger")


@contextmanager
def hardware_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'this rig needs the package {error.name}: pip install "adaptive-nv[hardware]"'
        ) from None


def assemble(config: Rack, vendors: Vendors, clock: Clock) -> Instruments:
    """The drivers, not yet connected."""
    with hardware_extra():
        from adaptive_nv.hw.drivers.smbv100a import Smbv100a

        source = Smbv100a(config.source, config.limits.max_power_dbm, vendors.visa_library)
        pulser = _pulser(config, vendors)
        return Instruments(
            source, pulser, _counter(config, vendors, pulser, clock), clock, config.pulser.timeout_s
        )


def _pulser(config: Rack, vendors: Vendors) -> Pulser:
    if isinstance(config.pulser, HdawgConfig):
        from adaptive_nv.hw.drivers.hdawg import Hdawg

        counting = isinstance(config.counter, CntConfig)
        return Hdawg(config.pulser, config.sequence, vendors.open_session, counting=counting)
    from adaptive_nv.hw.drivers.pulse_streamer import PulseStreamer

    return PulseStreamer(config.pulser, config.sequence)


def _counter(config: Rack, vendors: Vendors, pulser: Any, clock: Clock) -> Counter:
    if isinstance(config.counter, CntConfig):
        from adaptive_nv.hw.drivers.hdawg import HdawgCounter

        return HdawgCounter(config.counter, pulser)
    if isinstance(config.counter, Sr400Config):
        from adaptive_nv.hw.drivers.sr400 import Sr400

        return Sr400(config.counter, config.sequence, vendors.visa_library, clock)
    from adaptive_nv.hw.drivers.time_tagger import TimeTagger

    return TimeTagger(config.counter, config.sequence, vendors.tagger_library())
