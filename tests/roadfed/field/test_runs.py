"""Runs on a testbed of separate processes, on three Mosquittos with mutual TLS."""

import json
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest

from roadfed import InputError, Scenario, predict, run
from roadfed.field import status
from roadfed.field.membership import add, revoke
from tests.roadfed.field.lab import ROADFED, Lab, on_loopback


@pytest.fixture(scope="module")
def lab(tmp_path_factory, toy_files):
    machines = {
        "server": on_loopback(central=True),
        "north": on_loopback(rsus=["r0"]),
        "south": on_loopback(rsus=["r1"]),
        "first": {"vehicles": ["v0", "v1", "v2"]},
        "second": {"vehicles": ["v3"]},
    }
    with Lab(tmp_path_factory.mktemp("lab"), machines, brokers="per-rsu") as lab:
        lab.give(toy_files["data.source"], toy_files["model.name"].removesuffix(":build"))
        # Vehicles before their RSUs, and the first run begins before any broker is up.
        lab.start(*reversed(lab.machines))
        yield lab


@pytest.mark.parametrize(
    "settings",
    [
        {"data__partition": "dirichlet"},
        {
            "training__algorithm": "rank-vote",
            "attack__kind": "label-flip",
            "attack__share": 0.5,
            "attack__source": 0,
        },
        {"training__compression": "8-bit", "training__edge_rounds": 2, "defence__kind": "median"},
    ],
)
def test_one_provisioning_serves_many_runs_which_give_the_virtual_model(lab, toy, tmp_path, settings):
    real = run(toy(**settings), tmp_path, testbed=lab.path)
    virtual = run(toy(**settings, fleet__vehicles=4, training__engine="serial"))
    assert real.summary["model_sha256"] == virtual.summary["model_sha256"]
    assert real.updates.equals(virtual.updates)
    assert len(pd.read_csv(tmp_path / "transfers.csv")) == len(virtual.transfers)
    assert [real.summary[key] for key in ("mode", "machines_missing", "vehicles_seen")] == ["testbed", {}, 4]
    assert set(real.jobs.query("job == 'train'").node) == {"v0", "v1", "v2", "v3"}


def test_a_vehicle_changes_its_rsu_and_its_broker_in_the_middle_of_a_transfer(lab, tmp_path):
    (tmp_path / "sites.csv").write_text("id,x,y\nr0,0,0\nr1,20,0\n")
    # To and fro between the RSUs four times a second, and then parked.
    stops = [(time / 4, 20 * (time % 2)) for time in range(9)] + [(600, 0)]
    rows = [(f"v{n}", time, x, 5) for n in range(4) for time, x in stops]
    pd.DataFrame(rows, columns=["id", "time", "x", "y"]).to_csv(tmp_path / "trace.csv", index=False)
    settings = {
        "model.name": "mlp",
        "data.samples_per_vehicle": 50,
        "mobility.kind": "trace",
        "mobility.path": tmp_path / "trace.csv",
        "mobility.units": "metres",
        "mobility.silence": 1000,
        "rsus.positions": tmp_path / "sites.csv",
        "radio.kind": "disc",
        "radio.range": 19,
        "radio.hysteresis": 1,
        "radio.chunk_bytes": 1024,
        "training.rounds": 1,
        "training.vehicles_per_round": 4,
        "fleet.vehicles": None,
    }
    result = run(Scenario.load("parked", settings), testbed=lab.path)
    downloads = result.transfers.query("link == 'road' and direction == 'down'").sort_values("end")
    resumed = [
        (before.sender, after.sender)
        for _, legs in downloads.groupby(["round", "receiver"])
        for before, after in zip(legs[:-1].itertuples(), legs[1:].itertuples(), strict=True)
        if before.outcome == "interrupted" and 0 < before.offset + before.bytes == after.offset
    ]
    assert any(before != after for before, after in resumed)
    assert result.rounds.updates.tolist() == [4]


