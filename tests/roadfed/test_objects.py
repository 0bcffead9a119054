"""Each seam, given as a Python object."""

import asyncio

import numpy as np
import pytest
import torch
from torch import nn

from learning.anatomy import weights_of
from learning.task import Task
from roadfed import InputError, LocalStep, Scenario, predict, run
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.scribe import Scribe
from scenarios.virtual import Simulation
from tests.scenarios.test_virtual import restored


class Net(nn.Sequential):
    def __init__(self, width=16, classes=3):
        super().__init__(nn.Linear(8, width), nn.ReLU(), nn.Linear(width, classes))


class FedProx(LocalStep):
    def __init__(self, mu=5.0):
        self.mu = mu

    def loss(self, model, x, y, start):
        drift = sum(((weight - start[name]) ** 2).sum() for name, weight in model.named_parameters())
        return super().loss(model, x, y, start) + self.mu / 2 * drift


def test_a_class_a_function_and_a_module_are_all_models_and_the_module_is_left_alone(toy):
    by_class, by_function = (
        run(toy(model__name=Net)),
        run(toy(model__name=lambda shape, outputs: Net(16, outputs))),
    )
    assert by_class.summary["model_sha256"] == by_function.summary["model_sha256"]
    before = weights_of(by_class.model)
    further = run(toy(model__name=by_class.model))
    assert further.rounds.loss[0] < by_class.rounds.loss.iloc[-1]
    assert all(np.array_equal(before[name], now) for name, now in weights_of(by_class.model).items())


def test_a_folder_names_its_objects_and_asks_for_them_again(toy, tmp_path):
    first = run(toy(model__name=Net, training__step=FedProx), tmp_path / "out")
    with pytest.raises(InputError, match='model.name = "python:Net" was a Python object'):
        Scenario.load(tmp_path / "out/scenario.toml")
    again = Scenario.load(tmp_path / "out/scenario.toml", {"model.name": Net, "training.step": FedProx})
    assert run(again).summary["model_sha256"] == first.summary["model_sha256"]
    np.save(tmp_path / "x.npy", 2 * np.eye(8, dtype="f4")[:3])
    with pytest.raises(InputError, match="Pass it to predict"):
        predict(tmp_path / "out", tmp_path / "x.npy")
    expected = first.model(2 * torch.eye(8)[:3]).argmax(1).tolist()
    assert predict(tmp_path / "out", tmp_path / "x.npy", model=Net).prediction.tolist() == expected


def test_initial_weights_come_from_a_folder_a_file_or_a_state_dict(toy, tmp_path):
    first = run(toy(), tmp_path / "out")
    torch.save(first.model.state_dict(), tmp_path / "w.pt")
    sources = (
        tmp_path / "out",
        tmp_path / "out/model.safetensors",
        tmp_path / "w.pt",
        first.model.state_dict(),
    )
    for source in sources:
        start = Cast(toy(model__weights=source)).learner.initial_state
        assert all(np.array_equal(start[name], own) for name, own in weights_of(first.model).items())
    with pytest.raises(InputError, match="model.weights.*size mismatch|size mismatch"):
        run(toy(model__name=Net, model__weights=tmp_path / "out"))


def test_the_plain_local_step_is_the_built_in_one(toy):
    usual = {
        "training__momentum": 0.5,
        "training__weight_decay": 0.01,
        "training__epochs": 3,
        "training__schedule": "cosine",
    }
    own, built_in = (weights_of(run(toy(**usual, training__step=step)).model) for step in (LocalStep, None))
    for name in own:
        np.testing.assert_allclose(own[name], built_in[name], atol=1e-5)


def test_fedprox_pulls_the_second_step_back_by_mu_times_the_first(toy):
    def update(step, epochs):
        learner = Cast(toy(training__step=step)).learner
        task = Task("v0", 1, learner.initial_state, epochs, 1000, 0.1, 0.0)
        return learner.local_steps([(task, ())])[0]["0.weight"] - learner.initial_state["0.weight"]

    np.testing.assert_allclose(update(FedProx(2), 2), update(None, 2) - 0.1 * 2 * update(None, 1), atol=1e-6)


def test_an_optimiser_of_ones_own(toy):
    class Adam(LocalStep):
        def optimiser(self, parameters, task):
            return torch.optim.Adam(parameters, 0.01)

    learner = Cast(toy(training__step=Adam())).learner
    [update] = learner.local_steps([(Task("v0", 1, learner.initial_state, 1, 1000, 0.5, 0.0), ())])
    assert np.abs(update["2.bias"] - learner.initial_state["2.bias"]) == pytest.approx(0.01, rel=0.01)


def test_a_metric_is_in_each_round_and_the_summary(toy):
    result = run(toy(training__metric=lambda outputs, y: (outputs.argmax(1) != y).mean()))
    assert result.rounds.metric.tolist() == pytest.approx((1 - result.rounds.accuracy).tolist())
    assert result.summary["metric"] == result.rounds.metric.iloc[-1]


def test_a_selection_of_ones_own_decides_and_survives_a_snapshot(toy, tmp_path):
    (tmp_path / "s.py").write_text(
        "def fewest(candidates, rng): return min(candidates, key=lambda c: (c.turns, c.name))"
    )
    scenario = toy(
        training__selection=f"{tmp_path / 's.py'}:fewest", rsus__count=1, training__vehicles_per_round=3
    )
    assert run(scenario).updates.vehicle.tolist() == [f"v{n}" for n in range(9)]
    cast = Cast(scenario)
    second = Simulation(cast, Scribe(Journal()), restored(Simulation(cast, Scribe(Journal())).state, cast))
    second.run()
    assert list(second.state.journal.fates())[-1].vehicle == "vehicle:v8"


def test_mobility_and_radio_as_functions_inside_a_running_event_loop(toy):
    def standing(vehicles, duration, rng):
        return [{"id": v, "time": t, "x": 10 * v, "y": 0} for v in range(vehicles) for t in (0, duration)]

    async def cell():
        return run(toy(mobility__kind=standing, radio__kind=lambda metres: 6 * (metres < 200)))

    assert asyncio.run(cell()).rounds.updates.tolist() == [10] * 3


def test_overrides_of_a_scenario_are_checked_and_leave_it_alone(toy):
    scenario = toy("city", model__name=Net, radio__kind="disc", radio__range=99)
    other = scenario.overridden({"radio.kind": "lte", "seed": 5})
    assert (other.radio.range, other.seed, other.model.name.value, scenario.radio.range) == (None, 5, Net, 99)
    with pytest.raises(InputError, match="Did you mean training.rounds"):
        scenario.overridden({"training.round": 2})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training__step": Net}, "must be a subclass of roadfed.LocalStep"),
        ({"training__step": "fedprox"}, 'should be "file.py:name"'),
        ({"training__step": FedProx, "privacy__mechanism": "gaussian"}, "takes its own steps"),
        ({"training__step": FedProx, "training__algorithm": "rank-vote"}, "trains scores"),
        ({"training__metric": lambda outputs: 1}, "measuring raised TypeError"),
        ({"training__selection": lambda candidates, rng: "v1"}, "one of the candidates"),
        ({"model__name": [1]}, "model.name"),
        ({"model__weights": "absent.safetensors"}, "absent.safetensors"),
    ],
)
def test_a_seam_that_cannot_work_is_refused_before_the_run(toy, settings, message):
    with pytest.raises(InputError, match=message):
        run(toy(**settings))
