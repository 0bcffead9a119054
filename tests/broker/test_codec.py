import contextlib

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
