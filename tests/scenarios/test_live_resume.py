"""A live run that goes on after a crash."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import psutil
import pytest

from roadfed import InputError, predict, run
from scenarios.stage import RunClock

PRIVATE = {"privacy__mechanism": "laplace", "privacy__epsilon": 100, "privacy__participations": 50}


def stop_after(round):
    def stop(done):
        if done.round == round:
            raise KeyboardInterrupt

    return stop


def charges(folder):
    ledgers = [json.loads(path.read_text()) for path in folder.glob("ledgers/*.json")]
    return Counter({ledger["holder"]: len(ledger["charges"]) for ledger in ledgers})


def test_a_finished_run_takes_more_rounds_and_its_figures_carry_on(toy, tmp_path):
    first = run(toy(), tmp_path, live=True)
    same = run(toy(), tmp_path, live=True, resume=True)
    more = run(toy(training__rounds=6), tmp_path, live=True, resume=True)
    for key in ("model_sha256", "rounds", "ending", "bytes_up", "vehicles_seen", "updates_accepted"):
        assert same.summary[key] == first.summary[key]
    assert more.rounds.updates.tolist() == [10] * 6
    assert more.rounds.accuracy[:3].equals(first.rounds.accuracy)
    assert more.rounds.simulated_seconds.is_monotonic_increasing
    assert more.rounds.loss[3] < first.rounds.loss[2]
    assert more.summary["bytes_up"] == pytest.approx(2 * first.summary["bytes_up"], rel=0.05)
    assert more.summary["vehicles_seen"] == 10


def test_an_interruption_between_a_rounds_records_and_its_checkpoint_counts_no_round_twice(toy, tmp_path):
    scenario = toy(training__rounds=5, **PRIVATE)
    with pytest.raises(KeyboardInterrupt):
        run(scenario, tmp_path, live=True, on_round=stop_after(3))
    result = run(scenario, tmp_path, live=True, resume=True)
    assert result.rounds["round"].tolist() == [1, 2, 3, 4, 5]
    assert result.summary["updates_accepted"] == 50
    # The rounds that were lost stay paid for.
    assert min(charges(tmp_path).values()) >= 6
    assert result.summary["epsilon"] == pytest.approx(2 * max(charges(tmp_path).values()))


def test_the_world_goes_on_and_what_a_vehicle_spent_counts_though_it_has_left(toy, tmp_path, monkeypatch):
    rows = ["id,time,x,y", "gone,0,0,0", "gone,50,0,0", "late,60,0,0", "late,900,0,0"]
    (tmp_path / "trace.csv").write_text("\n".join(rows))
    trace = {"kind": "trace", "path": tmp_path / "trace.csv", "units": "metres", "silence": 1000}
    settings = {f"mobility__{key}": own for key, own in trace.items()} | PRIVATE | {"fleet__vehicles": None}

    out = tmp_path / "out"
    with monkeypatch.context() as patch:

        def leap(_):
            patch.setattr(RunClock, "__call__", lambda _: 100.0)

        run(toy(**settings, training__rounds=1), out, live=True, on_round=leap)
    # As if it had made nine more updates after the checkpoint.
    [path] = out.glob("ledgers/gone-*.json")
    ledger = json.loads(path.read_text())
    path.write_text(json.dumps(ledger | {"charges": ledger["charges"] * 10}))
    result = run(toy(**settings, training__rounds=3), out, live=True, resume=True)
    assert result.updates.query("fate == 'accepted'").vehicle.tolist() == ["gone", "late", "late"]
    assert 100 < result.rounds.simulated_seconds[1] < 115
    assert (result.summary["epsilon"], result.summary["vehicles_seen"]) == (pytest.approx(20), 2)


def test_a_killed_service_is_known_to_be_gone_and_goes_on_when_it_is_resumed(toy, tmp_path):
    scenario, out = toy(edge__mode="train", edge__interval=0.3, training__rounds=8), tmp_path / "out"
    (tmp_path / "service.toml").write_text(scenario.toml())
    np.save(tmp_path / "x.npy", np.zeros((1, 8), np.float32))
    command = [sys.executable, "-m", "roadfed", "run", tmp_path / "service.toml", "--live", "--out", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert [process.stdout.readline()[:7] for _ in range(2)] == ["round 1", "round 2"]
        process.kill()
    with pytest.raises(InputError, match="was killed.*--resume"):
        predict(out, tmp_path / "x.npy", rsu="r0")
    assert not (out / "live.json").exists()
    rounds = []
    result = run(scenario, out, live=True, resume=True, on_round=lambda done: rounds.append(done.round))
    # How far back the checkpoint lies depends on how fast it was written.
    assert rounds == list(range(result.summary["resumed_after"][0] + 1, 9))
    assert result.rounds["round"].tolist() == list(range(1, 9))
    assert not [*out.glob("*live*")]


def test_a_run_goes_on_when_its_private_broker_is_killed(toy):
    def kill(done):
        if done.round in (2, 4):
            [broker] = {p for p in psutil.Process().children(True) if p.name() == "mosquitto"} - others
            broker.kill()

    others = set(psutil.Process().children(True))
    result = run(toy(training__rounds=12, training__deadline=10), live=True, on_round=kill)
    assert (result.summary["ending"], result.rounds.updates.min() > 0) == ("rounds", True)
    assert not result.updates.query("fate == 'accepted'").duplicated(["round", "vehicle"]).any()
