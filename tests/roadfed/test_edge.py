"""The edge service, forecasts, and predictions from a folder or a live RSU."""

import json
import stat
import threading
import time

import numpy as np
import pandas as pd
import pytest
import torch

from learning.data import load_data
from roadfed import InputError, Scenario, check, predict, run
from roadfed.asking import LIVE_FILE
from roadfed.folder import csv_of

QUICK = {"training.rounds": 6, "fleet.vehicles": 5, "edge.interval": 3, "edge.stream_seconds": 10}


def forecast(**more):
    return Scenario.load("traffic-forecast", QUICK | {k.replace("__", "."): v for k, v in more.items()})


def serving(toy, **more):
    return toy(**{"edge__mode": "train", "edge__interval": 1, "edge__request_every": 0.5} | more)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return run(forecast(), tmp_path_factory.mktemp("forecast"))


def test_each_junction_gets_an_rsu_and_the_forecast_beats_the_naive_ones(result):
    groups, errors = result.groups, result.summary["errors"]
    assert result.updates.groupby("round")["vehicle"].apply(list).tolist() == [["r0", "r1", "r2", "r3"]] * 6
    assert (groups["model"] < groups[["last_step", "last_week"]].min(axis=1)).all()
    assert errors["model"] == pytest.approx(result.summary["mae"])
    assert errors["model"] != errors["alone"] < errors["last_step"]
    assert (result.summary["accuracy"], result.rounds["mae"].iloc[-1]) == (None, result.summary["mae"])


def test_an_rsu_with_no_others_is_the_same_as_training_alone():
    errors = run(forecast(rsus__count=1, training__rounds=2)).summary["errors"]
    assert errors["model"] == pytest.approx(errors["alone"])


def test_rsus_weigh_more_as_their_records_arrive(result):
    weights = result.updates.query("vehicle == 'r0'")["weight"].tolist()
    assert weights == sorted(weights)
    assert weights[0] < 0.65 * weights[-1]


def test_vehicles_are_answered_in_every_round_and_the_answers_improve():
    result = run(forecast(edge__request_every=0.1))  # enough questions for a mean in each round
    errors = result.predictions.groupby("round")["error"].mean()
    assert errors.index.tolist() == [1, 2, 3, 4, 5, 6]
    assert errors.iloc[-3:].mean() < errors.iloc[0]
    assert result.predictions["seconds"].between(0.001, 0.01).all()


def test_the_time_rule_the_data_rule_and_the_target(toy):
    timed = run(serving(toy, edge__interval=2.5)).rounds
    assert timed["simulated_seconds"].tolist() == pytest.approx([2.5, 5, 7.5], abs=0.05)
    # 280 of the 560 records arrive in 28 s.
    arriving = {"edge__history": 0.5, "edge__stream_seconds": 28, "edge__interval": 100}
    by_data = run(serving(toy, edge__new_records=50, **arriving)).rounds
    assert (set(timed["closed_by"]), set(by_data["closed_by"])) == ({"time"}, {"data"})
    assert by_data["simulated_seconds"].iloc[-1] == pytest.approx(15, rel=0.25)
    assert run(serving(toy, training__target_accuracy=0.9, training__rounds=50)).summary["ending"] == "target"
    summary = run(forecast(training__target_mae=15)).summary
    assert (summary["ending"], summary["message"][:22]) == ("target", "Reached an error of 15")


def test_the_drop_rule_calls_the_models_in_when_the_traffic_changes(tmp_path):
    hours = np.arange(4000)
    jitter = np.random.default_rng(0).normal(size=4000) * np.where(hours < 2400, 2, 25)
    counts = 200 + 60 * np.sin(hours * np.pi / 12) + jitter
    pd.DataFrame({"DateTime": 1_600_002_000 + 3600 * hours, "Vehicles": counts, "Junction": 1}).to_csv(
        tmp_path / "counts.csv", index=False
    )
    settings = {"data__validation": 100, "edge__stream_seconds": 100, "edge__interval": 20, "edge__drop": 1}
    rounds = run(forecast(data__source=tmp_path / "counts.csv", training__rounds=3, **settings)).rounds
    # The change is at 77% of the holders' records, which arrive at 54 s.
    assert rounds["closed_by"].tolist() == ["time", "time", "drop"]
    assert 54 < rounds["simulated_seconds"].iloc[-1] < 60


