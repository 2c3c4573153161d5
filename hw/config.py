"""The TOML file that describes a rack. A key is its field's name without `_s` or `_hz`."""

import re
import tomllib
from collections.abc import Mapping
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)

from adaptive_nv.errors import InputError
from adaptive_nv.units import format_quantity, parse_quantity

EXAMPLES = Path(__file__).with_name("rigs")
MAX_PULSE_S = 1e-6
FULL_SCALE_V = 0.5
"""The |I + iQ| at which the source puts out its set power. More would exceed the cap."""
_SHORTEST_STEP_S = 20e-9


def _quantity(unit: str, low: float, high: float) -> BeforeValidator:
    def parse(text: Any) -> float:
        if isinstance(text, bool) or not isinstance(text, str | int | float):
            raise ValueError(f"must be a quantity in {unit}")
        if not low <= (value := parse_quantity(text, unit)) <= high:
            low_text, high_text, found = (format_quantity(each, unit) for each in (low, high, value))
            raise ValueError(f"must be from {low_text} to {high_text}, but is {found}")
        return value

    return BeforeValidator(parse)


Interval = Annotated[float, _quantity("s", 25e-9, 100e-6)]
PiHalf = Annotated[float, _quantity("s", 2e-9, MAX_PULSE_S / 2)]
Timeout = Annotated[float, _quantity("s", 0.01, 3600)]
Drive = Annotated[float, _quantity("Hz", 1e6, 6e9)]
Span = Annotated[float, _quantity("Hz", 1e3, 1e9)]
Dbm = Annotated[float, Field(ge=-145, le=30, strict=True)]
DigitalOutput = Annotated[int, Field(ge=0, le=7, strict=True)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        alias_generator=lambda name: re.sub("_(s|hz)$", "", name),
    )


class SpinConfig(Section):
    """First guesses, which `calibrate` improves on, and how far from `drive` a client may tune."""

    drive_hz: Drive
    pi_half_s: PiHalf
    transition: Literal[-1, 1]
    search_hz: Span = 50e6
    detuning_hz: Span = 10e6


