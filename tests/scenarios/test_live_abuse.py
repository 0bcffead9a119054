"""A live run on real Mosquitto, in which one vehicle is a client that sends all that is wrong."""

import json
import queue
import subprocess
import sys

import msgpack
import numpy as np
import paho.mqtt.client as paho
import pandas as pd
import psutil

from broker import messages as m
from broker.codec import decode, encode
from broker.mosquitto import LIMITS, free_port, mosquitto
from broker.parcel import Piece, pack_arrays
from roadfed import run
from scenarios.cast import Cast

ME, RSU = "vehicle:v3", "rsu:r0"
WITHOUT_ME = f"import roadfed.cli, scenarios.live; scenarios.live.Crew.nodes = {{{ME!r}}}; roadfed.cli.main()"


class Rogue:
    def __init__(self, port):
        self.heard, self.run, self.serial, self._inbox = [], None, 0, queue.Queue()
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self.client.on_message = lambda _, __, message: self._inbox.put((message.topic, message.payload))
        self.client.connect("127.0.0.1", port)
        self.client.subscribe("roadfed/#")
        self.client.loop_start()

    def until(self, wanted):
        while True:
            self.heard.append(self._inbox.get(timeout=60))
            if found := wanted(*self.heard[-1]):
                return found

    def await_message(self, wanted):
        return self.until(
            lambda topic, payload: topic.endswith(f"/{ME}/{RSU}") and wanted(own := decode(payload)) and own
        )

    def publish(self, topic, payload, retain=False):
        self.client.publish(topic, payload, 1, retain).wait_for_publish(60)

    def say(self, payload, sender=ME, retain=False):
        self.publish(f"roadfed/{self.run}/road/{RSU}/{sender}", payload, retain)

    def offer(self, note, size=0):
        self.serial += 1
        self.say(encode(m.Offer(self.serial, 0, size, note)))

    def invited(self, after):
        offer = self.await_message(lambda own: isinstance(own, m.Offer) and own.note.plan.round > after)
        self.say(encode(m.Done(offer.serial)))
        return offer.note.plan.round

    def upload(self, round, arrays, samples=10, only=None):
        self.offer(m.Update(round, samples), len(data := pack_arrays(arrays)))
        self.await_message(lambda own: own == m.Want(self.serial, 0, 0))
        self.say(encode(m.Chunk(self.serial, 0, Piece.of(data[:only]))))


def test_each_kind_of_bad_message_is_counted_and_the_run_finishes_in_bounded_memory(toy, tmp_path):
    scenario = toy(fleet__vehicles=4, rsus__count=1, training__rounds=12, training__deadline=5)
    blank, port, out = dict(Cast(scenario).learner.blank_upload), free_port(), tmp_path / "out"
    (tmp_path / "run.toml").write_text(scenario.toml())
    command = ["run", tmp_path / "run.toml", "--broker", url := f"127.0.0.1:{port}", "--out", out]
    with mosquitto(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n{LIMITS}", port):
        rogue = Rogue(port)
        assert run(scenario, broker=url).summary["messages_refused"].keys() <= {"duplicate"}
        rogue.publish("roadfed/end", b"")
        rogue.until(lambda topic, _: topic == "roadfed/end")
        # The broker is left with the last message on each topic of that earlier run.
        earlier = {topic: payload for topic, payload in rogue.heard if payload}
        for topic, payload in earlier.items():
            rogue.publish(topic, payload, retain=True)
        with subprocess.Popen(
            [sys.executable, "-c", WITHOUT_ME, *command], stderr=subprocess.PIPE, text=True
        ) as live:
            try:
                growth = abuse(rogue, earlier, blank, psutil.Process(live.pid))
                log = live.communicate(timeout=120)[1]
            finally:
                live.kill()
                rogue.client.disconnect()
    summary, updates = json.loads((out / "summary.json").read_text()), pd.read_csv(out / "updates.csv")
    refused, accepted = summary["messages_refused"], updates.query("fate == 'accepted'")
    assert (live.returncode, summary["rounds"], summary["accuracy"] > 0.8) == (0, 12, True)
    exactly = {"malformed": 4, "too-large": 3, "stranger": 2, "unexpected": 1, "invalid": 3}
    assert {reason: refused[reason] for reason in exactly} == exactly
    assert refused.keys() >= {"sample-count", "old-round", "replay", "stray-chunk", "cut-off", "flood"}
    assert refused["corrupt"] + refused["flood"] == 1 + 200
    assert all(f"as {reason}" in log for reason in (*exactly, "sample-count", "replay", "corrupt", "flood"))
    assert not accepted.duplicated(["round", "vehicle"]).any()
    assert accepted.query("vehicle == 'v3'").weight.tolist() == [
        accepted.query("vehicle != 'v3'").weight.max()
    ]
    # Nothing that the earlier run left behind has arrived.
    first_round = pd.read_csv(out / "rounds.csv").simulated_seconds[0]
    assert set(pd.read_csv(out / "refusals.csv").query(f"first < {first_round}").reason) - {"duplicate"} == {
        "sample-count"
    }
    assert growth < 60e6


def abuse(rogue, earlier, blank, process):
    """Returns how far the run's memory has grown."""
    rogue.run = rogue.until(
        lambda topic, _: topic.endswith(f"/all/{RSU}") and topic not in earlier and topic.split("/")[1]
    )
    rogue.heard.clear()
    rogue.offer(m.Hello(0, False))
    round = rogue.invited(0)
    rogue.upload(round, blank, samples=2**52)
    round, captured = rogue.invited(round), rogue.heard.copy()
    rogue.upload(round, {name: np.full_like(own, np.nan) for name, own in blank.items()})
    round, before = rogue.invited(round), process.memory_info().rss
    rogue.upload(round, {name: own.T for name, own in blank.items()})
    round = rogue.invited(round)
    rogue.offer(m.Update(round, 10), 2**31 - 1)
    round = rogue.invited(round)
    rogue.offer(m.Update(1, 10), 999)
    hello = encode(m.Offer(1, 0, 0, m.Hello(0, False)))
    for payload in (
        *(
            hello[:-3],
            b'{"speed": 50}',
            msgpack.packb([2, {}]),
            msgpack.packb([1, {"kind": "Done", "serial": "1"}]),
        ),
        encode(m.Chunk(1, 0, Piece.of(bytes(300))))[:-1] + b"\x01",
        encode(m.Offer(99, 0, 0, m.Close(round))),
        b"\x91" * 1000 + b"\x01",
    ):
        rogue.say(payload)
    rogue.say(bytes(2_000_001), "vehicle:long")
    rogue.say(msgpack.packb([{}] * 1_900_000), "vehicle:maps")
    for stranger in ("vehicle:nobody", "all"):
        rogue.say(hello, stranger)
    for topic, payload in captured:
        rogue.publish(topic, payload)
    # A transfer that never ends keeps this round open while 200 MB arrive.
    rogue.client.unsubscribe("roadfed/#")
    rogue.client.subscribe(f"roadfed/+/road/{ME}/+")
    rogue.upload(round, blank, only=300)
    peak = before
    for _ in range(200):
        rogue.say(encode(m.Chunk(1, 0, Piece.of(bytes(10**6))))[:-1] + b"\x01", "vehicle:loud")
        peak = max(peak, process.memory_info().rss)
    rogue.invited(round)
    peak = max(peak, process.memory_info().rss)
    rogue.say(b"")
    return peak - before
