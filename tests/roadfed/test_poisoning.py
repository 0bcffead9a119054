"""Rank voting, attacks and defences, through whole runs."""

import textwrap

import numpy as np
import pytest

from broker.parcel import Parcel
from learning.data import load_data
from roadfed import InputError, Scenario, check, run
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.scribe import Scribe
from scenarios.virtual import Simulation
from tests.scenarios.test_virtual import restored

RANK = {"training__algorithm": "rank-vote"}


def digits(**overrides):
    settings = {
        "fleet.vehicles": 20,
        "rsus.count": 5,
        "data.samples_per_vehicle": 300,
        "data.validation": 500,
        "training.algorithm": "rank-vote",
        "training.rounds": 12,
        "training.evaluate_every": 100,
        "training.learning_rate": 0.3,
        "training.momentum": 0.9,
    }
    return Scenario.load(
        "parked", settings | {key.replace("__", "."): value for key, value in overrides.items()}
    )


def test_trust_finds_the_flippers_and_the_results_show_it():
    result = run(digits(attack__kind="label-flip", attack__share=0.4, attack__source=4, attack__target=9))
    vehicles, classes, summary = result.vehicles, result.classes, result.summary
    assert summary["accuracy"] > 0.9
    assert summary["attack_success_rate"] < 0.1
    assert vehicles.attacker.sum() == 8
    assert vehicles.trust[vehicles.attacker].max() == 0
    assert vehicles.trust[~vehicles.attacker].mean() > 0.7
    assert "distrusted" in set(result.updates.fate)

    x, y = load_data("mnist-sample").test.batch(slice(None))
    predicted, y = result.model(x).argmax(1).numpy(), y.numpy()
    recall, precision = (predicted[y == 4] == 4).mean(), (y[predicted == 4] == 4).mean()
    assert summary["attack_success_rate"] == pytest.approx((predicted[y == 4] == 9).mean())
    assert classes.loc[4, ["precision", "recall", "f1"]].tolist() == pytest.approx(
        [precision, recall, 2 / (1 / recall + 1 / precision)]
    )
    assert result.confusion.records.sum() == 1000
    assert classes.recall.min() < summary["vehicle_accuracy_min"] < classes.recall.max()


@pytest.mark.parametrize("more", [{}, {"attack__tier": "rsu"}, {"attack__last_layer": "honest"}])
def test_near_cut_hurts_the_plain_vote_and_not_the_trusted_one(more):
    attack = {"attack__kind": "near-cut", "attack__share": 0.2, "training__rounds": 6, **more}
    plain, trusted = run(digits(defence__kind="none", **attack)), run(digits(**attack))
    assert trusted.summary["accuracy"] > plain.summary["accuracy"] + 0.015
    refused = trusted.updates.query("fate != 'accepted'")
    if "attack__tier" in more:
        assert set(refused.rsu) == set(trusted.summary["attacking_rsus"])
    else:
        assert set(refused.vehicle) == set(trusted.vehicles.query("attacker").vehicle)


@pytest.mark.parametrize("model", ["mlp", "lenet5", "conv2"])
def test_an_upload_is_about_a_quarter_of_float32(model):
    figures = check(digits(model__name=model))
    assert figures["update_bytes"] <= 0.26 * 4 * figures["parameters"]


def test_exact_ranks_of_conv2_save_a_third():
    figures = check(digits(model__name="conv2", training__rank_bits=0))
    assert figures["update_bytes"] / (4 * figures["parameters"]) == pytest.approx(0.65, abs=0.005)


@pytest.mark.parametrize(
    "settings",
    [
        RANK | {"attack__kind": "reverse-rank", "attack__share": 0.2},
        RANK | {"defence__kind": "feddiscrete", "training__rank_bits": 0},
        {"defence__kind": "fltrust", "attack__kind": "little-is-enough", "attack__share": 0.3},
    ],
)
def test_live_and_virtual_runs_agree(toy, settings):
    scenario = toy(training__engine="serial", **settings)
    virtual, live = run(scenario), run(scenario, live=True)
    assert live.summary["model_sha256"] == virtual.summary["model_sha256"]
    assert live.updates.equals(virtual.updates)


def test_feddiscretes_factors_reach_the_vehicles(toy):
    first, second = (
        run(
            digits(
                defence__kind=kind,
                training__rounds=2,
                data__samples_per_vehicle=40,
                training__evaluate_every=1,
            )
        ).rounds.loss
        for kind in ("none", "feddiscrete")
    )
    assert first[0] == second[0]
    assert first[1] != second[1]


def test_trust_survives_saving_and_restoring_while_vehicles_move(rough):
    cast = Cast(rough(training__rounds=4, attack__kind="near-cut", attack__share=0.2, **RANK))
    whole, pieces = Simulation(cast, Scribe(Journal())), Simulation(cast, Scribe(Journal()))
    whole.run()
    phase = None
    while not pieces.state.journal.ended:
        if phase != (phase := pieces.state.residents["cloud"].node.phase):
            pieces = Simulation(cast, Scribe(Journal()), restored(pieces.state, cast))
        pieces.clock.step()
    assert pieces.state.journal.files == whole.state.journal.files
    assert list(pieces.state.journal.fates()) == list(whole.state.journal.fates())


def test_an_rsu_refuses_and_records_what_is_no_ranking(toy, monkeypatch):
    fill = Parcel.fill

    def stuffed(parcel, arrays):
        cheats = parcel.promise and parcel.promise.vehicle == "v3"
        fill(parcel, {name: np.full_like(a, 255) for name, a in arrays.items()} if cheats else arrays)

    monkeypatch.setattr(Parcel, "fill", stuffed)
    refused = run(toy(**RANK)).updates.query("fate == 'invalid'")
    assert refused[["vehicle", "detail"]].values.tolist() == [["v3", "0.weight is not a ranking"]] * 3


