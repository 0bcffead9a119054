"""What a host does with bad and excessive traffic, on real Mosquitto, whatever its node is."""

import asyncio
import time
from collections import Counter

import pytest

from broker import bounds, codec
from broker.contract import Connect, LinkUp, Received, Record, Send, Sent, Started, Subscribe
from broker.endpoint import Endpoint
from broker.errors import ProtocolError
from broker.host import Host, Services
from broker.messages import Chunk, Done, Want
from broker.mosquitto import free_port, mosquitto, private_mosquitto
from broker.mqtt import client_for, quietly
from broker.parcel import Piece
from broker.records import Refused

DONE, CHUNK = codec.encode(Done(1)), Chunk(1, 0, Piece.of(bytes(2**20)))


class Puppet:
    """It keeps its events, and carries out a list of actions that it is fed."""

    def __init__(self):
        self.events = []

    def handle(self, event, now):
        self.events.append(event)
        match event:
            case Started():
                return [Connect("road", "all")]
            case LinkUp():
                return [Subscribe("road", "rsu:r", "+")]
            case list():
                return event
        return []

    def count(self, kind):
        return sum(isinstance(event, kind) for event in self.events)


class Stuck:
    """A shaper whose link carries nothing."""

    def __init__(self):
        self.held, self.latency, self.drop = [], lambda *_: 0, lambda *_: None

    def attaching(self, node):
        return 0

    def carry(self, node, link, upward, topic, size, then):
        self.held.append(size)


class Bench:
    def __init__(self, endpoint, peer, shaper):
        self.node, self.records, self.failures, self._peer = Puppet(), [], [], peer
        calls = lambda *entry: self.records.append(entry[2]), None, self.failures.append, print, None
        self.services = Services("run", lambda *_: endpoint, time.monotonic, *calls, shaper=shaper)
        self.host = Host("rsu:r", self.node, self.services)

    async def say(self, sender, *payloads):
        for payload in payloads[:-1]:
            self._peer.send(f"roadfed/run/road/rsu:r/{sender}", payload, False, None)
        await self._peer.publish(f"roadfed/run/road/rsu:r/{sender}", payloads[-1], qos=1)

    @property
    def refused(self):
        return sum((Counter({entry.reason: entry.count}) for entry in self.records), Counter())


async def until(condition):
    give_up = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < give_up
        await asyncio.sleep(0.01)


@pytest.fixture(scope="module")
def endpoint():
    with private_mosquitto() as endpoint:
        yield endpoint


def on_a_bench(endpoint, test, shaper=None):
    async def main():
        async with client_for(endpoint, "peer") as peer:
            bench = Bench(endpoint, peer, shaper)
            bench.host.feed(Started())
            await until(lambda: bench.host.online)
            await asyncio.sleep(0.1)
            await test(bench)
            bench.host.stop()
            await bench.services.close(3)
        return bench

    bench = asyncio.run(quietly(main()))
    assert bench.failures == []
    return bench


def test_each_bad_payload_is_counted_by_its_reason_and_never_reaches_the_node_or_the_shaper(endpoint):
    async def test(bench):
        corrupt = codec.encode(CHUNK)[:-1] + b"\x01"
        await bench.say("vehicle:a", DONE[:-1], b'{"json": 1}', corrupt, b"\x91" * 999 + b"\x01")
        await bench.say("vehicle:b", bytes(2_000_001))
        for stranger in ("all", "", "vehicle:a b", "x" * 60_000):
            await bench.say(stranger, DONE)
        await bench.say("vehicle:c", DONE)
        await until(lambda: shaper.held)

    bench = on_a_bench(endpoint, test, shaper := Stuck())
    assert bench.refused == {"malformed": 2, "corrupt": 1, "too-large": 2, "stranger": 4}
    assert shaper.held == [len(DONE)]


