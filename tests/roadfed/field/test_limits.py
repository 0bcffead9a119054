"""What a machine decides for itself: its own data, its privacy cap, and how its vehicles find an RSU."""

import asyncio
import functools
import json
import operator
import os
import shutil
import socket
import subprocess
import threading
import time

import numpy as np
import pytest
import torch

from broker.mosquitto import free_port
from roadfed import InputError, run
from roadfed.field.locating import PATIENCE, Fix, Gpsd, Seeker
from roadfed.running import Where, attempt
from tests.roadfed.field.lab import Lab, on_loopback

PRIVATE = {"privacy__mechanism": "gaussian", "privacy__records": 100}


@pytest.fixture(scope="module")
def lab(tmp_path_factory, toy_files):
    """Two vehicles whose own labels are those of the scenario's data, moved on by one."""
    folder, toy = tmp_path_factory.mktemp("limits"), np.load(toy_files["data.source"])
    for name, rows in (("a", slice(100)), ("b", slice(100, 400))):
        np.savez(folder / f"{name}.npz", x_train=toy["x_train"][rows], y_train=(toy["y_train"][rows] + 1) % 3)
    own = {"vehicles": ["a", "b"], "data": str(folder / "{name}.npz"), "locate": "reachability"}
    with Lab(folder, {"server": on_loopback(central=True, rsus=["r0", "r1"]), "cars": own}) as lab:
        lab.give(toy_files["model.name"].removesuffix(":build"))
        lab.start()
        yield lab


def test_vehicles_learn_from_their_own_data_and_spread_over_the_rsus_that_answer(lab, toy, toy_files):
    result = run(toy(training__rounds=5), testbed=lab.path)
    test = np.load(toy_files["data.source"])
    predicted = result.model(torch.from_numpy(test["x_test"])).argmax(1).numpy()
    assert (predicted == (test["y_test"] + 1) % 3).mean() > 0.85
    assert result.updates.groupby("vehicle").weight.first().to_dict() == {"a": 100, "b": 300}
    assert result.vehicles.samples.tolist() == [100, 300]
    assert set(result.updates.rsu) == {"r0", "r1"}
    assert (result.summary["coverage"], len(result.contacts)) == (None, 0)


def test_an_rsu_weighs_own_data_as_the_cloud_does(lab, toy):
    updates = run(toy(training__edge_rounds=2, data__samples_per_vehicle=20), testbed=lab.path).updates
    assert set(zip(updates.vehicle, updates.weight, strict=True)) == {("a", 100), ("b", 300)}


def test_a_privacy_cap_holds_over_all_runs_whatever_the_operator_sends(lab, toy, tmp_path):
    manifest = lab.bundle("cars") / "bundle.toml"
    manifest.write_text(manifest.read_text().replace("[limits]", "[limits]\nepsilon = 5"))
    time.sleep(1.5)

    def refusal(**settings):
        with pytest.raises(InputError, match="cars cannot take part") as raised:
            run(toy(**settings), testbed=lab.path)
        return str(raised.value)

    assert "no privacy.mechanism" in refusal()
    assert "asks for 6" in refusal(**PRIVATE, privacy__epsilon=6)
    assert "delta 0.0001" in refusal(**PRIVATE, privacy__delta=0.01)
    assert "do not play attackers" in refusal(**PRIVATE, attack__kind="noise-hiding", attack__share=1)
    attempt(
        toy(**PRIVATE, data__source="mnist-sample", model__name="mlp"),
        None,
        Where(testbed=lab.path, own_data=False),
        None,
    )
    first = run(toy(**PRIVATE, privacy__epsilon=3), tmp_path, testbed=lab.path)
    assert (first.summary["noise"], first.summary["epsilon"]) == ("system", pytest.approx(3, abs=0.01))
    assert set(first.updates.weight) == {100}
    assert not (tmp_path / "ledgers").exists()
    assert "a has spent 3 in earlier runs" in refusal(**PRIVATE, privacy__epsilon=3)
    assert (
        run(toy(privacy__mechanism="lrp-laplace", privacy__epsilon=2), testbed=lab.path).summary["epsilon"]
        == 2
    )
    ledgers = sorted((lab.bundle("cars") / "state/ledgers").glob("*/a-*.json"))
    assert sorted(json.loads(path.read_text())["terms"]["epsilon"] for path in ledgers) == [2, 3]
    ledgers[0].write_text("{")
    assert "is damaged" in refusal(**PRIVATE, privacy__epsilon=0.1)


def test_a_seeker_keeps_the_rule_of_contacts():
    seeker = Seeker(reach=300, nearer=0.6)
    course = [seeker.choose({"a": abs(x - 300), "b": abs(x - 700)}, True, 0) for x in (-1, 0, 549, 551, 1001)]
    assert course == [None, "a", "a", "b", None]


