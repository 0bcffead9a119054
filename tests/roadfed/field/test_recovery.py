"""Crashes on a testbed of real processes."""

import asyncio
import time

import pytest

from broker.mqtt import quietly
from roadfed import InputError
from roadfed.field import control, testbed
from roadfed.field import crew as crews
from roadfed.field.account import Account
from roadfed.field.bundle import Bundle
from roadfed.field.orders import orders
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.scribe import Scribe
from tests.roadfed.field.drill import Drill
from tests.roadfed.field.lab import Lab, on_loopback


def test_a_run_survives_kill_9_of_the_broker_an_rsu_a_vehicle_and_the_cloud_and_counts_nothing_twice(
    tmp_path,
):
    with Drill(tmp_path, {"pole": {"rsus": ["r0", "r1"]}, "cars": {"vehicles": 4}}, rounds=60) as drill:
        drill.begin()
        for victim in ("broker", "pole", "cars", "cloud"):
            time.sleep(0.06)
            drill.kill_broker("server") if victim == "broker" else drill.kill(victim)
            drill.go_on(3)
        drill.finish()
        summary, _ = drill.audit()
    assert summary["updates_accepted"] > 200
    assert summary["machines_missing"].keys() <= {"pole", "cars"}
    assert "Resuming" in drill.log("cloud")


def test_a_resumed_run_keeps_its_ledgers_and_a_borrowed_name_gets_nobody_round_the_cap(tmp_path, toy):
    def account(run, first_life, **settings):
        private = {"privacy__mechanism": "laplace", "privacy__epsilon": 3, "privacy__participations": 2}
        cast = Cast(toy(**private | settings, training__learning_rate=0.1), True)
        order = orders(cast, run * 12, first_life * 12, {"car": ["vehicle:v0"]}, 1.0, True)["car"]
        own = Account(Bundle(lab.bundle("car")), control.decode_from_operator(order))
        own.check(cast, ["v0"])
        return own, cast.ledger("vehicle:v0", own.recall)

    lab = Lab(tmp_path, {"server": on_loopback(central=True), "car": {"vehicles": ["v0"], "epsilon": 5}})
    own, ledger = account("a", "a")
    for round in (1, 2):
        own.persist(*ledger.charge(ledger.price_of_update(round, None))[0])
    assert account("b", "a", training__rounds=99)[1].is_spent
    for change in ({"privacy__participations": 99}, {"seed": 7}):
        with pytest.raises(InputError, match="began this run with other settings"):
            account("b", "a", **change)
    for names, change in (("aa", {"seed": 7}), ("bb", {}), ("bc", {})):
        with pytest.raises(InputError, match="has spent 3 in earlier runs"):
            account(*names, **change)


def test_a_machine_that_a_resumed_run_never_hears_counts_as_having_spent_its_budget(tmp_path, toy):
    async def resume(first_life):
        crew, scribe = crews.TestbedCrew(testbed.Testbed(lab.path), True, 0), Scribe(Journal())
        crew.brief(
            Cast(toy(privacy__mechanism="laplace", privacy__epsilon=2), True, casting=crew.casting),
            scribe,
            1.0,
        )
        with pytest.raises(InputError, match="not ready"):
            await crew.assemble("a" * 12, first_life * 12)
        await crew.dismiss()
        crew.assume_the_worst()
        return {holder: [level for _, level in own] for holder, own in scribe.journal.charges.items()}

    lab = Lab(tmp_path, {"server": on_loopback(central=True), "car": {"vehicles": ["v0"]}})
    assert asyncio.run(quietly(resume("a"))) == {}
    assert asyncio.run(quietly(resume("b"))) == {"vehicle:v0": [2, 2, 2]}