def test_rsus_go_on_answering_with_the_last_model(toy):
    result = run(serving(toy, edge__serve_after=4))
    end, test = result.rounds["simulated_seconds"].iloc[-1], load_data(result.scenario.data.source).test
    late = result.predictions.query("asked > @end + 0.01")
    wrong = result.model(torch.from_numpy(test.x)).argmax(1).numpy() != test.y
    assert (len(late), result.summary["simulated_seconds"]) == (80, pytest.approx(end + 4))
    assert late["error"].tolist() == wrong[late["record"]].tolist()


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("mechanism", ["gaussian", "laplace", "lrp-laplace", "input-laplace"])
def test_rsus_keep_ledgers_as_vehicles_do(toy, tmp_path, mechanism, live):
    settings = {"privacy__mechanism": mechanism, "privacy__epsilon": 30, "privacy__participations": 2}
    stream = {"edge__interval": 0.2, "edge__history": 0.6, "edge__stream_seconds": 0.1}
    summary = run(serving(toy, **settings, **stream), tmp_path, live=live).summary
    ledgers = [json.loads(file.read_text()) for file in sorted((tmp_path / "ledgers").glob("*.json"))]
    assert [(ledger["holder"], len(ledger["charges"])) for ledger in ledgers] == [("r0", 2), ("r1", 2)]
    assert (summary["ending"], summary["rounds"]) == (
        ("budget", 2) if "-" not in mechanism else ("rounds", 3)
    )
    assert 29.5 < summary["epsilon"] <= 30
    assert summary["better_than_chance"]


@pytest.mark.parametrize("mechanism", ["none", "gaussian", "input-laplace"])
def test_the_cloud_waits_for_the_first_records_to_arrive(toy, mechanism):
    stream = {"edge__history": 0, "edge__stream_seconds": 30_000, "edge__request_every": 1000}
    rounds = run(serving(toy, privacy__mechanism=mechanism, **stream)).rounds
    assert rounds["simulated_seconds"][0] > 5
    assert rounds["updates"].min() > 0


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
def test_a_large_budget_does_not_make_the_default_rate_diverge(mechanism):
    summary = run(forecast(privacy__mechanism=mechanism, privacy__epsilon=500, training__epochs=5)).summary
    assert summary["mae"] < 0.8 * summary["errors"]["last_step"]
    assert not run(forecast(privacy__mechanism=mechanism, privacy__epsilon=0.01)).summary[
        "better_than_chance"
    ]


