"""Bad traffic between the operator and the machines."""

import asyncio
import dataclasses
import math

import numpy as np
import pytest

from broker.chunks import Chunks
from broker.errors import ProtocolError
from broker.messages import Plan
from broker.mosquitto import mosquitto
from broker.mqtt import client_for, quietly
from broker.parcel import pack_arrays
from broker.records import Answered, Charged, HandedOver, Learnt, Refused, TransferEnded, UpdateSeen, Worked
from roadfed.field import control, crew, part, testbed
from roadfed.field.bundle import Bundle
from roadfed.field.control import Pulse, Report
from roadfed.field.orders import orders
from roadfed.field.witness import Witness
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.scribe import Scribe
from scenarios.stage import RunClock
from tests.broker.test_host import until
from tests.roadfed.field.lab import Lab, on_loopback

RUN, LIFE = "a" * 12, "b" * 12
REPORT = Report(RUN, 0.0, LIFE, "ready", "", "", 0.0, "cpu", {}, (), (0, 0, 0), 0, ())
PRIVATE = {"privacy__mechanism": "gaussian", "privacy__epsilon": 3, "privacy__participations": 3}
V, R = "vehicle:v0", "rsu:r0"


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path, {"server": on_loopback(central=True, rsus=["r0"]), "car": {"vehicles": ["v0"]}})


@pytest.fixture
def order(toy):
    return control.decode_from_operator(orders(Cast(toy(), True), RUN, RUN, {"car": [V]}, 1.0, True)["car"])


def test_records_that_cannot_be_true_are_not_believed(toy):
    witness, seen = Witness(Cast(toy(**PRIVATE), True)), UpdateSeen(1, V, R, "late")
    transfer = TransferEnded(1, R, 5, 0, 5, 0.1, "complete")
    answer = Answered(R, 1, 0, 0.1, pack_arrays({"outputs": np.zeros((1, 3), np.float32)}))
    for sound, changes in (
        (seen, [{"fate": "accepted"}, {"vehicle": "vehicle:v1"}, {"rsu": "rsu:x"}, {"round": -1}]),
        (seen, [{"round": 2**63}, {"weight": math.nan}, {"trust": math.inf}, {"detail": "x" * 2001}]),
        (transfer, [{"sender": "=cmd"}, {"bytes": 6}, {"start": -math.inf}]),
        (answer, [{"question": 200}, {"outputs": b"x"}, {"outputs": pack_arrays({"outputs": np.zeros(9)})}]),
        (Charged((3.0, 1.0)), [{"levels": own} for own in ((math.nan,), (0.0,), (3.1,), (3.0,) * 4)]),
        (HandedOver(R), [{"rsu": V}]),
        (Worked("train", 1.0, 1.0), [{"seconds": math.nan}]),
        (Refused("flood", "x"), [{"count": -5}]),
    ):
        assert witness.believes(V, sound)
        assert [c for c in changes if witness.believes(V, dataclasses.replace(sound, **c))] == []
    assert not witness.believes(R, Charged((3.0,)))


def test_a_lesson_that_the_operator_could_never_take_again_is_not_believed(toy):
    cast = Cast(toy(edge__mode="train", training__epochs=2, training__batch_size=10), True)
    believed = [Witness(cast).believes(R, Learnt(Plan(1, n, 10, 0.1, 0.0), 0, 1.0)) for n in (2, 10**9)]
    assert believed == [True, False]


@pytest.mark.parametrize(
    "change",
    [
        {"speed": math.inf},
        {"chunks": Chunks(0)},
        {"reach": math.nan},
        {"run": "../x"},
        {"holders": (1,) * 10**6},
    ],
)
def test_an_order_that_no_run_could_follow_is_refused(order, change):
    with pytest.raises(ProtocolError, match=next(iter(change))):
        control.decode_from_operator(control.encode(dataclasses.replace(order, **change)))


