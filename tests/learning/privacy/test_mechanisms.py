"""What a holder really releases: its noise's scale and shape, and its change on neighbouring data."""

import dataclasses
import math

import numpy as np
import pytest
from scipy import stats

from learning.privacy.accounting import sigma_for
from learning.privacy.noise import Noise
from learning.privacy.tranche import TOP, Tranche, noised_levels, randomised_response
from learning.records import Records
from learning.task import Task
from roadfed import InputError, Scenario
from scenarios.cast import Cast

WHOLE = {"training__batch_size": 10**6, "training__rounds": 4, "privacy__epsilon": 2, "privacy__clip": 0.5}


def gradient_sum(learner, **changes):
    """From an update of one step: the noised sum of clipped gradients."""
    task = dataclasses.replace(Task("v0", 1, learner.initial_state, 1, 32, 1.0, 0.0), **changes)
    [update] = learner.local_steps([(task, ())])
    change = np.concatenate([(task.state[name] - update[name]).ravel() for name in update])
    return change * learner.privacy.setting.records


@pytest.mark.parametrize("level", [None, 2000.0, 0.5])
@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
def test_an_update_has_the_noise_of_its_level_and_never_less_than_the_caps(toy, mechanism, level):
    learner = Cast(toy(model__name="mlp", privacy__mechanism=mechanism, **WHOLE)).learner
    learner.trainer.shards = {"v0": np.zeros(0, int)}
    epsilon = min(level or 2, 2)
    # The exact multipliers of one Gaussian release at delta 1e-5, and four releases share the budget.
    laws = {
        "gaussian": stats.norm(scale=0.5 * 2 * {2: 1.9938, 0.5: 7.0318}[epsilon]),
        "laplace": stats.laplace(scale=0.5 * 4 / epsilon),
    }
    noise = gradient_sum(learner, level=level)
    assert noise.std() == pytest.approx(laws[mechanism].std(), rel=0.02)
    assert stats.kstest(noise, laws[mechanism].cdf).pvalue > 0.001
    assert abs(np.corrcoef(noise, gradient_sum(learner, level=level, number=1))[0, 1]) < 0.02


@pytest.mark.parametrize(("mechanism", "order"), [("gaussian", 2), ("laplace", 1)])
def test_one_more_record_changes_an_update_by_the_clip_at_most(toy, mechanism, order):
    learner = Cast(toy(privacy__mechanism=mechanism, **WHOLE | {"privacy__epsilon": 600})).learner
    trainer, without = learner.trainer, gradient_sum(learner)
    x, y = trainer.records.x, trainer.records.y
    least_likely = trainer.outputs(learner.initial_state, Records(1e6 * x[:1], y[:1])).argmin(axis=1)
    trainer.records = Records(np.r_[x, 1e6 * x[:1]], np.r_[y, least_likely])
    trainer.shards = {"v0": np.r_[len(x), trainer.shards["v0"]]}
    assert 0.49 < np.linalg.norm(gradient_sum(learner) - without, order) < 0.501


def test_the_plan_cannot_change_the_steps_or_the_sampling(toy):
    learner = Cast(toy(privacy__mechanism="gaussian", training__batch_size=8)).learner
    assert (gradient_sum(learner) == gradient_sum(learner, epochs=50, batch_size=10**6)).all()


def test_each_sampled_step_gets_the_noise_that_was_accounted_for(toy):
    scenario = toy(
        model__name="mlp", privacy__mechanism="gaussian", training__batch_size=8, training__epochs=2
    )
    learner = Cast(scenario).learner
    learner.trainer.shards = {"v0": np.zeros(0, int)}
    # 56 records a vehicle count as 64, which make 8 batches.
    expected = sigma_for(3.0, 1e-5, 1 / 8, 3 * 16) * math.sqrt(16) * 8
    assert gradient_sum(learner).std() == pytest.approx(expected, rel=0.02)


def test_each_step_reads_each_record_by_its_own_chance(toy):
    mechanism = Cast(
        toy(privacy__mechanism="gaussian", training__batch_size=8, training__epochs=300)
    ).learner.privacy
    batches = list(mechanism._batches(np.arange(100, 140), Noise(np.random.default_rng(0))))
    read = np.array([np.bincount(batch - 100, minlength=40) for batch in batches])
    assert (len(batches), read.max()) == (mechanism.terms.steps, 1)
    assert read.mean(axis=0) == pytest.approx(np.full(40, 1 / 8), abs=0.025)
    assert read.reshape(300, 8, 40).sum(axis=1).var() == pytest.approx(7 / 8, rel=0.05)


def test_live_noise_does_not_come_from_the_seed(toy):
    virtual, live = (Cast(toy(privacy__mechanism="gaussian"), live).learner for live in (False, True))
    assert (gradient_sum(virtual) == gradient_sum(virtual)).all()
    assert (gradient_sum(live) != gradient_sum(live)).mean() > 0.99


