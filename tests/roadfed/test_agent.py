"""The budget agent in whole runs: tuning, the policy file, levels and alarms."""

import json

import pytest

from cloud.policy import Policy
from roadfed import InputError, Scenario, run, tune

PRIVATE = {
    "privacy__mechanism": "gaussian",
    "privacy__epsilon": 8,
    "training__rounds": 5,
    "fleet__vehicles": 4,
}
ATTACK = {"attack__kind": "noise-hiding", "attack__share": 0.5, "attack__strength": 300}


@pytest.fixture(scope="module")
def file(toy_files, tmp_path_factory):
    settings = {key.replace("__", "."): value for key, value in PRIVATE.items()}
    policy = tune(
        Scenario.load(
            "parked", toy_files | settings | {"tune.episodes": 40, "tune.levels": 5, "tune.privacy_weight": 3}
        )
    )
    (path := tmp_path_factory.mktemp("agent") / "policy.json").write_text(policy.model_dump_json())
    return path


def test_tuning_raises_the_reward(file):
    policy = Policy.load(file)
    assert policy.levels == pytest.approx([2, 2**1.5, 4, 2**2.5, 8])
    assert sum(policy.rewards[-10:]) > sum(policy.rewards[:10]) + 5


@pytest.mark.parametrize("live", [False, True])
def test_the_agent_sets_each_rounds_level_and_the_ledgers_hold_it(toy, file, tmp_path, live):
    result = run(toy(privacy__policy=file, **PRIVATE), tmp_path, live=live)
    ledger = json.loads(next((tmp_path / "ledgers").glob("*.json")).read_text())
    assert [charge["level"] for charge in ledger["charges"]] == result.rounds["level"].tolist()
    assert result.summary["epsilon_realised"] < 0.9 * result.summary["epsilon"]
    assert 7.9 < result.summary["epsilon"] <= 8
    assert live or result.summary["alarms"] == 0


def test_the_agent_stays_inside_a_lower_cap(toy, file):
    result = run(toy(privacy__policy=file, **PRIVATE | ATTACK | {"privacy__epsilon": 5}))
    assert result.rounds["level"].max() == 4
    assert result.summary["epsilon"] <= 4


@pytest.mark.parametrize("mode", ["relay", "train"])
def test_an_alarm_takes_the_cloud_back_to_the_last_good_model_and_the_level_up(toy, file, mode):
    edge = {"edge__mode": mode, "rsus__count": 4}
    rounds = run(toy(privacy__policy=file, **PRIVATE | ATTACK | edge)).rounds
    raised = rounds[rounds["alarm"]]
    assert len(raised) >= 2
    assert (raised["validation_loss"] == rounds["validation_loss"].cummin()[raised.index]).all()
    assert rounds["level"].iloc[-1] == 8
    unwatched = run(toy(**PRIVATE | ATTACK | edge)).rounds
    assert rounds["loss"].iloc[-1] < unwatched["loss"].iloc[-1] / 2


def test_with_input_noise_the_level_is_that_of_the_rounds_tranche(toy, tmp_path):
    settings = PRIVATE | {"privacy__mechanism": "lrp-laplace", "privacy__epsilon": 100, "training__rounds": 3}
    (tmp_path / "p.json").write_text(
        tune(toy(tune__episodes=20, tune__levels=4, **settings)).model_dump_json()
    )
    result = run(toy(privacy__policy=tmp_path / "p.json", **settings), tmp_path / "run")
    charges = json.loads(next((tmp_path / "run/ledgers").glob("*.json")).read_text())["charges"]
    assert [(c["level"], c["until"]) for c in charges] == list(
        zip(result.rounds["level"], (1 / 3, 2 / 3, 1), strict=True)
    )
    assert result.summary["epsilon_realised"] == result.rounds["level"].max()


@pytest.mark.parametrize(
    ("edit", "settings", "problem"),
    [
        (lambda text: text[:-20], {}, "is not a policy"),
        (lambda text: text.replace('"format_version":1', '"format_version":2'), {}, "Upgrade roadfed"),
        (lambda text: text.replace('"levels":[2.0,', '"levels":['), {}, "do not fit its levels"),
        (str, {"privacy__mechanism": "laplace"}, "was tuned with privacy.mechanism = gaussian"),
        (str, {"privacy__mechanism": "none"}, "privacy.mechanism is none"),
        (str, {"privacy__epsilon": 0.1}, "lowest level is 2"),
        (str, {"data__validation": 0}, "raise data.validation"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(toy, file, tmp_path, edit, settings, problem):
    (tmp_path / "p.json").write_text(edit(file.read_text()))
    with pytest.raises(InputError, match=problem):
        run(toy(privacy__policy=tmp_path / "p.json", **PRIVATE | settings))
