"""Whole runs with privacy."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
from opacus.accountants import PRVAccountant

from broker.contract import Send
from broker.messages import Chunk
from learning.privacy.accounting import sigma_for
from roadfed import InputError, Scenario, Task, check, run
from roadfed.ledgers import LedgerFolder
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.scribe import Scribe
from scenarios.virtual import Simulation
from tests.scenarios.test_virtual import restored

EPSILONS = {"gaussian": 3, "laplace": 16, "lrp-laplace": 25, "input-laplace": 200}


def private(toy, mechanism, **more):
    return toy(**{"privacy__mechanism": mechanism, "privacy__epsilon": EPSILONS[mechanism]} | more)


@pytest.mark.parametrize("mechanism", EPSILONS)
def test_the_default_clip_and_rate_learn_digits_from_450_records_a_vehicle(mechanism):
    settings = {
        "privacy.mechanism": mechanism,
        "privacy.epsilon": EPSILONS[mechanism],
        "training.batch_size": 32,
    }
    summary = run(Scenario.load("rlafl", settings)).summary
    assert summary["accuracy"] > 0.75
    assert summary["better_than_chance"]
    assert 0.99 * EPSILONS[mechanism] < summary["epsilon"] <= EPSILONS[mechanism]
    assert summary["delta"] == (1e-5 if mechanism == "gaussian" else 0)
    assert (summary["public_accuracy"] or 0) > 0.9 or mechanism in ("gaussian", "laplace")


@pytest.mark.parametrize("mechanism", EPSILONS)
def test_live_runs_are_private_too_and_their_noise_is_their_own(toy, mechanism):
    first, second = (run(private(toy, mechanism), live=True).summary for _ in range(2))
    assert (first["noise"], first["updates_accepted"]) == ("system", 30)
    assert first["epsilon"] == run(private(toy, mechanism)).summary["epsilon"]
    assert first["model_sha256"] != second["model_sha256"]


@pytest.mark.parametrize("mechanism", ["gaussian", "lrp-laplace", "input-laplace"])
def test_rank_voting_learns_under_noise(toy, mechanism):
    summary = run(private(toy, mechanism, training__algorithm="rank-vote", training__rounds=6)).summary
    assert summary["accuracy"] > 0.8
    assert summary["epsilon"] <= EPSILONS[mechanism]


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_each_rounds_epsilon_is_what_opacus_makes_of_its_steps(toy):
    rounds = run(private(toy, "gaussian", training__batch_size=8)).rounds
    second = PRVAccountant()
    for number, epsilon in zip(rounds["round"], rounds["epsilon"], strict=True):
        second.history = [(sigma_for(3.0, 1e-5, 1 / 8, 24), 1 / 8, 8 * number)]
        assert epsilon == pytest.approx(second.get_epsilon(1e-5), rel=0.01)


def test_relevance_beats_equal_shares_on_pixels():
    settings = {"model.name": "mlp", "privacy.epsilon": 78, "training.batch_size": 32, "training.rounds": 5}
    guided, equal = (
        run(Scenario.load("rlafl", settings | {"privacy.mechanism": name})).summary["accuracy"]
        for name in ("lrp-laplace", "input-laplace")
    )
    assert guided > equal + 0.1


def test_without_public_records_later_tranches_learn_relevance_from_earlier_ones(tmp_path):
    result = run(Scenario.load("rlafl", {"data.public": 0, "privacy.epsilon": 400}), tmp_path)
    assert len(list((tmp_path / "ledgers").glob("v0-*.safetensors"))) == 4
    assert result.relevance["epsilon"].max() > 3 * result.relevance["epsilon"].median()
    assert (result.summary["epsilon"], result.summary["public_accuracy"]) == (400, None)
    assert result.summary["accuracy"] > 0.8


def test_a_model_that_drowns_in_noise_is_called_so(caplog):
    settings = {"privacy.mechanism": "input-laplace", "privacy.epsilon": 0.1, "model.name": "mlp"}
    summary = run(Scenario.load("rlafl", settings | {"training.rounds": 2})).summary
    assert summary["better_than_chance"] is False
    assert "no better than chance" in caplog.text


def test_a_run_ends_when_every_budget_is_spent(toy):
    for live in (False, True):
        result = run(private(toy, "laplace", training__rounds=9, privacy__participations=2), live=live)
        assert (result.summary["ending"], result.failed) == ("budget", False)
        assert result.rounds[["updates", "epsilon"]].to_numpy().tolist() == [[10, 8], [10, 16]]


@pytest.mark.parametrize("mechanism", ["gaussian", "lrp-laplace"])
def test_moving_vehicles_stay_within_their_budgets_and_a_restored_run_is_the_same(rough, mechanism):
    scenario = private(rough, mechanism, privacy__participations=2, training__rounds=12)
    result = run(scenario)
    uploads = (
        result.transfers.query("link == 'road' and direction == 'up'").groupby("sender")["round"].nunique()
    )
    assert (uploads.max() == 2) == (mechanism == "gaussian")
    assert result.summary["updates_lost"] > 0
    assert result.summary["epsilon"] <= EPSILONS[mechanism]

    first = Simulation(cast := Cast(scenario), Scribe(Journal()))
    while len(first.state.journal.updates.loose.get(3, ())) < 5:
        first.clock.step()
    second = Simulation(Cast(scenario), Scribe(Journal()), restored(first.state, cast))
    second.run()
    assert [done.loss for done in second.state.journal.rounds] == result.rounds["loss"].tolist()


def test_what_a_vehicle_sends_and_when_does_not_tell_how_many_records_it_has(toy):
    def traffic(missing):
        cast = Cast(private(toy, "gaussian", data__partition="dirichlet"))
        cast.learner.trainer.shards = {name: shard[missing:] for name, shard in cast.learner.shards.items()}
        simulation, seen = Simulation(cast, Scribe(Journal())), []
        send = simulation.network.send

        def listen(node, action):
            if isinstance(action, Send) and not isinstance(action.message, Chunk):
                seen.append((simulation.clock.now, node, action))
            send(node, action)

        simulation.network.send = listen
        simulation.run()
        return seen

    assert traffic(0) == traffic(17)


def test_the_run_folder_holds_no_vehicles_count_or_labels(toy):
    vehicles = run(private(toy, "gaussian", data__partition="dirichlet")).vehicles
    assert set(vehicles["samples"]) == {64}
    assert vehicles["accuracy"].isna().all()


@pytest.mark.parametrize("mechanism", ["gaussian", "lrp-laplace"])
def test_the_resolved_scenario_repeats_the_run(toy, tmp_path, mechanism):
    first = run(private(toy, mechanism, training__vehicles_per_round=3), tmp_path)
    assert (
        run(Scenario.load(tmp_path / "scenario.toml")).summary["model_sha256"]
        == first.summary["model_sha256"]
    )
    assert check(first.scenario)["participations"] == {"gaussian": 2, "lrp-laplace": 1}[mechanism]


def test_a_ledger_folder_outlasts_a_killed_run(toy, tmp_path):
    scenario = private(
        toy, "laplace", privacy__ledger=tmp_path / "kept", privacy__participations=60, training__rounds=100
    )
    (tmp_path / "s.toml").write_text(scenario.toml())

    def charges():
        return [len(json.loads(file.read_text())["charges"]) for file in (tmp_path / "kept").glob("*.json")]

    command = [sys.executable, "-m", "roadfed", "run", "s.toml", "--live"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        while sum(charges()) < 25 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    spent = sum(charges())
    assert 25 <= spent < 600
    summary = run(scenario, live=True).summary
    assert (summary["updates_accepted"], summary["ending"], summary["epsilon"]) == (600 - spent, "budget", 16)
    with pytest.raises(InputError, match="budget is spent"):
        run(scenario, live=True)


def test_a_second_run_trains_on_the_records_that_the_first_one_noised(toy, tmp_path):
    scenario = private(toy, "input-laplace", privacy__ledger=tmp_path, training__engine="serial")
    first, second = (run(scenario, live=True).summary for _ in range(2))
    assert first["model_sha256"] == second["model_sha256"]
    assert second["epsilon"] == 200
    with pytest.raises(InputError, match="epsilon was 200"):
        run(private(toy, "input-laplace", privacy__ledger=tmp_path, privacy__epsilon=300))
    with pytest.raises(InputError, match="noise was system, and is now seeded"):
        run(scenario)
    with LedgerFolder(tmp_path).held(), pytest.raises(InputError, match="Another run"):
        run(scenario)
    next(tmp_path.glob("*.safetensors")).write_bytes(b"cut")
    with pytest.raises(InputError, match="are damaged"):
        run(scenario, live=True)


@pytest.mark.parametrize("change", ["a record", "the seed", "the holders"])
def test_ledgers_are_bound_to_their_holders_records(toy, toy_files, tmp_path, change):
    arrays = dict(np.load(toy_files["data.source"]))
    np.savez(tmp_path / "own.npz", **arrays)
    settings = {
        "data__source": tmp_path / "own.npz",
        "privacy__ledger": tmp_path / "kept",
        "fleet__vehicles": 2,
    }
    run(private(toy, "input-laplace", **settings), tmp_path / "run")
    assert not (tmp_path / "run/ledgers").exists()
    arrays["x_train"][5, 0] += change == "a record"
    np.savez(tmp_path / "own.npz", **arrays)
    settings |= {"the seed": {"seed": 2}, "the holders": {"edge__mode": "train"}}.get(change, {})
    with pytest.raises(InputError, match="for other holders or records"):
        run(private(toy, "input-laplace", **settings))


@pytest.mark.parametrize("mechanism", ["gaussian", "input-laplace"])
def test_forgers_read_no_records_that_a_ledger_has_not_paid_for(toy, mechanism, monkeypatch):
    cast = Cast(private(toy, mechanism, attack__kind="sign-flip", attack__share=0.5))
    tasks, train = [], cast.learner.trainer.train
    monkeypatch.setattr(cast.learner.trainer, "train", lambda own: tasks.extend(own) or train(own))
    Simulation(cast, Scribe(Journal())).run()
    assert len({(task.vehicle, task.round) for task in tasks}) == len(tasks) == 30
    assert all(task.noised if "input" in mechanism else task.number == task.round - 1 for task in tasks)


@pytest.mark.parametrize("partition", ["dirichlet", "shards"])
def test_a_holder_has_each_record_once_and_in_no_order_of_label(toy, partition):
    settings = {"data__partition": partition, "data__alpha": 0.3, "data__samples_per_vehicle": 400}
    cast = Cast(private(toy, "input-laplace", **settings))
    shards = list(cast.learner.shards.values())
    assert all(len(set(shard)) == len(shard) for shard in shards)
    assert np.mean([np.count_nonzero(np.diff(cast.learner.data.train.y[shard])) for shard in shards]) > 30
    assert run(cast.scenario).summary["holders_per_record"] > 5


def test_a_stop_at_the_target_is_charged_the_rounds_that_were_left(toy):
    summary = run(private(toy, "laplace", training__rounds=16, training__target_accuracy=0.6)).summary
    assert (summary["ending"], summary["epsilon"]) == ("target", 16)
    assert summary["epsilon_realised"] == summary["rounds"] < 16


def test_a_budget_on_top_of_a_run_without_privacy_is_refused(toy, tmp_path):
    (tmp_path / "saved.toml").write_text(toy().toml())
    with pytest.raises(InputError, match="privacy.mechanism is not"):
        Scenario.load(tmp_path / "saved.toml", {"privacy.epsilon": 1})


@pytest.mark.parametrize(
    ("mechanism", "tier"),
    [(mechanism, tier) for mechanism in ("gaussian", "laplace") for tier in ("vehicle", "rsu", "path")]
    + [("input-laplace", "vehicle")],
)
def test_more_noise_hides_more_poison(toy, mechanism, tier):
    def harm(epsilon):
        settings = {
            "privacy__mechanism": mechanism,
            "privacy__epsilon": epsilon,
            "training__learning_rate": 0.3,
        }
        attack = {
            "attack__kind": "noise-hiding",
            "attack__share": 0.5,
            "attack__tier": tier,
            "attack__strength": 2,
        }
        return run(toy(**settings | attack)).summary["loss"] - run(toy(**settings)).summary["loss"]

    assert harm({"gaussian": 3, "laplace": 30}.get(mechanism, 20)) > 2 * harm(600) > 0


def test_a_shift_on_the_path_is_as_large_as_gamma_allows_against_the_uploads_noise(toy):
    attack = {
        "attack__kind": "noise-hiding",
        "attack__share": 1,
        "attack__tier": "path",
        "attack__strength": 0.02,
    }
    updates = []
    for more in ({}, attack):
        learner = Cast(private(toy, "gaussian", model__name="mlp", training__batch_size=8, **more)).learner
        [update] = learner.local_steps([(Task("v0", 1, learner.initial_state, 1, 8, 0.1, 0.5), ())])
        updates.append((update["3.weight"] - learner.initial_state["3.weight"]).ravel())
    honest, shifted = updates
    assert (honest - shifted) == pytest.approx(0.2 * honest.std() * np.sign(honest), rel=0.02)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({}, "needs noise to hide in"),
        ({"privacy__mechanism": "lrp-laplace", "attack__tier": "rsu"}, "no noised value leaves"),
        ({"attack__kind": "sign-flip", "attack__tier": "path"}, "Only noise-hiding"),
    ],
)
def test_hiding_needs_noise_that_passes_the_attacker(toy, settings, problem):
    with pytest.raises(InputError, match=problem):
        check(toy(**{"attack__kind": "noise-hiding", "attack__share": 0.5} | settings))
