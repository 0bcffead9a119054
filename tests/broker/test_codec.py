import contextlib
import time
import tracemalloc

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from broker import messages as m
from broker import topics
from broker.codec import decode, encode, encoded_size
from broker.errors import ProtocolError
from broker.parcel import DTYPES, Parcel, Piece, pack_arrays, packed_size, unpack_arrays

PLAN = m.Plan(3, 1, 10, 0.05, 0.9)
NOTES = [
    m.Hello(2, True),
    m.Status(1, 5, 3, 2, 4, ("vehicle:a",)),
    m.Open(PLAN),
    m.Places(1, 70_000),
    m.Invitation(PLAN),
    m.Update(1, 200),
    m.Close(1),
    m.Manifest(1, {"vehicle:a": 7}),
    m.Weights(1, {"vehicle:a": 7.0}),
    m.Partial(1),
    m.Spent(("vehicle:a", "rsu:b")),
    m.Progress(1, 2, 30, 0.5),
    m.Serve(4),
]
ARRAYS = st.dictionaries(
    st.text(max_size=40),
    npst.arrays(st.sampled_from(sorted(DTYPES)), npst.array_shapes(min_dims=0, min_side=0)),
    max_size=4,
)


@pytest.mark.parametrize(
    "message",
    [
        m.Beacon(),
        m.Gone(),
        m.Want(1, 2, 3),
        m.Done(9),
        m.Ask(1, b"x"),
        m.Answer(1, 2, b"", "no"),
        *(m.Offer(1, 0, 0, n) for n in NOTES),
    ],
)
def test_messages_survive_the_wire(message):
    assert decode(encode(message)) == message


def test_the_wire_format_is_plain_msgpack():
    assert msgpack.unpackb(encode(m.Done(9))) == [1, {"kind": "Done", "serial": 9}]
    assert msgpack.unpackb(pack_arrays({"w": np.float32([[1.0]])})) == {
        "w": {"dtype": "<f4", "shape": [1, 1], "data": b"\x00\x00\x80\x3f"}
    }


@given(ARRAYS)
def test_arrays_survive_the_wire_at_the_size_promised(arrays):
    arrays = {name: array.T for name, array in arrays.items()}
    packed = pack_arrays(arrays)
    assert packed_size(arrays) == len(packed)
    for name, array in unpack_arrays(packed).items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)


@pytest.mark.parametrize("length", [1, 255, 256, 65_535, 65_536, 262_144])
def test_the_size_of_an_uncomputed_chunk_is_that_of_its_real_encoding(length):
    real = Parcel.of({"w": np.random.default_rng(0).random(40_000)})
    promised = Parcel(real.size, promise="a job")
    assert encoded_size(m.Chunk(1, 5, Piece(promised, 5, length))) == len(
        encode(m.Chunk(1, 5, Piece(real, 5, length)))
    )


def test_a_corrupt_chunk_is_refused():
    payload = bytearray(encode(m.Chunk(1, 0, Piece.of(b"weights"))))
    assert bytes(decode(bytes(payload)).piece.data()) == b"weights"
    payload[-1] ^= 1
    with pytest.raises(ProtocolError, match="checksum"):
        decode(bytes(payload))


@given(st.integers(0, 2**53 - 1), st.integers(0, 2**31 - 1), st.binary(min_size=1), st.integers(0, 7))
def test_no_flipped_bit_makes_a_chunk_into_another(serial, offset, data, bit):
    payload = bytearray(encode(m.Chunk(serial, offset, Piece.of(data))))
    chunk = decode(bytes(payload))
    assert (chunk.serial, chunk.offset, bytes(chunk.piece.data())) == (serial, offset, data)
    for at in range(len(payload)):
        damaged = payload.copy()
        damaged[at] ^= 1 << bit
        # A flip may also spell the same number in another way.
        with contextlib.suppress(ProtocolError):
            chunk = decode(bytes(damaged))
            assert (chunk.serial, chunk.offset, bytes(chunk.piece.data())) == (serial, offset, data)


@pytest.mark.parametrize("key", ["serial", "offset"])
def test_sound_data_in_another_place_is_a_corrupt_chunk(key):
    version, fields = msgpack.unpackb(encode(m.Chunk(1, 1, Piece.of(b"weights"))))
    with pytest.raises(ProtocolError) as raised:
        decode(msgpack.packb([version, fields | {key: 2}]))
    assert raised.value.reason == "corrupt"


def offer(**note):
    return msgpack.packb([1, {"kind": "Offer", "serial": 1, "attempt": 0, "size": 0, "note": note}])