def test_a_flood_is_cut_short_and_counted_in_few_records_while_another_sender_is_heard(endpoint, monkeypatch):
    async def test(bench):
        for _ in range(10):
            await bench.say("vehicle:loud", *[DONE] * 300)
        await bench.say("vehicle:quiet", DONE)
        await until(lambda: Received("road", "vehicle:quiet", Done(1)) in bench.node.events[-1:])

    monkeypatch.setattr("broker.host.MESSAGES_A_SECOND", 50)
    began, bench = time.monotonic(), on_a_bench(endpoint, test)
    seconds = time.monotonic() - began
    assert bench.node.count(Received) - 1 == 3000 - bench.refused["flood"] <= 50 * (seconds + 1)
    assert len(bench.records) <= seconds + 2


def test_messages_that_a_node_has_asked_for_are_no_flood(endpoint, monkeypatch):
    async def test(bench):
        for window in range(1, 41):
            bench.host.feed([Send("road", "vehicle:a", Want(1, 0, 0))])
            await bench.say("vehicle:a", *[DONE] * 5)
            await until(lambda window=window: bench.node.count(Received) == 5 * window)

    monkeypatch.setattr("broker.host.MESSAGES_A_SECOND", 5)
    assert on_a_bench(endpoint, test).records == []


def test_large_rubbish_uses_up_an_allowance_sooner():
    allowance, reasons = bounds.Allowance(), []
    for _ in range(3):
        with pytest.raises(ProtocolError) as raised:
            allowance.read("vehicle:a", b"\xc1" * 1_500_000, codec.decode)
        reasons.append(raised.value.reason)
    assert reasons == ["malformed", "malformed", "flood"]


def test_a_slow_link_holds_a_bounded_amount_each_way_and_a_dropped_chunk_counts_as_sent(endpoint):
    async def test(bench):
        await bench.say("vehicle:a", *[codec.encode(CHUNK)] * 20)
        bench.host.feed([Send("road", "vehicle:a", CHUNK, paced=True)] * 20)
        await until(lambda: bench.refused["flood"] == 10)

    bench = on_a_bench(endpoint, test, shaper := Stuck())
    # With their headers, 15 chunks of 1 MiB fit in 16 MiB.
    assert (len(shaper.held), bench.node.count(Sent)) == (30, 5)


def test_what_waits_for_the_broker_is_bounded_and_makes_room_once_it_has_gone(endpoint):
    async def test(bench):
        for burst in (1, 2):
            bench.host.feed([Send("road", "vehicle:a", Done(1), paced=True)] * 1200)
            await until(lambda burst=burst: bench.node.count(Sent) == 1200 * burst)

    bench = on_a_bench(endpoint, test)
    assert (bench.refused, bench.services.bytes_sent["rsu"]) == ({"flood": 400}, 2000 * len(DONE))


def test_ever_new_peers_share_one_bound():
    backlog = bounds.Backlog()
    assert sum(bool(backlog.add(str(peer), 2**20)) for peer in range(1000)) == 256


def test_a_nodes_own_refusals_are_batched_cut_short_and_flushed_when_it_stops(endpoint):
    async def test(bench):
        bench.host.feed([Record(Refused("replay", "x" * 999, "y" * 999, 2))] * 500)
        assert len(bench.records) == 1

    first, rest = on_a_bench(endpoint, test).records
    assert (first, rest.count) == (Refused("replay", "x" * 200, "y" * 200, 2), 998)


def test_a_broker_without_limits_passes_on_no_oversize_packet_and_goes_on_delivering(monkeypatch):
    async def test(bench):
        # More than the 20 that Mosquitto would have in flight.
        await bench.say("vehicle:a", *[bytes(20_000)] * 30, DONE)
        await until(lambda: bench.node.count(Received))

    monkeypatch.setattr("broker.mqtt.MAX_PACKET_BYTES", 10_000)
    with mosquitto(f"listener {(port := free_port())} 127.0.0.1\nallow_anonymous true\n", port):
        assert on_a_bench(Endpoint("127.0.0.1", port), test).records == []
