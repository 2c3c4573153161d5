import contextlib
import math

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adaptive_nv.records import Counts, RigInfo, Setting
from adaptive_nv.wire.fields import BadMessage
from adaptive_nv.wire.messages import (
    Configure,
    Counted,
    Hello,
    Info,
    Measure,
    Refusal,
    decode_reply,
    decode_request,
    encode,
    to_fields,
)

SETTING = Setting(1e-6, 0.5, 100, 2e6)
RIG = RigInfo(0.03, 0.02, 3e-6, 20e-9, 8e-6, 1e-9, 0.04, 1e-3, 10**6, (-5e6, 5e6), 2.87e9, -1)
REQUESTS = [
    Hello(client="me"),
    Measure(1, SETTING),
    Measure(2, SETTING, "rabi", pulse_s=40e-9),
    Measure(3, SETTING, "odmr", drive_hz=2.8e9),
    Configure(4, {"pi0": 0.03, "drive_hz": 2.8e9}),
]
REPLIES = [
    Info("rig", RIG, ("bright", "dark"), 20e-9),
    Counted(2**53 - 1, Counts(SETTING, 3, 4, 1.5, {"temperature_c": 21.0}, 40e-9)),
    Refusal(7, "refocusing", True),
    Refusal(None, "broken", False),
]
COUNTS = {"type": "counts", "id": 5, "photons": 3, "tau_s": 1e-6, "phi_rad": 0, "repetitions": 100}

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary()
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(scalars, scalars, max_size=3)


def decodes_or_refuses(payload):
    with contextlib.suppress(BadMessage):
        decode_request(payload)
    with contextlib.suppress(BadMessage):
        if isinstance(reply := decode_reply(payload), Counted):
            counts = reply.counts
            assert all(
                map(math.isfinite, (*counts.setting, counts.time_s or 0, *(counts.env or {}).values()))
            )
            assert counts.photons >= 0 and counts.setting.repetitions >= 1 and counts.setting.tau_s >= 0


def test_every_message_survives_the_wire():
    assert [decode_request(encode(request)) for request in REQUESTS] == REQUESTS
    assert [decode_reply(encode(reply)) for reply in REPLIES] == REPLIES


def test_a_plain_request_has_only_the_required_keys():
    sent = msgpack.unpackb(encode(Measure(1, Setting(np.float32(0.5), np.float64(1), np.int64(9)))))
    assert sent == {"type": "measure", "id": 1, "tau_s": 0.5, "phi_rad": 1.0, "repetitions": 9}


def test_doubles_for_integers_unknown_keys_and_failed_readings_are_accepted():
    extra = {"id": 5.0, "photons": 3.0, "colour": "green", 4: 2, "env": {"a": math.nan, "b": 1}}
    reply = decode_reply(msgpack.packb(COUNTS | extra))
    assert (reply.id, reply.counts.photons, reply.counts.env) == (5, 3, {"b": 1.0})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("photons", value) for value in (-1, 2.5, None, True, "3", math.nan, math.inf, 2**63)],
        *[("tau_s", -1e-6), ("phi_rad", math.nan), ("repetitions", 0), ("reference_photons", -2)],
        *[("time_s", math.inf), ("env", [1])],
    ],
)
def test_an_impossible_field_is_named_with_its_id(name, value):
    with pytest.raises(BadMessage, match=name) as caught:
        decode_reply(msgpack.packb(COUNTS | {name: value}))
    assert caught.value.id == 5


def test_a_rig_s_text_cannot_drive_a_terminal():
    assert decode_reply(encode(Refusal(1, "a\x1b[2J\nb", True))).message == "a [2J b"


@seeded
@given(st.binary(max_size=200))
def test_no_bytes_crash_the_decoder(payload):
    decodes_or_refuses(payload)


@seeded
@given(st.sampled_from(REQUESTS + REPLIES), st.integers(0, 99), values)
def test_no_value_of_a_field_crashes_the_decoder(message, index, value):
    fields = to_fields(message)
    decodes_or_refuses(msgpack.packb(fields | {list(fields)[index % len(fields)]: value}))


def test_no_damaged_byte_or_deep_nesting_crashes_the_decoder():
    for payload in map(encode, REQUESTS + REPLIES):
        for place in range(len(payload)):
            decodes_or_refuses(payload[:place])
            for bit in range(8):
                decodes_or_refuses(
                    payload[:place] + bytes([payload[place] ^ 1 << bit]) + payload[place + 1 :]
                )
    for depth in (900, 5000):
        decodes_or_refuses(b"\x81\xa4type" + b"\x91" * depth + b"\x00")
