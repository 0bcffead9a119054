"""Two couriers wired together, with every message passing through the real codec."""

import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from broker.chunks import Chunks
from broker.codec import decode, encode
from broker.contract import CancelTimer, Received, Record, Send, Sent, SetTimer, TimerFired
from broker.courier import Confirmed, Courier, Delivered, Offered
from broker.messages import Chunk, Update, Want
from broker.parcel import Parcel
from broker.records import TransferEnded

WEIGHTS = {"w": np.arange(1000, dtype=np.float32)}
NOTE = Update(1, 5)


class Wire:
    def __init__(self, roaming=False):
        self.couriers = {
            "a": Courier(Chunks(300)),
            "b": Courier(Chunks(300)),
            "to": Courier(Chunks(300), roaming),
        }
        self.flying, self.timers, self.delivered, self.confirmed, self.records = [], set(), [], [], []
        self.chunk_bytes = 0

    def post(self, sender="a"):
        self.couriers[sender].post("link", "to", NOTE, Parcel.of(WEIGHTS))
        self.act(sender)

    def feed(self, name, event):
        courier = self.couriers[name]
        match courier.translate(event, 0.0):
            case Offered() as offered:
                courier.decline(offered) if self.delivered else courier.accept(offered, 0.0)
            case Delivered(parcel=parcel):
                self.delivered.append(parcel.arrays()["w"].tolist())
            case Confirmed(note=note):
                self.confirmed.append(note)
        self.act(name)

    def act(self, name):
        actions, self.couriers[name].actions = self.couriers[name].actions, []
        for action in actions:
            match action:
                case Send():
                    self.flying.append((name, action))
                    self.chunk_bytes += (
                        action.message.piece.length if isinstance(action.message, Chunk) else 0
                    )
                case SetTimer():
                    self.timers.add((name, action.name))
                case CancelTimer():
                    self.timers.discard((name, action.name))
                case Record(TransferEnded() as entry):
                    self.records.append((entry.sender, entry.offset, entry.bytes, entry.outcome))

    def carry(self, place=0, copies=1):
        sender, send = self.flying.pop(place)
        for _ in range(copies):
            self.feed(send.to, Received("link", sender, decode(encode(send.message))))
        if send.paced:
            self.feed(sender, Sent(send))

    def time_out(self):
        for name, timer in sorted(self.timers):
            self.timers.discard((name, timer))
            self.feed(name, TimerFired(timer))

    def settle(self):
        for _ in range(1000):
            self.carry() if self.flying else self.time_out()


@given(st.integers(0, 10**6))
def test_a_parcel_arrives_once_through_loss_repeats_and_reordering(seed):
    rng, wire = random.Random(seed), Wire()
    wire.post()
    for _ in range(150):
        if wire.flying and rng.random() < 0.9:
            wire.carry(rng.randrange(len(wire.flying)), copies=rng.choice([0, 1, 1, 1, 2]))
        else:
            wire.time_out()
    wire.settle()
    assert wire.delivered == [list(range(1000))]
    assert wire.confirmed == [NOTE]
    assert not wire.timers


def test_a_slow_link_never_carries_a_chunk_twice():
    wire = Wire()
    wire.post()
    while not wire.confirmed:
        wire.time_out()
        wire.carry()
    assert wire.chunk_bytes == Parcel.of(WEIGHTS).size


def broken_off(roaming):
    wire = Wire(roaming)
    wire.post("a")
    for _ in range(4):  # The offer, the answer and two chunks.
        wire.carry()
    wire.flying.clear()
    for name, peer in (("a", "to"), ("to", "a")):
        wire.couriers[name].suspend(peer)
        wire.act(name)
    return wire


def test_a_transfer_resumes_after_an_outage():
    wire, size = broken_off(roaming=False), Parcel.of(WEIGHTS).size
    wire.post("a")
    wire.settle()
    assert wire.records == [("a", 0, 600, "interrupted"), ("a", 600, size - 600, "complete")]
    assert wire.delivered == [list(range(1000))]


def test_only_a_roaming_receiver_resumes_from_another_sender():
    for roaming, offset in ((True, 600), (False, 0)):
        wire = broken_off(roaming)
        wire.post("b")
        wire.settle()
        assert wire.records[-1][:2] == ("b", offset)
        assert wire.delivered == [list(range(1000))]


def test_on_a_link_of_unknown_speed_a_chunk_comes_to_take_at_most_two_seconds():
    def second_window(seconds):
        courier = Courier(Chunks(2**16, adapt=True))
        courier.post("link", "to", NOTE, Parcel(10**8))
        for attempt, (offset, now) in enumerate(((0, 0.0), (2**18, seconds))):
            courier.translate(Received("link", "to", Want(1, attempt, offset)), now)
        return courier.actions[-1].message.piece.length

    assert [second_window(seconds) for seconds in (0.001, 1, 7, 1000)] == [2**20, 2**18, 2**16, 2**12]