def test_real_boards_join_emulated_vehicles_whose_links_alone_are_slowed(lab, toy):
    slow = {"radio__kind": "disc", "radio__rate_mbps": 0.1, "training__rounds": 2}
    result = run(toy(fleet__vehicles=7, rsus__count=3, **slow), live=True, testbed=lab.path)
    downloads = result.transfers.query("link == 'road' and direction == 'down'")
    seconds, airtime = (
        (downloads.end - downloads.start).groupby(downloads.receiver).min(),
        downloads["size"] / 12_500,
    )
    assert result.rounds.updates.tolist() == [7, 7]
    assert set(result.updates.rsu) == {"r0", "r1", "r2"}
    assert seconds[["v0", "v1", "v2", "v3"]].max() < airtime.max() < seconds[["v4", "v5", "v6"]].min()


def test_an_rsu_of_the_testbed_trains_and_answers(lab, tmp_path):
    quick = {"training.rounds": 2, "edge.interval": 1, "edge.serve_after": 2, "edge.request_every": 0.2}
    np.save(tmp_path / "x.npy", np.zeros((3, 1, 28, 28), np.float32))
    scenario, answers = Scenario.load("parked", quick | {"edge.mode": "train", "model.name": "mlp"}), []
    asker = threading.Thread(target=lambda: answers.append(predict(lab.path, tmp_path / "x.npy", rsu="r1")))
    result = run(
        scenario, tmp_path / "out", testbed=lab.path, on_round=lambda r: r.round == 2 and asker.start()
    )
    asker.join()
    assert len(answers[0]) == 3
    assert set(result.predictions.vehicle) == {"v0", "v1", "v2", "v3"}
    assert set(result.updates.vehicle) == {"r0", "r1"}


def test_a_model_file_that_differs_or_is_missing_is_named_and_no_code_travels(lab, toy, tmp_path):
    proof = tmp_path / "ran"
    code = f"import sys\nif 'node' in sys.argv: open({str(proof)!r}, 'w')\n"
    for name, message in (
        ("toy.py", "Its toy.py is not the same as the operator's"),
        ("new.py", "It has no new.py"),
    ):
        (tmp_path / name).write_text(code + "from learning.models import mlp as build\n")
        with pytest.raises(InputError, match=f"cannot take part. {message}.*deploy DIR --file {name}"):
            run(toy(model__name=f"{tmp_path / name}:build"), tmp_path / "out", testbed=lab.path)
    assert not proof.exists()
    assert not (tmp_path / "out").exists()


def test_a_file_that_a_model_imports_is_checked_and_read_again_once_deployed(lab, toy, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\nfrom own_layers import Squash\n"
        "def build(shape, outputs): return nn.Sequential(nn.Linear(8, 9), Squash(), nn.Linear(9, outputs))"
    )
    scenario = toy(model__name=f"{tmp_path / 'net.py'}:build", fleet__vehicles=4, training__engine="serial")
    for kind in ("ReLU", "Sigmoid"):
        (tmp_path / "own_layers.py").write_text(f"from torch.nn import {kind} as Squash")
        sys.modules.pop("own_layers", None)
        if kind == "Sigmoid":
            with pytest.raises(InputError, match="Its own_layers.py is not the same"):
                run(scenario, testbed=lab.path)
        lab.give(tmp_path / "net.py", tmp_path / "own_layers.py")
        assert (
            run(scenario, testbed=lab.path).summary["model_sha256"] == run(scenario).summary["model_sha256"]
        )
    with pytest.raises(InputError, match="only files can be deployed"):
        run(toy(training__selection=lambda candidates, _: candidates[0]), testbed=lab.path)


def test_other_data_or_another_version_is_named(lab, toy, toy_files, tmp_path, monkeypatch):
    arrays = dict(np.load(toy_files["data.source"]))
    np.savez(tmp_path / "toy.npz", **arrays | {"x_train": arrays["x_train"] + 1})
    with pytest.raises(InputError, match="Its toy.npz does not hold the same records"):
        run(toy(data__source=tmp_path / "toy.npz"), testbed=lab.path)
    monkeypatch.setattr("roadfed.field.control.build", lambda: "9.0.0+0")
    with pytest.raises(InputError, match=r"It has roadfed 0\.1\.0\+\w+, and the operator has 9\.0\.0"):
        run(toy(), testbed=lab.path)
    assert "deploy again" in status.describe(status.status(lab.path))