class SequenceConfig(Section):
    """The readout. The windows' delays run from the rise of the laser line."""

    laser_s: Interval
    signal_delay_s: Interval
    signal_s: Interval
    reference_delay_s: Interval
    reference_s: Interval
    relax_s: Annotated[float, _quantity("s", 200e-9, 100e-6)] = 1e-6
    settle_s: Interval = 50e-9
    tau_max_s: Annotated[float, _quantity("s", 200e-9, 100e-6)] = 8e-6

    @model_validator(mode="after")
    def _windows_in_order(self) -> Self:
        if self.signal_delay_s + self.signal_s + _SHORTEST_STEP_S > self.reference_delay_s + 1e-12:
            raise ValueError("the signal window must end 20 ns before the reference window begins")
        if self.reference_delay_s + self.reference_s + _SHORTEST_STEP_S > self.laser_s + 1e-12:
            raise ValueError("the reference window must end 20 ns before the laser pulse does")
        return self

    @property
    def windows_s(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The delay and the width of the signal window, then of the reference window."""
        return (self.signal_delay_s, self.signal_s), (self.reference_delay_s, self.reference_s)


class LimitsConfig(Section):
    max_power_dbm: Dbm
    max_duty_cycle: Annotated[float, Field(ge=0.001, le=1, strict=True)] = 0.1
    max_batch_s: Timeout = 60.0


class VisaConfig(Section):
    resource: Annotated[str, Field(min_length=1)]
    timeout_s: Timeout = 2.0


class SmbvConfig(VisaConfig):
    driver: Literal["smbv100a"]
    power_dbm: Dbm


class IqConfig(Section):
    amplitude_v: Annotated[float, Field(gt=0, le=FULL_SCALE_V, strict=True)] = FULL_SCALE_V
    invert_q: StrictBool = False
    timeout_s: Timeout = 2.0


class HdawgConfig(IqConfig):
    driver: Literal["hdawg"]
    serial: Annotated[str, Field(pattern=r"^(?i:dev)\d+$")]
    host: str = "localhost"
    port: Annotated[int, Field(ge=1, le=65535)] = 8004
    interface: Literal["1GbE", "USB"] = "1GbE"
    sideband_hz: Annotated[float, _quantity("Hz", -250e6, 250e6)] = 40e6


class StreamerConfig(IqConfig):
    driver: Literal["pulse-streamer"]
    # The vendor's client would broadcast a search for a serial number.
    address: IPv4Address
    laser_channel: DigitalOutput = 0
    switch_channel: DigitalOutput = 1
    sync_channel: DigitalOutput = 2
    iq_guard_s: Annotated[float, _quantity("s", 8e-9, 48e-9)] = 16e-9

    @model_validator(mode="after")
    def _distinct_channels(self) -> Self:
        if len({self.laser_channel, self.switch_channel, self.sync_channel}) < 3:
            raise ValueError("laser_channel, switch_channel and sync_channel must differ")
        return self


class CntConfig(Section):
    driver: Literal["hdawg-cnt"]
    trigger_input: Literal[1, 2, 3, 4] = 1
    level_v: Annotated[float, Field(ge=-5, le=5)] = 1.0
    gateselect: tuple[int, int] = (4, 5)


class TaggerConfig(Section):
    driver: Literal["time-tagger"]
    serial: Annotated[str, Field(min_length=1)]
    photon_channel: Annotated[int, Field(ge=1)] = 1
    sync_channel: Annotated[int, Field(ge=1)] = 2
    level_v: Annotated[float, Field(ge=-2.5, le=2.5)] = 0.5
    sync_level_v: Annotated[float, Field(ge=-2.5, le=2.5)] = 0.5
    timeout_s: Timeout = 2.0

    @model_validator(mode="after")
    def _distinct_channels(self) -> Self:
        if self.photon_channel == self.sync_channel:
            raise ValueError("photon_channel and sync_channel must differ")
        return self


class Sr400Config(VisaConfig):
    driver: Literal["sr400"]
    level_v: Annotated[float, Field(ge=-0.3, le=0.3)] = 0.1
    sync_level_v: Annotated[float, Field(ge=-2, le=2)] = 1.0


class RefocusConfig(Section):
    command: Annotated[tuple[str, ...], Field(min_length=1)]
    every_s: Annotated[float, _quantity("s", 1, 30 * 86400)] | None = None
    brightness_drop: Annotated[float, Field(ge=0.05, le=0.9)] = 0.2
    timeout_s: Timeout = 300.0


class FaultConfig(Section):
    """Strikes during batch number `batch`, and again after `every` more."""

    instrument: Literal["source", "pulser", "counter"]
    kind: Literal["stall", "drop", "error"]
    batch: Annotated[int, Field(ge=1)]
    every: Annotated[int, Field(ge=1)] | None = None


class EmulatorConfig(Section):
    """The truth of the emulated bench, which the drivers never see. Only `--emulate` reads it."""

    resonance_hz: Drive | None = None
    pi_half_s: PiHalf = 31e-9
    laser_delay_s: Interval = 350e-9
    q_inverted: StrictBool = False
    defocus_time_s: Annotated[float, _quantity("s", 0.1, 30 * 86400)] | None = None
    run_refocus_command: StrictBool = False
    faults: tuple[FaultConfig, ...] = ()


class Rack(Section):
    spin: SpinConfig
    sequence: SequenceConfig
    limits: LimitsConfig
    source: SmbvConfig
    pulser: Annotated[HdawgConfig | StreamerConfig, Field(discriminator="driver")]
    counter: Annotated[CntConfig | TaggerConfig | Sr400Config, Field(discriminator="driver")]
    refocus: RefocusConfig | None = None
    emulator: EmulatorConfig = EmulatorConfig()

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if (power := self.source.power_dbm) > (cap := self.limits.max_power_dbm):
            raise ValueError(f"source.power_dbm ({power:g}) is above limits.max_power_dbm ({cap:g})")
        if self.counter.driver == "hdawg-cnt" and self.pulser.driver != "hdawg":
            raise ValueError('the counter "hdawg-cnt" is part of an HDAWG, so it needs the pulser "hdawg"')
        if self.counter.driver == "sr400" and self.sequence.relax_s < 1e-6:
            raise ValueError(
                "the SR400 needs 1 us between a gate and the next trigger: lengthen sequence.relax"
            )
        return self


class RackConfig(Rack):
    """A rack, and the file that describes it."""

    path: Path


def load_config(path: Path) -> RackConfig:
    try:
        # Notepad begins a UTF-8 file with a byte order mark.
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        Rack.model_validate(tables)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Examples are in {EXAMPLES}") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None
    except ValidationError as error:
        raise InputError(f"{path}: {in_words(error)}") from None
    return RackConfig.model_validate({**tables, "path": path.absolute()})


def in_words(error: ValidationError) -> str:
    return "; ".join(map(_mistake, error.errors()))


def _mistake(error: Mapping[str, Any]) -> str:
    parts = list(error["loc"])
    if parts[:1] in (["pulser"], ["counter"]):
        del parts[1:2]  # The driver's name, which is no key of the file.
    key = ".".join(map(str, parts))
    match error["type"]:
        case "missing":
            return f"{key} is required"
        case "extra_forbidden":
            return f"{key} is not a known key"
        case "tuple_type":
            return f"{key} must be a list, in square brackets"
    message = error["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