def test_nobody_is_answered_from_a_lesson_that_is_not_paid_for(toy):
    result = run(serving(toy, privacy__mechanism="gaussian", edge__interval=20, training__rounds=1))
    assert result.predictions["error"].mean() > 0.4
    assert result.summary["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"edge__drop": 0.1, "privacy__mechanism": "gaussian"}, "without noise"),
        ({"training__algorithm": "rank-vote"}, "averages models"),
        ({"edge__history": 1, "edge__new_records": 5}, "need records to arrive"),
        ({"rsus__count": 5}, "4 values for 5 holders"),
        ({"training__target_accuracy": 0.9}, "Set training.target_mae"),
        ({"data__partition": "dirichlet"}, "a regression has none"),
        ({"attack__kind": "label-flip", "attack__share": 0.5}, "a regression has none"),
        ({"data__source": "mnist-sample"}, "is not a CSV table"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, problem):
    with pytest.raises(InputError, match=problem):
        check(forecast(**settings))


@pytest.mark.parametrize(
    ("file", "columns"),
    [
        ("junctions_train_aWnotuB.csv", {}),
        ("aveiro_p35_data_time_vehicles.csv", {"data__target": "vehicle", "data__time": "timestamp"}),
    ],
)
def test_real_counts_are_forecast_better_than_by_last_hour_or_last_week(shared, file, columns):
    alone = {"data__group": None} if columns else {}
    errors = run(forecast(data__source=shared / "data/traffic" / file, **columns, **alone)).summary["errors"]
    assert errors["model"] < min(errors["last_step"], errors["last_week"])


def test_a_folder_forecasts_the_hour_after_the_readings(result, tmp_path):
    times = pd.date_range("2030-01-07", periods=8 * 24 + 3, freq="h")
    steady = pd.concat(
        pd.DataFrame({"datetime": times, "junction": j, "vehicles": n}) for j, n in ((1, 20), (2, 900))
    )
    steady.to_csv(tmp_path / "now.csv", sep=";", index=False)
    answers = predict(result.folder, tmp_path / "now.csv")
    assert answers["time"].tolist() == [pd.Timestamp("2030-01-15 03:00")] * 2
    assert answers["prediction"].tolist() == pytest.approx([20, 900], rel=0.3)
    assert csv_of(answers).startswith(b"group,time,prediction\n1,2030-01-15 03:00:00,")


def test_a_folder_classifies_images_however_they_were_saved(tmp_path):
    result = run(
        Scenario.load("rlafl", {"privacy.mechanism": "none", "training.rounds": 2}), tmp_path / "run"
    )
    test = load_data("mnist-sample").test
    np.savez(tmp_path / "bytes.npz", x_test=test.x[:, 0], y_test=test.y)
    np.save(tmp_path / "flat.npy", test.x.reshape(-1, 784) / 255)
    np.save(tmp_path / "one.npy", test.x[0, 0])
    for name in ("bytes.npz", "flat.npy"):
        answers = predict(result.folder, tmp_path / name)
        assert (answers["prediction"] == test.y).mean() == result.summary["accuracy"]
    assert predict(result.folder, tmp_path / "one.npy")["prediction"].tolist() == [answers["prediction"][0]]
    np.save(tmp_path / "small.npy", np.zeros((3, 9, 9)))
    for folder, name, problem in (
        (result.folder, "small.npy", r"takes records of shape \(1, 28, 28\)"),
        (result.folder, "run/rounds.csv", "neither a whole .npy"),
        (tmp_path, "one.npy", "not the folder of a finished run"),
    ):
        with pytest.raises(InputError, match=problem):
            predict(folder, tmp_path / name)


def test_a_live_rsu_answers_while_it_trains_and_afterwards_as_the_folder_does(toy, tmp_path):
    scenario, folder = serving(toy, edge__interval=0.4, edge__serve_after=2), tmp_path / "run"
    test, rounds = load_data(scenario.data.source).test, []
    np.save(inputs := tmp_path / "x.npy", np.tile(test.x, (2, 1)))
    thread = threading.Thread(
        target=run, args=(scenario, folder), kwargs={"live": True, "on_round": rounds.append}
    )
    thread.start()
    while not rounds and thread.is_alive():
        time.sleep(0.01)
    during = predict(folder, inputs, rsu="r1")
    assert len(rounds) < 3
    assert (during["prediction"] == np.tile(test.y, 2)).mean() > 0.8
    assert stat.S_IMODE((folder / LIVE_FILE).stat().st_mode) == 0o600
    with pytest.raises(InputError, match="no RSU r7"):
        predict(folder, inputs, rsu="r7")
    while len(rounds) < 3 and thread.is_alive():
        time.sleep(0.01)
    time.sleep(0.5)
    after = predict(folder, inputs, rsu="r0")
    thread.join()
    pd.testing.assert_frame_equal(after, predict(folder, inputs))
    with pytest.raises(InputError, match="still going"):
        predict(folder, inputs, rsu="r0")


def test_vehicles_learn_a_plain_table(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"speed": rng.uniform(20, 130, 2000), "mass": rng.uniform(900, 2500, 2000)})
    table["litres"] = table["speed"] / 20 + table["mass"] / 500
    table.to_csv(tmp_path / "fuel.csv", index=False)
    settings = {"data.source": tmp_path / "fuel.csv", "data.target": "litres", "model.name": "forecaster"}
    result = run(
        Scenario.load("parked", settings | {"training.epochs": 5, "training.decay": 0.7}), tmp_path / "run"
    )
    answers = predict(result.folder, tmp_path / "fuel.csv")
    assert (answers["prediction"] - table["litres"]).abs().mean() == pytest.approx(
        result.summary["mae"], rel=0.2
    )
    assert result.summary["mae"] < 0.1