def test_a_report_holds_no_more_than_the_operator_takes():
    entries = ((V, 1.0, Charged((3.0,) * 1000)),) * 2000
    taken = control.decode_report(control.encode_report(dataclasses.replace(REPORT, entries=entries))).entries
    assert 50 < len(taken) < 2000
    assert taken == entries[: len(taken)]


def test_records_that_the_operator_does_not_take_are_bounded_and_no_charge_is_lost(lab, order, monkeypatch):
    async def unheard():
        own = part.Part(Bundle(lab.bundle("car")), order, asyncio.Event())
        for entry in [HandedOver(R)] * 500 + [Charged((1.0,))]:
            own._record(V, 0.0, entry)
        # Another life's count, and more than there are.
        for heard in (("c" * 12, 50), (own.life, 10**9)):
            own.hear(Pulse(RUN, 0.0, None, False, {"car": heard}))
        assert (len(own.entries), own.entries[-1][2]) == (101, Charged((1.0,)))
        assert "later ones are dropped" in own.troubles[0]
        own.hear(Pulse(RUN, 0.0, None, True, {"car": (own.life, 101)}))
        assert own.entries == []

    monkeypatch.setattr(part, "MOST_UNREPORTED", 100)
    asyncio.run(unheard())


def test_the_operator_counts_a_machines_bad_reports_and_goes_on_hearing_it(lab, toy, monkeypatch, caplog):
    async def operate():
        assembling = asyncio.ensure_future(machines.assemble(RUN, RUN))
        server, car = (Bundle(lab.bundle(name)) for name in lab.machines)
        async with (
            client_for(server.login("machine:server", server.brokers()[0]), "server") as one,
            client_for(car.login("machine:car", car.brokers()[0]), "car") as other,
        ):

            async def say(payload=None, **changes):
                payload = payload or control.encode(dataclasses.replace(REPORT, **changes))
                await other.publish(control.topic("cloud", "machine:car"), payload, qos=1)

            while not assembling.done():
                await one.publish(control.topic("cloud", "machine:server"), control.encode(REPORT), qos=1)
                await say()
                await asyncio.sleep(0.05)
            machines.start(RunClock(1.0))
            for payload in (
                b"\xc1",
                control.encode(Pulse(RUN, 0.0, None, True, {})),
                b"\x91" * 999 + b"\x01",
            ):
                await say(payload)
            await say(clock=math.nan)
            lies = (
                (R, 0.1, HandedOver(R)),
                (V, 0.1, UpdateSeen(1, V, R, "accepted")),
                (V, 0.1, Charged((1.0,))),
            )
            for number in range(300):
                await say(life=f"{number:012x}", troubles=(f"\x1b[2J{number}",))
            await say(life="c" * 12, state="running", entries=(*lies, (V, 1e300, Worked("train", 1.0, 1.0))))
            await until(lambda: any(isinstance(entry, Worked) for *_, entry in records))
            await say(life="c" * 12, state="done", first=4)
            done = control.encode(dataclasses.replace(REPORT, state="done"))
            await one.publish(control.topic("cloud", "machine:server"), done, qos=1)
            await machines.dismiss()

    records, scribe = [], Scribe(Journal())
    monkeypatch.setattr(scribe, "record", lambda *told: records.append(told))
    machines, home = crew.TestbedCrew(testbed.Testbed(lab.path), False, 20), lab.bundle("server")
    machines.brief(Cast(toy(), True, casting=machines.casting), scribe, 1.0)
    with mosquitto(
        (home / "broker/mosquitto.conf").read_text(), Bundle(home).manifest.broker.port, home=home
    ):
        asyncio.run(quietly(operate()))
    refused = [
        entry.reason for *_, entry in records if isinstance(entry, Refused) for _ in range(entry.count)
    ]
    assert sorted(refused) == ["invalid"] * 3 + ["malformed"] * 3 + ["too-large"]
    assert [when < 100 for _, when, entry in records if not isinstance(entry, Refused)] == [True]
    assert scribe.journal.machines == {}
    assert (len(caplog.records) <= 101, "\x1b[2J" in "".join(caplog.messages)) == (True, False)
