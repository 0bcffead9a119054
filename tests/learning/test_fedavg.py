import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from learning.fedavg import weighted_mean


def test_mean_by_hand():
    mean = weighted_mean(
        [{"w": np.float32([0, 4]), "n": np.array(1)}, {"w": np.float32([4, 8]), "n": np.array(6)}], [1, 3]
    )
    assert mean["w"].tolist() == [3, 7]
    assert (mean["n"].tolist(), mean["n"].dtype, mean["w"].dtype) == (5, np.int64, np.float32)


@given(st.lists(st.lists(st.integers(1, 10_000), min_size=1, max_size=6), min_size=1, max_size=6))
def test_two_tiers_equal_the_flat_weighted_mean(rsus):
    rng = np.random.default_rng(0)
    updates = [[{"w": rng.normal(size=50).astype(np.float32)} for _ in weights] for weights in rsus]
    partials = [weighted_mean(held, weights) for held, weights in zip(updates, rsus, strict=True)]
    flat = np.average([u["w"] for held in updates for u in held], axis=0, weights=np.concatenate(rsus))
    np.testing.assert_allclose(weighted_mean(partials, [sum(w) for w in rsus])["w"], flat, atol=3e-7)


def test_frozen_weights_come_back_exactly():
    frozen = {"w": np.random.default_rng(0).normal(size=1000).astype(np.float32)}
    assert np.array_equal(weighted_mean([frozen] * 7, [3, 5, 7, 11, 13, 17, 19])["w"], frozen["w"])