COSTLY = {
    "too long": (lambda: bytes(2_000_001), "too-large"),
    "deep version": (lambda: b"\x92" + b"\x91" * 1000 + b"\x01\x01", "too-large"),
    "deep kind": (lambda: b"\x92\x01\x81\xa4kind" + b"\x91" * 15 + b"\x01", "too-large"),
    "deeper than msgpack goes": (lambda: b"\x91" * 1_999_999 + b"\x01", "too-large"),
    "empty maps": (lambda: msgpack.packb([1, [{}] * 1_999_000]), "too-large"),
    "empty maps in parts": (lambda: msgpack.packb([1, [[{}] * 1000] * 1990]), "too-large"),
    "arrays that promise much": (lambda: b"\xdd\x00\x03\x00\x00" * 1000 + bytes(1_900_000), "malformed"),
    "extensions": (lambda: msgpack.packb([1, [msgpack.ExtType(1, b"")] * 190_000]), "malformed"),
    "a million errors": (lambda: offer(kind="Spent", holders=[1] * 10**6), "too-large"),
    "errors in a list": (lambda: offer(kind="Spent", holders=[1] * 199_000), "malformed"),
    "errors in a map": (
        lambda: offer(kind="Weights", round=1, weights=dict.fromkeys(map(str, range(100_000)))),
        "malformed",
    ),
    "a long kind": (lambda: msgpack.packb([1, {"kind": "x" * 1_900_000}]), "malformed"),
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_payload_is_refused_quickly_in_little_memory_and_few_words(name):
    payload, reason = COSTLY[name][0](), COSTLY[name][1]
    began = time.thread_time()
    with pytest.raises(ProtocolError) as raised:
        decode(payload)
    assert time.thread_time() - began < 1
    assert (raised.value.reason, len(str(raised.value)) < 300) == (reason, True)
    tracemalloc.start()
    with contextlib.suppress(ProtocolError):
        decode(payload)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32e6


def test_a_note_about_fifty_thousand_vehicles_is_within_the_limits():
    vehicles = [f"vehicle:v{number}" for number in range(50_000)]
    message = m.Offer(1, 0, 0, m.Open(PLAN, dict.fromkeys(vehicles, 0.5)))
    assert decode(encode(message)) == message


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


@given(st.sampled_from(NOTES), VALUES, st.randoms())
def test_any_value_in_any_field_is_refused_or_gives_a_message_that_survives_the_wire(note, value, random):
    whole = place = msgpack.unpackb(encode(m.Offer(1, 0, 0, note)))
    key = random.choice([0, 1, 1, 1, 1, 1])
    while isinstance(place[key], dict) and place[key] and random.random() < 0.9:
        place, key = place[key], random.choice([*place[key], *["note"] * 5 * ("note" in place[key])])
    place[key] = value
    try:
        message = decode(msgpack.packb(whole))
    except ProtocolError as error:
        assert error.reason == "malformed"
    else:
        assert decode(encode(message)) == message


@given(st.sampled_from(NOTES), st.integers(0, 1000))
def test_a_truncated_message_is_refused(note, cut):
    payload = encode(m.Offer(1, 0, 0, note))
    with pytest.raises(ProtocolError, match="not msgpack"):
        decode(payload[: 1 + cut % (len(payload) - 1)])


@pytest.mark.parametrize(
    "value",
    [
        [2, {"kind": "Beacon"}],
        [1, {"kind": "Exec"}],
        [1, {"kind": "Done", "serial": -1}],
        [1, {"kind": "Done", "serial": "1"}],
        [1, {"kind": "Chunk", "serial": 1, "offset": 0, "piece": 5}],
        [
            1,
            {
                "kind": "Offer",
                "serial": 1,
                "attempt": 0,
                "size": 2**40,
                "note": {"kind": "Close", "round": 1},
            },
        ],
        [
            1,
            {
                "kind": "Offer",
                "serial": 1,
                "attempt": 0,
                "size": 0,
                "note": {"kind": "Weights", "round": 1, "weights": {"vehicle:a": float("nan")}},
            },
        ],
        {"temperature": 21},
    ],
)
def test_foreign_messages_are_refused(value):
    with pytest.raises(ProtocolError):
        decode(msgpack.packb(value))


@given(st.sampled_from(NOTES), st.integers(0, 200), st.binary(max_size=3), st.integers(0, 3))
def test_damage_gives_a_message_or_a_refusal_and_never_a_crash(note, at, junk, cut):
    payload = encode(m.Offer(1, 0, 0, note))
    at %= len(payload)
    with contextlib.suppress(ProtocolError):
        assert isinstance(decode(payload[:at] + junk + payload[at + cut :]), m.Message)


@pytest.mark.parametrize(
    ("parcel", "flaw"),
    [
        (Parcel.of({"w": np.float32([1, 2])}), None),
        (Parcel.of({"w": np.float32([1, np.inf])}), "NaN or infinity in w"),
        (Parcel.of({"w": np.int32([1, 2])}), "wrong type or shape of w"),
        (Parcel.of({"v": np.float32([1, 2])}), "wrong array names"),
        (
            Parcel(0, encoded=msgpack.packb({"w": {"dtype": "O", "shape": [1], "data": bytes(8)}})),
            "not named arrays: unknown dtype 'O'",
        ),
    ],
)
def test_flaws_of_a_parcel(parcel, flaw):
    assert parcel.flaw({"w": np.zeros(2, np.float32)}) == flaw


def test_a_shared_parcel_cannot_be_written_to():
    with pytest.raises(ValueError, match="read-only"):
        Parcel.of({"w": np.zeros(2)}).arrays()["w"][0] = 1


@given(st.text(min_size=1) | st.sampled_from(["+", "#", "a/b", "cloud", "rsu:r1", "$SYS", "a b"]))
def test_any_name_stays_one_plain_topic_level(name):
    vehicle = topics.address("vehicle", name)
    topic = topics.topic("run", "rsu:r1", "rsu:r1", vehicle)
    assert topic.count("/") == 4
    assert not set(topic) & set("+# \0")
    assert topics.is_vehicle(vehicle)
    assert topics.name_of(topics.sender_of(topic)) == name
