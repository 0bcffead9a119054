"""With no GPU, `meta` shows that no tensor is left behind, and `cpu:0` takes a GPU's paths with values."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from learning.data import load_data
from learning.devices import choose_device
from learning.errors import InputError
from learning.fedavg import FedAvg
from learning.models import build_model
from learning.ranking import rank, vote
from learning.rankvote import RankVote
from learning.settings import TrainingSettings
from learning.step import LocalStep
from learning.task import Task
from learning.trainer import Trainer

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))
SHARDS = {"a": np.arange(20), "b": np.arange(20, 33), "c": np.arange(33, 50), "d": np.arange(50, 57)}


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.full((1, 1, 1), 0.13), persistent=False)

    def forward(self, x):
        return x - self.mean


@pytest.fixture(scope="module")
def digits():
    return load_data("mnist-sample").train.subset(slice(100))


def algorithm(kind, digits, device, why_serial=None, step=None):
    model = nn.Sequential(Centred(), *build_model("lenet5", (1, 28, 28), 10))
    trainer = Trainer(model.insert(8, nn.Dropout(0.1)), digits, SHARDS, 1, why_serial, step, device)
    assert trainer.why_serial == why_serial
    return kind(trainer, TrainingSettings())


def tasks(algorithm):
    return [Task(name, 1, algorithm.initial_state(), 1, 8, 0.01, 0.5) for name in SHARDS]


def one_round(algorithm, digits):
    state = algorithm.initial_state()
    state = algorithm.final(state, algorithm.local_steps(tasks(algorithm)), [1, 2, 3, 4])
    return algorithm.trainer.evaluate(algorithm.model_weights(state), digits).outputs


@pytest.mark.parametrize("device", ["cpu:0", CUDA])
@pytest.mark.parametrize(("kind", "why_serial"), [(FedAvg, None), (FedAvg, "asked"), (RankVote, None)])
def test_a_round_on_another_device_gives_the_scores_of_the_cpu(kind, why_serial, device, digits):
    device = choose_device("auto") if device == "cuda" else device
    here, there, again = (
        one_round(algorithm(kind, digits, d, why_serial), digits) for d in ("cpu", device, device)
    )
    # Rounding can swap two edges at the cut, which moves every score a little.
    assert np.linalg.norm(here - there) <= (0.1 if kind is RankVote else 1e-3) * np.linalg.norm(here)
    assert np.array_equal(there, again)


@pytest.mark.parametrize("device", ["cpu:0", CUDA])
@pytest.mark.parametrize("dtype", ["u1", "u2", "u4"])
def test_rankings_and_votes_are_the_same_on_another_device_ties_included(device, dtype):
    rng = np.random.default_rng(0)
    scores = rng.choice(np.float32([-1, -0.0, 0, 0.5, 2]), 5000)
    assert np.array_equal(rank(scores, device), np.argsort(scores, kind="stable"))
    ballots = list(rng.integers(256, size=(3, 5000), dtype=dtype)), [1, 0.3, 2], rng.permutation(5000)
    assert np.array_equal(vote(*ballots, device), vote(*ballots))


class Strict(TorchFunctionMode):
    """Makes `meta` refuse the CPU's tensors as a GPU does, and notes where the layers run."""

    def __init__(self):
        super().__init__()
        self.layers = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.Tensor.cpu and args[0].is_meta:
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        given = [one for arg in args for one in (arg if isinstance(arg, list | tuple) else [arg])]
        devices = {one.device.type for one in given if isinstance(one, torch.Tensor) and one.ndim}
        assert len(devices) < 2 or func in (torch.Tensor.to, torch._has_compatible_shallow_copy_type), func
        if func in (torch.conv2d, torch.baddbmm, nn.functional.linear, torch.Tensor.sort):
            self.layers |= devices
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("kind", "why_serial", "step"),
    [(FedAvg, None, None), (RankVote, None, None), (RankVote, "asked", None), (FedAvg, "own", LocalStep())],
)
def test_training_votes_and_evaluation_leave_no_tensor_on_the_cpu(
    kind, why_serial, step, digits, monkeypatch
):
    for module in ("trainer", "evaluation"):
        monkeypatch.setattr(f"learning.{module}.side_by_side", lambda work, items: list(map(work, items)))
    moved = algorithm(kind, digits, "cpu", why_serial, step)
    moved.trainer.device = "meta"
    with Strict() as strict:
        one_round(moved, digits)
    assert strict.layers == {"meta"}


def test_auto_takes_cuda_only_where_there_is_one(monkeypatch):
    for flag in ("deterministic", "allow_tf32"):
        monkeypatch.setattr(torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [choose_device(wanted) for wanted in ("auto", "cpu", "cuda")] == ["cuda", "cpu", "cuda"]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto") == "cpu"
    with pytest.raises(InputError, match="finds no CUDA device"):
        choose_device("cuda")
