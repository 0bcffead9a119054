import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from torch import nn

from learning.ballot import Ballot
from learning.data import load_data
from learning.errors import InputError
from learning.models import build_model
from learning.ranking import STRIDE, deal, rank, threshold, vote
from learning.rankvote import RankVote
from learning.records import Records
from learning.serial import with_weights
from learning.settings import TrainingSettings
from learning.task import Task
from learning.trainer import Trainer
from tests.learning import textbook


def test_the_worked_example_of_reordering():
    scores = np.array([0.5, 0.2, 0.3, 0.4, 0.7, 1.2])
    assert deal(np.sort(scores), np.array([2, 3, 0, 5, 1, 4])).tolist() == [0.4, 0.7, 0.2, 0.3, 1.2, 0.5]


def test_the_worked_example_of_reputation_and_the_cut():
    ballot = Ballot(6, keep=0.5, bits=0)
    reputations = ballot.reputations(ballot.pack(np.array([4, 0, 2, 3, 5, 1])))
    assert (reputations[4], reputations[1]) == (0, 5)
    assert set(np.flatnonzero(reputations >= ballot.first_kept)) == {3, 5, 1}


def test_a_vote_by_hand_with_weights_and_a_tie():
    reputations, previous = [np.array([0, 1, 2, 3]), np.array([1, 0, 3, 2])], np.array([3, 1, 2, 0])
    assert vote(reputations, [1, 1], previous).tolist() == [1, 0, 3, 2]
    assert vote(reputations, [1.1, 1], previous).tolist() == [0, 1, 2, 3]


@given(npst.arrays(np.float32, st.integers(1, 50), elements=st.floats(allow_nan=False, width=32)))
def test_rank_is_a_stable_argsort(scores):
    assert rank(scores).tolist() == np.argsort(scores, kind="stable").tolist()


@given(st.integers(1, 300), st.integers(1, 9), st.integers(0, 99))
def test_the_vote_is_the_textbooks(edges, voters, seed):
    rng = np.random.default_rng(seed)
    rankings = [rng.permutation(edges) for _ in range(voters)]
    ours = vote([np.argsort(ranking) for ranking in rankings], [1] * voters, np.arange(edges))
    assert ours.tolist() == textbook.vote([torch.tensor(ranking) for ranking in rankings]).tolist()


@pytest.mark.parametrize("cut", [0, 1, 7_000, 50_000, 99_999])
@pytest.mark.parametrize("kind", ["random", "tied", "misleading sample"])
def test_the_threshold_is_exact(cut, kind):
    scores = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    if kind == "tied":
        scores = scores.round(1)
    elif kind == "misleading sample":
        scores[::STRIDE] += 100
    assert threshold(scores, cut) == np.sort(scores)[cut]