def test_a_seeker_tries_each_silent_rsu_in_turn_and_stays_with_one_that_answers():
    seeker, everywhere, step = Seeker(np.inf, 0), dict.fromkeys("abc", 0.0), PATIENCE + 0.1
    assert [seeker.choose(everywhere, False, n * step) for n in range(5)] == list("abcab")
    assert {seeker.choose(everywhere, True, n * step) for n in range(5, 20)} == {"b"}


def nmea(latitude):
    """Northwards at 20 knots, at 8 degrees east."""
    place, now = f"{int(latitude):02}{latitude % 1 * 60:08.5f},N,00800.00000,E", time.gmtime()
    bodies = (
        f"GPGGA,{time.strftime('%H%M%S', now)}.00,{place},1,08,0.9,100.0,M,47.0,M,,",
        f"GPRMC,{time.strftime('%H%M%S', now)}.00,A,{place},20.0,0.0,{time.strftime('%d%m%y', now)},,,A",
    )
    return "".join(
        f"${body}*{functools.reduce(operator.xor, body.encode()):02X}\r\n" for body in bodies
    ).encode()


@pytest.fixture
def gpsd():
    """A real gpsd, fed by a receiver that is wherever the test puts it."""
    program = shutil.which("gpsd", path=os.environ["PATH"] + ":/usr/sbin")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("gpsd is not installed")
    state = {"latitude": 50.0, "port": free_port()}

    def feed():
        with receiver.accept()[0] as line:
            while process.poll() is None:
                line.send(nmea(state["latitude"]))
                time.sleep(0.1)

    with socket.create_server(("127.0.0.1", 0)) as receiver:
        source = f"tcp://127.0.0.1:{receiver.getsockname()[1]}"
        with subprocess.Popen([program, "-N", "-n", "-b", "-S", str(state["port"]), source]) as process:
            threading.Thread(target=feed, daemon=True).start()
            yield state
            process.terminate()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_vehicle_follows_gpsd_from_one_rsu_to_the_next(gpsd, tmp_path, toy, toy_files):
    async def first_fix():
        receiver = Gpsd(gpsd["port"], lambda _: None)
        listening = asyncio.ensure_future(receiver.listen())
        while not (receiver.fix and receiver.fix.velocity):
            await asyncio.sleep(0.05)
        listening.cancel()
        return receiver.fix

    fix = asyncio.run(asyncio.wait_for(first_fix(), 20))
    assert (fix.latitude, fix.longitude, fix.velocity) == pytest.approx((50, 8, 10.29j), abs=0.01)
    # The first in the list is not the nearest, and the two are 1.1 km apart.
    machines = {
        "north": on_loopback(central=True, rsus=["north"], position=[50.01, 8]),
        "south": {
            "rsus": ["south"],
            "position": [50, 8],
            "vehicles": ["car"],
            "locate": "gpsd",
            "gpsd_port": gpsd["port"],
        },
    }
    with Lab(tmp_path, machines) as lab:
        lab.give(toy_files["data.source"], toy_files["model.name"].removesuffix(":build"))
        lab.start()
        drive = {"radio__kind": "disc", "training__rounds": 25, "training__epochs": 30}
        result = run(toy(**drive), testbed=lab.path, on_round=lambda _: gpsd.update(latitude=50.0095))
    assert result.updates.query("fate == 'accepted'").rsu.iloc[[0, -1]].tolist() == ["south", "north"]
    assert result.summary["handovers"] == 1


def test_an_offset_in_metres_is_right_across_the_date_line():
    assert Fix(60.001, -179.999, 0j, 0).offset(60, 179.999) == pytest.approx(111.2 + 111.2j, abs=0.1)


def test_one_file_cannot_be_a_vehicles_in_one_run_and_an_rsus_in_the_next_and_no_refusal_quotes_it(
    toy, tmp_path
):
    np.savez(tmp_path / "own.npz", x_train=np.full((9, 1, 28, 28), 346.14), y_train=np.zeros(9))
    both = on_loopback(central=True, rsus=["r"], vehicles=["v"], data=str(tmp_path / "own.npz"))
    with Lab(tmp_path, {"board": both | {"epsilon": 3}}) as lab:
        lab.start()
        scenario = toy(data__source="mnist-sample", model__name="mlp", **PRIVATE)
        with pytest.raises(InputError, match="Put {name} in data"):
            run(scenario, testbed=lab.path)
        manifest = lab.bundle("board") / "bundle.toml"
        manifest.write_text(manifest.read_text().replace("own.npz", "{name}.npz"))
        (tmp_path / "own.npz").rename(tmp_path / "v.npz")
        time.sleep(1.5)
        with pytest.raises(InputError, match="Its own log says why") as raised:
            run(scenario, testbed=lab.path)
        assert ("346" in str(raised.value), "346" in lab.log("board")) == (False, True)
