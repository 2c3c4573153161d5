"""Version 1 of the rig protocol, as values and as bytes. No sockets here."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import msgpack

from adaptive_nv.errors import InputError
from adaptive_nv.records import Counts, RigInfo, Setting
from adaptive_nv.wire.fields import BadMessage, Fields, is_finite, unpack

PROTOCOL = 1
RAMSEY = "ramsey"
SEQUENCES = ("bright", "dark", "rabi", "odmr")
CONFIGURABLE = ("drive_hz", "pi_half_s", "pi0", "pi1", "pi_ref")
MAX_ENV_READINGS = 64


class Hello(NamedTuple):
    """`client` stays the same when a controller reconnects or resumes, so a rig can let it back in."""

    protocol: int = PROTOCOL
    client: str | None = None


class Measure(NamedTuple):
    id: int
    setting: Setting
    sequence: str = RAMSEY
    pulse_s: float | None = None
    drive_hz: float | None = None


class Configure(NamedTuple):
    id: int
    values: Mapping[str, float]


class Info(NamedTuple):
    name: str
    rig: RigInfo
    sequences: tuple[str, ...] = ()
    pi_half_s: float | None = None


class Counted(NamedTuple):
    id: int
    counts: Counts
    echoes_detuning: bool = True


class Refusal(NamedTuple):
    """The `error` message. `retry` says that the fault may clear."""

    id: int | None
    message: str
    retry: bool


Request = Hello | Measure | Configure
Reply = Info | Counted | Refusal


def encode(message: Request | Reply) -> bytes:
    fields = {name: value for name, value in to_fields(message).items() if value is not None}
    return msgpack.packb(fields, default=lambda scalar: scalar.item())  # numpy's scalars


def to_fields(message: Request | Reply) -> dict[str, Any]:
    match message:
        case Measure(id, setting, sequence, pulse_s, drive_hz):
            return {
                "type": "measure",
                "id": id,
                **setting._asdict(),
                "detuning_hz": setting.detuning_hz or None,
                "sequence": None if sequence == RAMSEY else sequence,
                "pulse_s": pulse_s,
                "drive_hz": drive_hz,
            }
        case Counted(id, counts):
            return {
                "type": "counts",
                "id": id,
                **counts.setting._asdict(),
                "photons": counts.photons,
                "reference_photons": counts.reference_photons,
                "time_s": counts.time_s,
                "pulse_s": counts.pulse_s,
                "env": dict(counts.env) if counts.env else None,
            }
        case Info(name, rig, sequences, pi_half_s):
            head = {"type": "info", "protocol": PROTOCOL, "name": name}
            return head | asdict(rig) | {"sequences": sequences or None, "pi_half_s": pi_half_s}
        case Hello():
            return {"type": "hello", **message._asdict()}
        case Configure(id, values):
            return {"type": "configure", "id": id, **values}
        case Refusal():
            return {"type": "error", **message._asdict()}


def decode_request(payload: bytes) -> Request:
    """Raises BadMessage, and nothing else, for bytes that are not a request."""
    fields = unpack(payload)
    match fields.text("type"):
        case "measure":
            return _measure(fields)
        case "hello":
            return Hello(fields.whole("protocol"), fields.optional(fields.text, "client"))
        case "configure":
            given = (name for name in CONFIGURABLE if fields.get(name) is not None)
            return Configure(fields.whole("id"), {name: fields.number(name, 0) for name in given})
        case other:
            raise fields.mistake(f"{other!r:.40} is not a kind of request")


def decode_reply(payload: bytes) -> Reply:
    """Raises BadMessage, and nothing else, for bytes that are not a reply."""
    fields = unpack(payload)
    match fields.text("type"):
        case "counts":
            return Counted(fields.whole("id"), _counts(fields), fields.get("detuning_hz") is not None)
        case "info":
            return read_info(fields)
        case "error":
            message = fields.optional(fields.text, "message") or "an error, without a message"
            # Without `retry` the message must still be seen, and it may not end the run.
            return Refusal(fields.id, message, fields.get("retry") is None or fields.flag("retry"))
        case other:
            raise fields.mistake(f"{other!r:.40} is not a kind of reply")


def read_info(fields: Fields) -> Info:
    if (protocol := fields.whole("protocol")) != PROTOCOL:
        raise fields.mistake(f"the rig speaks protocol {protocol}, and this release speaks {PROTOCOL}")
    required = ("pi0", "pi1", "overhead_s", "tau_min_s", "tau_max_s", "tau_step_s")
    values: dict[str, Any] = {name: fields.number(name) for name in required} | {
        "pi_ref": fields.optional(fields.number, "pi_ref"),
        "dead_time_s": fields.optional(fields.number, "dead_time_s") or 0.0,
        "max_repetitions": fields.optional(fields.whole, "max_repetitions"),
        "detuning_range_hz": fields.optional(fields.pair, "detuning_range_hz"),
        "drive_hz": fields.optional(fields.number, "drive_hz"),
        "transition": fields.optional(lambda name: fields.whole(name, -1), "transition"),
    }
    try:
        rig = RigInfo(**values)
    except InputError as error:
        raise BadMessage(str(error)) from None
    return Info(
        fields.optional(fields.text, "name") or "unnamed",
        rig,
        fields.optional(fields.texts, "sequences") or (),
        fields.optional(fields.number, "pi_half_s"),
    )


def _setting(fields: Fields) -> Setting:
    return Setting(
        fields.number("tau_s", 0),
        fields.number("phi_rad"),
        fields.whole("repetitions", 1),
        fields.optional(fields.number, "detuning_hz") or 0.0,
    )


def _measure(fields: Fields) -> Measure:
    sequence = fields.optional(fields.text, "sequence") or RAMSEY
    if sequence != RAMSEY:
        if sequence not in SEQUENCES:
            raise fields.mistake(f"{sequence!r:.40} is not a sequence")
        fields = Fields({"tau_s": 0.0, "phi_rad": 0.0} | fields)
    return Measure(
        fields.whole("id"),
        _setting(fields),
        sequence,
        fields.number("pulse_s", 0) if sequence == "rabi" else None,
        fields.number("drive_hz", 0) if sequence == "odmr" else None,
    )


def _counts(fields: Fields) -> Counts:
    return Counts(
        _setting(fields),
        fields.whole("photons"),
        fields.optional(fields.whole, "reference_photons"),
        fields.optional(fields.number, "time_s"),
        None if fields.get("env") is None else _env(fields),
        fields.optional(fields.number, "pulse_s"),
    )


def _env(fields: Fields) -> dict[str, float]:
    env = fields["env"]
    if not isinstance(env, dict) or len(env) > MAX_ENV_READINGS:
        raise fields.mistake(f"env must be a map of at most {MAX_ENV_READINGS} names to numbers")
    # A thermometer that fails must not cost the counts: its reading is merely missing.
    return {name: float(value) for name, value in env.items() if isinstance(name, str) and is_finite(value)}