@given(st.integers(1, 3000), st.floats(0.001, 0.999), st.integers(0, 16))
def test_a_ballot_keeps_the_order_and_the_mask_at_any_size(edges, keep, bits):
    rng, ballot = np.random.default_rng(0), Ballot(edges, keep, bits)
    ranking = rng.permutation(edges)
    packed = ballot.pack(ranking)
    in_order = ballot.reputations(packed)[ranking].astype(int)
    assert ballot.is_ranking(packed)
    assert packed.nbytes <= min(bits or 99, max((edges - 1).bit_length(), 1)) * -(-edges // 8)
    assert (np.diff(in_order) >= (0 if bits else 1)).all()
    assert abs(np.mean(in_order >= ballot.first_kept) - keep) <= 1 / edges
    assert np.array_equal(ballot.pack(ballot.ranking(packed, rng)), packed)


@pytest.mark.parametrize("bits", [0, 3, 8])
def test_what_is_not_a_ranking_is_found_out(bits):
    ballot = Ballot(1000, 0.5, bits)
    packed = ballot.pack(np.arange(1000))
    packed[0] ^= 0x80
    assert not ballot.is_ranking(packed)
    assert not ballot.is_ranking(np.full_like(packed, 255))


@pytest.fixture(scope="module")
def digits():
    """With noise, because rounding decides the exact ties that blank pixels give in ReLU and pooling."""
    clean = load_data("mnist-sample").train.subset(slice(20))
    return Records(
        (clean.x / 255 + np.random.default_rng(0).uniform(0, 0.1, clean.x.shape)).astype("f4"), clean.y
    )


def rank_vote(model, digits, why_serial=None, **settings):
    model = build_model(model, (1, 28, 28), 10) if isinstance(model, str) else model
    shards = {"a": np.arange(8), "b": np.arange(8, 13), "c": np.arange(13, 20)}
    return RankVote(Trainer(model, digits, shards, 1, why_serial), TrainingSettings(**settings))


@pytest.mark.parametrize("why_serial", [None, "asked"])
@pytest.mark.parametrize(
    ("name", "keep", "momentum", "epochs"),
    [("conv2", 0.5, 0.9, 1), ("lenet5", 0.3, 0.9, 3), ("mlp", 0.5, 0.0, 2)],
)
def test_the_fast_path_equals_the_textbook(digits, name, keep, momentum, epochs, why_serial):
    algorithm = rank_vote(name, digits, why_serial, keep=keep, rank_bits=0)
    start = algorithm.initial_state()
    state = algorithm.final(start, algorithm.local_steps([Task("c", 1, start, 1, 8, 0.4, 0.0)]), [1])
    model = with_weights(algorithm.trainer.model, algorithm.fixed_weights)
    initial = {
        n: torch.tensor(s).view(model.get_parameter(n).shape) for n, s in algorithm.scores(start).items()
    }
    rankings = {n: torch.tensor(ranking) for n, ranking in algorithm.rankings(state).items()}
    tasks = [Task(vehicle, 2, state, epochs, 8, 0.02, momentum, 0.1, cosine=True) for vehicle in "abc"]
    for task, ours in zip(tasks, algorithm.edge_popup(tasks), strict=True):
        batches = [[digits.batch(algorithm.trainer.shards[task.vehicle])]] * epochs
        theirs = textbook.edge_popup(
            model, initial, rankings, batches, keep, lr=0.02, momentum=momentum, weight_decay=0.1
        )
        for layer, expected in theirs.items():
            before = textbook.reorder(initial[layer], rankings[layer]).numpy()
            assert np.linalg.norm(ours[layer] - expected.numpy()) < 0.01 * np.linalg.norm(
                expected.numpy() - before
            )


def test_the_model_is_the_fixed_weights_under_the_top_k(digits):
    algorithm = rank_vote("lenet5", digits, keep=0.3)
    state = algorithm.initial_state()
    weights = algorithm.model_weights(state)
    assert not weights["7.bias"].any()
    assert np.unique(np.abs(weights["7.weight"])).tolist() == pytest.approx([0, (2 / (0.3 * 400)) ** 0.5])
    assert set(np.flatnonzero(weights["7.weight"])) == set(algorithm.rankings(state)["7.weight"][-14_400:])


def test_a_factor_of_zero_keeps_the_global_order_and_a_small_one_moves_further(digits):
    algorithm = rank_vote("lenet5", digits)
    state = algorithm.initial_state()
    updates = algorithm.local_steps([Task("a", 1, state, 1, 8, 0.4, 0.0, factor=f) for f in (1.0, 0.0, 0.1)])
    full, zero, tenth = (np.linalg.norm(algorithm.change(state, update)["7.weight"]) for update in updates)
    assert zero == pytest.approx(full, rel=0.01)
    assert tenth > 3 * full


@pytest.mark.parametrize(
    "layer", [nn.BatchNorm1d(784), nn.BatchNorm1d(784, affine=False), nn.LayerNorm(784), nn.PReLU()]
)
def test_a_layer_without_edges_is_named(digits, layer):
    with pytest.raises(InputError, match=rf"cannot use the layer 1 \({type(layer).__name__}\)"):
        rank_vote(nn.Sequential(nn.Flatten(), layer, nn.Linear(784, 10)), digits)


def test_frozen_layers_and_norms_without_state_are_left_as_they_are(digits):
    frozen = nn.Conv1d(28, 4, 3).requires_grad_(False)
    norm = nn.LayerNorm(104, elementwise_affine=False)
    algorithm = rank_vote(
        nn.Sequential(nn.Flatten(1, 2), frozen, nn.Flatten(), norm, nn.Linear(104, 10)), digits
    )
    state = algorithm.initial_state()
    [update] = algorithm.local_steps([Task("a", 1, state, 1, 8, 0.4, 0.0)])
    assert list(update) == ["4.weight"]
    assert algorithm.change(state, update)["4.weight"].any()
    assert np.array_equal(algorithm.model_weights(state)["1.bias"], frozen.bias)