@pytest.mark.parametrize("epsilon", [0.3, 2.0])
def test_no_noised_input_is_more_than_exp_epsilon_likelier_for_one_value_than_for_another(epsilon):
    noise, count = Noise(np.random.default_rng(0)), 400_000
    low, high = (
        np.bincount(noised_levels(np.full(count, value), epsilon, noise, np.zeros(count))) / count
        for value in (-np.inf, 1e9)
    )
    assert len(low) == TOP + 1
    assert (low[0] / high[0], high[TOP] / low[TOP]) == pytest.approx([math.exp(epsilon)] * 2, rel=0.03)
    assert low[:128].sum() == pytest.approx(stats.laplace.cdf(0.5, scale=1 / epsilon), abs=0.003)


def test_a_label_is_exp_epsilon_times_as_likely_as_each_other():
    told = randomised_response(np.full(300_000, 2), 5, 1.5, Noise(np.random.default_rng(0)))
    odds = np.array([1, 1, math.exp(1.5), 1, 1])
    assert np.bincount(told) / len(told) == pytest.approx(odds / odds.sum(), abs=0.003)


@pytest.fixture(
    scope="module",
    params=[
        {},
        {"privacy.mechanism": "input-laplace"},
        {"privacy.basis": "components"},
        {"model.name": "lenet5", "privacy.rule": "z+"},
        {"model.name": "mlp", "data.public": 0},
        {
            "data.source": "traffic-sample",
            "model.name": "forecaster",
            "fleet.vehicles": 4,
            "data.partition": "iid",
        },
    ],
    ids=str,
)
def inputs(request):
    return Cast(Scenario.load("rlafl", {"privacy.epsilon": 25} | request.param)).learner


def test_a_records_shares_add_up_to_its_epsilon(inputs):
    for asked, spent in ((25, 25), (1e4, 25), (5, 5)):
        design = Tranche.load(inputs.privacy.release("v0", inputs.initial_state, asked, (0, 1), ())).design
        assert design.epsilons.sum() + design.label[0] == pytest.approx(spent, rel=1e-12)
        assert design.epsilons.min() > 0


def test_replacing_a_record_changes_only_its_own_noised_row(inputs, monkeypatch):
    trainer = inputs.trainer
    before = Tranche.load(inputs.privacy.release("v0", inputs.initial_state, 25, (0, 1), ()))
    x, y, row = trainer.records.x.copy(), trainer.records.y.copy(), trainer.shards["v0"][7]
    x[row], y[row] = x.max() - x[row], 1 + (y[row] == 1)
    monkeypatch.setattr(trainer, "records", Records(x, y))
    after = Tranche.load(inputs.privacy.release("v0", inputs.initial_state, 25, (0, 1), ()))
    assert all(
        np.array_equal(value, getattr(after.design, key)) for key, value in vars(before.design).items()
    )
    assert np.flatnonzero((before.levels != after.levels).any(axis=1)).tolist() == [7]
    assert set(np.flatnonzero(before.labels != after.labels)) <= {7}


def test_training_reads_the_noised_records_and_not_the_holders_own(inputs, monkeypatch):
    tranche = inputs.privacy.release("v0", inputs.initial_state, 25, (0, 1), ())
    task = Task("v0", 1, inputs.initial_state, 1, 32, 0.05, 0.0), [tranche]
    [expected] = inputs.local_steps([task])
    monkeypatch.setattr(inputs.trainer, "records", None)
    [update] = inputs.local_steps([task])
    assert all(np.array_equal(update[name], expected[name]) for name in update)
    assert any((update[name] != inputs.initial_state[name]).any() for name in update)


def test_relevance_spends_the_budget_on_the_middle_of_a_digit():
    learner = Cast(Scenario.load("rlafl", {"model.name": "mlp"})).learner
    design = learner.privacy.design(learner.initial_state, 78)
    rows, columns = np.divmod(design.kept, 28)
    assert 10 < len(design.kept) < 300
    assert min(rows.min(), columns.min()) >= 4
    assert max(rows.max(), columns.max()) <= 24
    assert (np.diff(design.epsilons) <= 0).all()
    assert design.epsilons[0] > 1.5 * design.epsilons[-1]


@pytest.mark.parametrize(
    ("source", "settings", "problem"),
    [
        ("nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))", {}, "mixes a batch's records"),
        ("nn.Linear(8, 3)", {"training__algorithm": "own"}, "local step of its own"),
        (
            "nn.Linear(8, 3)",
            {"training__algorithm": "rank-vote", "privacy__mechanism": "laplace"},
            "works with",
        ),
        (
            "nn.Linear(8, 3)",
            {"privacy__mechanism": "input-laplace", "data__public": 0},
            "from public records",
        ),
        ("nn.Linear(8, 3)", {"privacy__mechanism": None, "privacy__epsilon": 1}, "privacy.mechanism is not"),
    ],
)
def test_what_cannot_be_protected_is_refused(toy, tmp_path, source, settings, problem):
    (file := tmp_path / "mine.py").write_text(
        f"from torch import nn\nfrom roadfed import FedAvg\nbuild = lambda shape, outputs: {source}\n"
        "class Own(FedAvg):\n    def local_steps(self, tasks): return self.trainer.train(tasks)\n"
    )
    settings = {key: f"{file}:Own" if value == "own" else value for key, value in settings.items()}
    with pytest.raises(InputError, match=problem):
        Cast(toy(model__name=f"{file}:build", **{"privacy__mechanism": "gaussian"} | settings))
