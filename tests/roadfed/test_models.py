"""Models with buffers, dropout, residual connections and tied weights, against FedAvg in plain PyTorch."""

import copy
import functools

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from learning.adapting import Adapting
from learning.data import load_data
from learning.streams import stream, torch_seed
from roadfed import Scenario, build_model, run
from scenarios.cast import Cast

ROUNDS, EPOCHS, BATCH = 3, 2, 16
SGD = {"lr": 0.05, "momentum": 0.5, "weight_decay": 0.001}


class Residual(nn.Module):
    def __init__(self, shape, outputs, dropout=0.0, norm=nn.BatchNorm2d):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(shape[0], 6, 4, stride=4), norm(6), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(6, 6, 3, padding=1, bias=False), norm(6))
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(dropout), nn.Linear(6 * 7 * 7, outputs))

    def forward(self, x):
        x = self.stem(x)
        return self.head(torch.relu(x + self.block(x)))


class Tied(nn.Module):
    """Two layers share a weight, and one batch norm has two names."""

    def __init__(self, shape, outputs):
        super().__init__()
        self.stem = nn.Conv2d(shape[0], 6, 4, stride=4)
        self.first, self.second = nn.Conv2d(6, 6, 1), nn.Conv2d(6, 6, 1)
        self.second.weight = self.first.weight
        self.norm = self.same_norm = nn.BatchNorm2d(6)
        self.head = nn.Linear(6 * 7 * 7, outputs)

    def forward(self, x):
        x = self.norm(self.first(self.stem(x))).relu()
        return self.head((x + self.second(x)).flatten(1))


DROPPING = functools.partial(Residual, dropout=0.3)
MODELS = {
    "batch norm": Residual,
    "cumulative batch norm": functools.partial(
        Residual, norm=functools.partial(nn.BatchNorm2d, momentum=None)
    ),
    "dropout": DROPPING,
    "dropout in a cohort": functools.partial(Residual, dropout=0.3, norm=nn.Identity),
    "tied": Tied,
}


@pytest.fixture(scope="module")
def digits():
    data = load_data("mnist-sample")
    return data.train.x[:600], data.train.y[:600], data.test.x[:300], data.test.y[:300]


def scenario(digits, model, **more):
    settings = {
        "data.source": digits,
        "data.partition": "dirichlet",
        "data.validation": 0,
        "model.name": model,
        "fleet.vehicles": 4,
        "training.rounds": ROUNDS,
        "training.epochs": EPOCHS,
        "training.batch_size": BATCH,
        "training.learning_rate": SGD["lr"],
        "training.momentum": SGD["momentum"],
        "training.weight_decay": SGD["weight_decay"],
    }
    return Scenario.load("parked", settings | {key.replace("__", "."): value for key, value in more.items()})


def floats(x):
    return torch.tensor(x).float() * (1 / 255)


def plain_fedavg(scenario, digits):
    """McMahan et al.'s loop over the whole `state_dict`. The random draws and the layout are ours."""
    x, y, shards = floats(digits[0]), torch.tensor(digits[1]), Cast(scenario).learner.shards
    assert len({len(shard) // BATCH for shard in shards.values()}) > 1, (
        "equal shards would hide the weighting"
    )
    model = build_model(scenario.model.name, (1, 28, 28), 10, scenario.seed)
    for number in range(1, ROUNDS + 1):
        total = dict.fromkeys(model.state_dict(), 0)
        for vehicle, shard in sorted(shards.items()):
            local = copy.deepcopy(model).train().to(memory_format=torch.channels_last)
            rng = stream(scenario.seed, "batches", vehicle, number)
            optimiser = torch.optim.SGD(local.parameters(), **SGD)
            orders = [torch.tensor(rng.permutation(shard)) for _ in range(EPOCHS)]
            with Adapting(torch_seed(rng)):
                for rows in (rows for order in orders for rows in order.split(BATCH)):
                    optimiser.zero_grad()
                    cross_entropy(local(x[rows]), y[rows]).backward()
                    optimiser.step()
            for name, value in local.state_dict().items():
                total[name] += value.double() * len(shard)
        mean = {name: value / len(x) for name, value in total.items()}
        model.load_state_dict({name: v.round() if "num_batches" in name else v for name, v in mean.items()})
    return model.eval()


def accuracy(model, digits):
    return float(np.mean(model(floats(digits[2])).argmax(1).numpy() == digits[3]))


@pytest.mark.parametrize("name", MODELS)
def test_fedavg_gives_the_plain_loops_weights_and_buffers(digits, name, tmp_path):
    own = scenario(digits, MODELS[name], rsus__count=1)
    result, expected = run(own, tmp_path), plain_fedavg(own, digits)
    assert result.summary["engine"] == ("cohort" if "cohort" in name else "serial")
    # A cohort sums in another order. One vehicle at a time, every bit agrees.
    atol = 1e-4 if "cohort" in name else 0
    for got in (result.model.state_dict(), safetensors.torch.load_file(tmp_path / "model.safetensors")):
        torch.testing.assert_close(dict(got), dict(expected.state_dict()), atol=atol, rtol=0)
    assert result.summary["accuracy"] == pytest.approx(accuracy(expected, digits), abs=0.004)
    assert result.summary["accuracy"] > 0.6
    assert not result.model.training


def test_two_tiers_average_buffers_as_one_does(digits):
    own = scenario(digits, Residual, rsus__count=2)
    got, expected = run(own).model.state_dict(), plain_fedavg(own, digits).state_dict()
    for name, value in expected.items():
        # Each tier rounds the count of batches.
        torch.testing.assert_close(got[name], value, atol=ROUNDS if "num_batches" in name else 1e-4, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"training__compression": "8-bit"},
        {"training__buffer": 1},
        {"training__edge_rounds": 2},
        {"training__buffer": 2, "training__compression": "8-bit"},
        {"training__edge_rounds": 2, "training__compression": "8-bit"},
    ],
    ids=str,
)
def test_buffers_stay_true_to_the_weights_however_updates_travel(digits, settings):
    result = run(scenario(digits, DROPPING, training__epochs=1, training__rounds=5, **settings))
    state = result.model.state_dict()
    assert (result.updates.staleness.max() > 0) == ("training__buffer" in settings)
    assert result.summary["accuracy"] == pytest.approx(accuracy(result.model, digits), abs=0.004)
    assert all((value > 0).all() for name, value in state.items() if name.endswith(("_var", "_tracked")))
    # With the test batch's own statistics in place of the running ones, it does no better.
    afresh = copy.deepcopy(result.model)
    for layer in afresh.modules():
        layer.training = isinstance(layer, nn.BatchNorm2d)
    assert result.summary["accuracy"] > max(accuracy(afresh, digits) - 0.05, 0.65)


@pytest.mark.parametrize("settings", [{"training__buffer": 2}, {"training__edge_rounds": 2}], ids=str)
def test_tied_weights_stay_equal_in_the_model_file(digits, tmp_path, settings):
    result = run(scenario(digits, Tied, training__compression="8-bit", **settings), tmp_path)
    assert result.summary["accuracy"] > 0.65
    saved = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert torch.equal(saved["first.weight"], saved["second.weight"])
    assert torch.equal(saved["norm.running_var"], saved["same_norm.running_var"])
    start = build_model(result.scenario.model.name, (1, 28, 28), 10, result.scenario.seed)
    assert not torch.equal(saved["first.weight"], start.first.weight)
