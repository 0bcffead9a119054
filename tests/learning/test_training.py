import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from learning.adapting import Adapting
from learning.anatomy import examine, weights_of
from learning.cores import share_of_cores
from learning.data import load_data
from learning.deferred import Deferred
from learning.models import build_model
from learning.products import product
from learning.records import Records
from learning.step import LocalStep
from learning.task import Task
from learning.trainer import Trainer

SIZES = {"a": 23, "b": 10, "c": 1, "d": 17, "e": 8, "f": 9}


@pytest.fixture(scope="module")
def digits():
    return load_data("mnist-sample").train


def trainer(model, records, why_serial=None, sizes=SIZES):
    starts = np.cumsum([0, *sizes.values()])
    shards = {
        name: np.arange(start, start + size)
        for (name, size), start in zip(sizes.items(), starts, strict=False)
    }
    return Trainer(model, records, shards, seed=3, why_serial=why_serial)


def tasks(model, momentum=0.0):
    """Each vehicle starts from weights of its own."""
    weights = weights_of(model)
    return [
        Task(
            name,
            1,
            {k: v * (1 + n / 50) if "weight" in k else v for k, v in weights.items()},
            2,
            8,
            0.01,
            momentum,
        )
        for n, name in enumerate(SIZES)
    ]


class Handwritten(nn.Module):
    """In the manner of users' models: functions, views, dropout, a residual, buffers and a reused layer."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.full((1, 1, 1, 1), 0.13))
        self.register_buffer("gain", torch.tensor([1.0, 2, 3, 4]).view(4, 1, 1), persistent=False)
        self.first, self.second = nn.Conv2d(1, 4, 3, stride=2), nn.Conv2d(4, 4, 3, padding="same", groups=2)
        self.drop, self.act = nn.Dropout2d(0.25), nn.ReLU(inplace=True)
        self.hidden, self.twice, self.out = (
            nn.Linear(144, 16),
            nn.Linear(16, 16),
            nn.Linear(16, 10, bias=False),
        )
        self.unused = nn.Linear(3, 3)
        self.hidden.bias.requires_grad_(False)

    def forward(self, x):
        x = torch.tanh(self.first((x - self.mean) / 0.31)) * self.gain
        x = F.max_pool2d(F.relu(x + self.drop(self.second(x)), inplace=True), 2)
        x = self.act(self.hidden(x.view(x.size(0), -1)))
        x = self.twice(F.dropout(self.twice(x).relu(), 0.3, self.training))
        return F.log_softmax(self.out(x), dim=1)


def pooled():
    frozen = nn.Linear(6, 6).requires_grad_(False)
    return nn.Sequential(
        nn.Conv2d(1, 6, 3), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), frozen, nn.Linear(6, 10)
    )


def grouped():
    norms = nn.GroupNorm(1, 1, affine=False), nn.GroupNorm(2, 6)
    return nn.Sequential(
        norms[0], nn.Conv2d(1, 6, 4, 4), norms[1], nn.Tanh(), nn.Flatten(), nn.Linear(294, 10)
    )


def make(model):
    torch.manual_seed(0)
    return build_model(model, (1, 28, 28), 10) if isinstance(model, str) else model()


@pytest.mark.parametrize("momentum", [0.0, 0.9])
@pytest.mark.parametrize("model", ["mlp", "lenet5", "conv2", Handwritten, pooled, grouped])
def test_cohort_training_equals_serial_training_with_unequal_shards(model, momentum, digits):
    model = make(model)
    batched, work = trainer(model, digits), tasks(model, momentum)
    assert batched.why_serial is None
    for task, together, alone in zip(
        work, batched.train(work), trainer(model, digits, "asked").train(work), strict=True
    ):
        moved = sum(np.sum((alone[name] - task.state[name]) ** 2) for name in alone) ** 0.5
        apart = sum(np.sum((alone[name] - together[name]) ** 2) for name in alone) ** 0.5
        assert apart < 1e-3 * moved


@pytest.mark.parametrize("model", ["lenet5", "conv2", pooled, grouped])
def test_a_lone_vehicle_whose_batches_are_shared_out_learns_the_same_on_any_cores(model, digits, monkeypatch):
    monkeypatch.setattr("learning.lone.LEAST_FLOPS", 0)
    model = make(model)
    task = dataclasses.replace(tasks(model, 0.9)[0], batch_size=11)
    batched, serial = trainer(model, digits), trainer(model, digits, "asked")
    monkeypatch.delattr("learning.trainer.train_cohort")
    [shared], [alone] = batched.train([task]), serial.train([task])
    with share_of_cores(1):
        [on_one] = batched.train([task])
    for name in alone:
        np.testing.assert_allclose(shared[name], alone[name], atol=2e-5)
        assert np.array_equal(shared[name], on_one[name])


@pytest.mark.parametrize("bias", [True, False])
def test_a_first_layer_that_is_written_once_in_several_steps_learns_the_same(bias, digits, monkeypatch):
    stretches = []
    monkeypatch.setattr(Deferred, "pays", lambda _, steps, batch: not stretches.append(steps) and steps > 1)
    model = make(lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 64, bias), nn.Tanh(), nn.Linear(64, 10)))
    sizes = dict(zip(SIZES, [230, 229, 225, 131, 130, 60], strict=True))
    batched, work = trainer(model, digits, sizes=sizes), tasks(model)
    serial = trainer(model, digits, "asked", sizes)
    for together, alone in zip(batched.train(work), serial.train(work), strict=True):
        for name in alone:
            np.testing.assert_allclose(together[name], alone[name], atol=1e-6)
    assert max(stretches) == 12


@pytest.mark.parametrize("transposed", [False, True])
def test_a_large_product_is_the_plain_one(transposed):
    a, b = (torch.randn(300, rows, generator=torch.Generator().manual_seed(rows)).T for rows in (101, 203))
    a, b = (a, b) if transposed else (a.contiguous(), b.contiguous())
    torch.testing.assert_close(product(a, b), (a.double() @ b.double().T).float(), atol=1e-4, rtol=0)


def test_serial_training_is_torch_sgd(digits):
    model = make("lenet5")
    task = Task("a", 1, weights_of(model), epochs=3, batch_size=100, learning_rate=0.05, momentum=0.9)
    [ours] = trainer(model, digits, "asked").train([task])
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _ in range(3):
        optimiser.zero_grad()
        F.cross_entropy(model(torch.tensor(digits.x[:23]) / 255), torch.tensor(digits.y[:23])).backward()
        optimiser.step()
    for name, theirs in weights_of(model).items():
        np.testing.assert_allclose(ours[name], theirs, atol=1e-5)


def test_results_do_not_depend_on_the_order_of_tasks(digits):
    model = make("lenet5")
    batched, work = trainer(model, digits), tasks(model)
    for forwards, backwards in zip(batched.train(work), batched.train(work[::-1])[::-1], strict=True):
        assert all(np.array_equal(forwards[name], backwards[name]) for name in forwards)


def test_tasks_with_different_learning_rates_never_share_a_cohort(digits):
    model = make("mlp")
    work = [
        Task(name, 1, weights_of(model), 1, 8, 0.1 / (1 + n % 3), 0.0) for n, name in enumerate(SIZES)
    ] * 3
    cohorts = trainer(model, digits).cohorts(work)
    assert max(map(len, cohorts)) == 3
    assert all(len({work[place].learning_rate for place in cohort}) == 1 for cohort in cohorts)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1) if x.sum() >= 0 else -x.flatten(1))


def hooked():
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
    model[1].register_forward_hook(lambda layer, inputs, output: 2 * output)
    return model


def normalised():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10), nn.BatchNorm1d(10), nn.Dropout())


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (normalised, "BatchNorm1d"),
        (lambda: Branching(784, 10), "cannot be traced"),
        (hooked, "learns a different"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 10), nn.Softmax(0)), "learns a different"),
    ],
)
def test_a_model_without_a_true_cohort_form_trains_serially_and_says_why(model, reason, digits):
    found = trainer(make(model), digits)
    assert found.engine == "serial"
    assert reason in found.why_serial


def test_batch_norm_skips_a_lone_record_and_dropout_repeats_across_threads(digits):
    model = make(normalised)
    first, second = (trainer(model, digits).train(tasks(model)) for _ in range(2))
    # Two epochs in batches of 8, over 23, 10, 1, 17, 8 and 9 records.
    assert [int(weights["2.num_batches_tracked"]) for weights in first] == [6, 4, 0, 4, 2, 2]
    assert all(np.array_equal(a["1.weight"], b["1.weight"]) for a, b in zip(first, second, strict=True))


class Meeting(nn.Module):
    """In training, it waits for another thread to be there too."""

    barrier = None

    def forward(self, x):
        if self.barrier:
            self.barrier.wait(10)
        return x


@pytest.mark.parametrize("step", [None, LocalStep()])
def test_vehicles_with_dropout_or_a_step_of_their_own_train_side_by_side(step, digits, monkeypatch):
    model = make(lambda: nn.Sequential(normalised(), Meeting()))
    serial = Trainer(model, digits, {"a": np.arange(8), "b": np.arange(8, 16)}, 3, "asked", step)
    monkeypatch.setattr("learning.cores.core_count", lambda: 2)
    monkeypatch.setattr(Meeting, "barrier", threading.Barrier(2))
    assert len(serial.train(tasks(model)[:2])) == 2
    assert not Meeting.barrier.broken


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1) + torch.randn(len(x), 784))


def test_a_model_that_draws_from_the_global_generator_repeats_across_threads(digits):
    model = make(lambda: Noisy(784, 10))
    first, second = (trainer(model, digits).train(tasks(model)) for _ in range(2))
    assert all(np.array_equal(a["weight"], b["weight"]) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize(("layer", "alike"), [(nn.Dropout(0.3), 1), (nn.Dropout2d(0.3, inplace=True), 4)])
def test_dropout_drops_its_share_and_keeps_the_mean(layer, alike):
    with Adapting(5):
        x = layer(torch.ones(100, 100, 2, 2))
        assert torch.equal(layer.eval()(x), x)
    assert (x == 0).float().mean().item() == pytest.approx(0.3, abs=0.02)
    assert x.mean().item() == pytest.approx(1, abs=0.03)
    assert (x.view(-1, alike) == x.view(-1, alike)[:, :1]).all()


class WritesThroughAView(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(1, 10, 27)

    def forward(self, x):
        x = self.convolution(x)
        x.view(len(x), -1)[:, :4] = 0
        return x.mean((2, 3))


@pytest.mark.parametrize("rows", [slice(5), np.arange(5)])
def test_a_batch_of_grey_images_has_the_usual_layout_and_is_a_copy(rows):
    records = Records(np.ones((9, 4, 4), np.float32)[:, None], np.zeros(9, np.int64))
    x, _ = records.batch(rows)
    assert x.stride() == torch.empty(5, 1, 4, 4).stride()
    assert not np.shares_memory(x.numpy(), records.x)


def test_training_leaves_the_global_generator_alone(digits):
    model = make(Handwritten)
    before = torch.get_rng_state()
    trainer(model, digits, "asked").train(tasks(model))
    build_model("mlp", (4,), 2)
    assert torch.equal(before, torch.get_rng_state())


def test_trainers_on_several_threads_do_not_disturb_each_other(digits):
    def first_update(_):
        model = build_model("lenet5", (1, 28, 28), 10)
        return trainer(model, digits).train(tasks(model))[0]["0.weight"].tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(first_update, range(12))) == {first_update(0)}


@pytest.mark.parametrize("model", ["lenet5", Handwritten, WritesThroughAView])
def test_evaluation_agrees_with_one_plain_pass(model, digits):
    model, records = make(model).eval(), Records(digits.x[:700], digits.y[:700])
    score = trainer(model, digits).evaluate(weights_of(model), records)
    scores, y = model(torch.tensor(records.x) / 255).detach(), torch.tensor(records.y)
    assert score.accuracy == pytest.approx((scores.argmax(1) == y).float().mean().item())
    assert score.loss == pytest.approx(F.cross_entropy(scores, y).item(), rel=1e-5)


@pytest.mark.parametrize(("name", "parameters"), [("mlp", 199_210), ("lenet5", 61_706), ("conv2", 1_625_632)])
def test_models_have_their_published_sizes(name, parameters):
    assert examine(make(name), (1, 28, 28)).parameters == parameters


def test_flops_of_lenet5_match_a_count_by_hand():
    multiplies = 28 * 28 * 6 * 25 + 10 * 10 * 16 * 150 + 400 * 120 + 120 * 84 + 84 * 10
    assert examine(make("lenet5"), (1, 28, 28)).flops == 6 * multiplies


@pytest.mark.parametrize("name", ["mlp", "lenet5", "conv2"])
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 13, 31)])
def test_models_fit_other_images(name, shape):
    assert build_model(name, shape, 43)(torch.zeros(5, *shape)).shape == (5, 43)