def test_a_machine_stops_cleanly_in_mid_run_and_joins_again(lab, toy):
    def restart():
        codes.append(lab.stop("second"))
        lab.start("second")

    def watch(done):
        counts.append(done.updates)
        if done.round == 2:
            thread.start()
        if counts.count(3) > 2 and done.updates == 4:
            raise KeyboardInterrupt

    codes, counts, thread = [], [], threading.Thread(target=restart)
    with pytest.raises(KeyboardInterrupt):
        run(toy(training__rounds=1000, training__epochs=100), testbed=lab.path, on_round=watch)
    assert codes == [0]
    assert "Traceback" not in lab.log("second")


def test_the_timing_study_on_a_testbed(lab, tmp_path):
    command = [*ROADFED, "timing", "--testbed", lab.path, "--out", tmp_path, "--repeats", "1", "--json"]
    settings = ["--set", "training.rounds=2", "--set", "data.samples_per_vehicle=10"]
    table = pd.DataFrame(
        json.loads(subprocess.run(command + settings, stdout=subprocess.PIPE, check=True).stdout)
    )
    rounds = table.query("measure == 'round'")
    assert rounds[["boards", "clients", "count"]].values.tolist() == [[1, 1, 2], [2, 2, 2]]
    assert (table["median"] > 0).all()


def test_a_second_node_process_on_one_bundle_is_refused(lab):
    done = subprocess.run([*ROADFED, "node", lab.bundle("first")], capture_output=True, text=True)
    assert (done.returncode, "running already" in done.stderr) == (2, True)


def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        other = Lab(tmp_path, {"server": on_loopback(central=True, port=taken.getsockname()[1])})
        done = subprocess.run([*ROADFED, "node", other.bundle("server")], capture_output=True, text=True)
    assert (done.returncode, "Address already in use" in done.stderr) == (2, True)


def test_a_node_imports_neither_the_world_nor_the_reports():
    heavy = (
        "pandas",
        "loky",
        "cloudpickle",
        "plotly",
        "pyproj",
        "simpy",
        "scipy",
        "cryptography",
        "scenarios.world",
    )
    code = f"import sys, roadfed.cli, roadfed.field.agent; print([n for n in {heavy} if n in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_a_vehicle_is_added_and_revoked_while_the_nodes_run(lab, toy):
    def vehicles():
        return set(run(toy(training__rounds=1), testbed=lab.path).updates.vehicle)

    assert all(outcome.done for outcome in add(lab.path, "=new/+", "second").values())
    assert vehicles() == {"v0", "v1", "v2", "v3", "=new/+"}
    assert all(outcome.done for outcome in revoke(lab.path, "v1").values())
    time.sleep(1)
    assert vehicles() == {"v0", "v2", "v3", "=new/+"}
    assert lab.log("north").count("The broker listens") == 2


def test_status_shows_each_machine_and_a_run_goes_on_without_a_silent_one(lab, toy, caplog):
    figures = status.status(lab.path)
    assert status.is_well(figures)
    assert abs(figures["machines"]["first"]["clock_ahead"]) < 1
    lab.stop("second")
    figures = status.status(lab.path)
    assert [name for name, own in figures["machines"].items() if own["state"] != "waiting"] == ["second"]
    summary = run(toy(), testbed=lab.path, wait=2).summary
    assert summary["machines_missing"] == {"second": "it does not answer"}
    assert "Starting without 1" in caplog.text
    assert summary["connect_seconds"] < 10
    lab.stop("first")
    with pytest.raises(InputError, match="not ready after 1 s. first: it does not answer"):
        run(toy(), testbed=lab.path, wait=1)