@pytest.mark.parametrize(
    "kind", ["trust", "median", "trimmed-mean", "multi-krum", "fltrust", "foolsgold", "lfighter"]
)
def test_each_defence_of_fedavg_withstands_sign_flipping(toy, kind):
    attack = {
        "attack__kind": "sign-flip",
        "attack__share": 0.2,
        "attack__strength": 10,
        "training__rounds": 8,
        "rsus__count": 1,
    }
    assert run(toy(**attack)).summary["accuracy"] < 0.5
    assert run(toy(defence__kind=kind, **attack)).summary["accuracy"] > 0.85


@pytest.mark.parametrize("kind", ["trust", "median", "multi-krum", "fltrust", "foolsgold", "lfighter"])
@pytest.mark.parametrize("vehicles", [1, 2])
def test_defences_learn_with_too_few_vehicles(toy, kind, vehicles):
    assert run(toy(defence__kind=kind, fleet__vehicles=vehicles)).summary["accuracy"] > 0.85


@pytest.mark.parametrize("kind", ["trust", "median", "multi-krum", "fltrust", "foolsgold", "lfighter"])
def test_a_diverging_model_crashes_no_defence(toy, kind):
    summary = run(
        toy(defence__kind=kind, model__name="mlp", training__learning_rate=30, training__rounds=5)
    ).summary
    assert summary["ending"] in ("rounds", "stalled", "diverged")


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_trust_loses_no_class_when_each_vehicle_holds_only_a_few(toy, tmp_path, seed):
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=2500)
    x = (rng.normal(size=(10, 16))[y] + rng.normal(0, 0.5, (2500, 16))).astype("f4")
    np.savez(tmp_path / "ten.npz", x_train=x[:2000], y_train=y[:2000], x_test=x[2000:], y_test=y[2000:])
    skewed = RANK | {
        "seed": seed,
        "data__source": tmp_path / "ten.npz",
        "data__partition": "shards",
        "training__rounds": 30,
    }
    trusted, plain = (
        run(toy(defence__kind=kind, **skewed)).summary["accuracy"] for kind in ("trust", "none")
    )
    assert trusted > plain - 0.03


def test_a_backdoor_works_unseen_in_the_accuracy():
    settings = {
        "training__algorithm": "fedavg",
        "training__learning_rate": 0.05,
        "model__name": "mlp",
        "training__rounds": 8,
    }
    summary = run(digits(attack__kind="backdoor", attack__share=0.5, **settings)).summary
    assert summary["accuracy"] > 0.8
    assert summary["attack_success_rate"] > 0.9


def test_attackers_change_no_honest_record_and_move_no_vehicle(rough):
    attack = {"attack__share": 0.4, "attack__source": 0, "data__samples_per_vehicle": 100}
    learner = Cast(rough(attack__kind="label-flip", **attack)).learner
    for vehicle, rows in learner.shards.items():
        clean, used = learner.data.train.y[rows], learner.trainer.records.y[learner.trainer.shards[vehicle]]
        assert (
            used.tolist()
            == (np.where(clean == 0, 1, clean) if vehicle in learner.adversary.vehicles else clean).tolist()
        )
    flipped, baseline = (
        run(rough(attack__kind="label-flip", **attack)),
        run(rough(attack__kind="left-out", **attack)),
    )
    assert flipped.updates.query("round == 1").vehicle.equals(baseline.updates.query("round == 1").vehicle)
    ignored = set(baseline.updates.query("fate == 'left-out'").vehicle)
    assert ignored and ignored <= learner.adversary.vehicles
    assert not set(baseline.updates.query("weight > 0").vehicle) & learner.adversary.vehicles


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"attack__kind": "near-cut"}, "forges rankings"),
        (RANK | {"attack__kind": "sign-flip"}, "forges weights"),
        (RANK | {"defence__kind": "median"}, "compares weights"),
        ({"defence__kind": "feddiscrete"}, "rank-vote"),
        ({"attack__kind": "label-flip", "attack__source": 0, "attack__tier": "rsu"}, "an RSU has none"),
        (
            {"attack__kind": "label-flip", "attack__source": 0, "attack__last_layer": "honest"},
            "forges nothing",
        ),
        ({"attack__kind": "label-flip"}, "attack.source = 7, but no record has that class"),
        ({"attack__kind": "label-flip", "attack__source": 1}, "the same class"),
        ({"attack__kind": "backdoor"}, "not images"),
        ({"attack__kind": "sign-flip", "attack__share": None}, "set attack.share"),
        ({"attack__kind": "sign-flip", "attack__share": 0.01}, "is nobody"),
        ({"attack__kind": "little-is-enough", "attack__share": 0.1}, "needs two or more"),
        ({"defence__kind": "fltrust", "data__public": 0}, "data.public"),
        (RANK | {"data__validation": 0}, "trust needs validation records"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_with_the_reason(toy, settings, message):
    with pytest.raises(InputError, match=message):
        check(toy(**{"attack__share": 0.5} | settings))


def test_a_defence_that_gives_nonsense_ends_the_run_with_the_reason(toy, tmp_path):
    code = """
        from roadfed import Defence, Verdict
        class mine(Defence):
            def weigh(self, hearing):
                return Verdict(-hearing.weights)
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(code))
    with pytest.raises(ValueError, match="finite weight of 0 or more"):
        run(toy(defence__kind=f"{tmp_path / 'mine.py'}:mine"))
