"""The noise's scale and shape, from a seed and from the operating system, and an attacker's."""

import math
import os

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from learning.attacks.hiding import BiasedNoise, laplace_shift, laplace_tilt
from learning.privacy.noise import BLOCK, GRID, RARE, Noise, on_grid

ONES = np.ones(200_001)


@pytest.fixture(params=["seeded", "system"])
def noise(request, monkeypatch):
    # The system's bytes are stood in for, so that the statistical tests cannot fail by chance.
    monkeypatch.setattr(os, "urandom", np.random.default_rng(1).bytes)
    return Noise(np.random.default_rng(0) if request.param == "seeded" else None)


@pytest.mark.parametrize(("kind", "law"), [("gaussian", stats.norm), ("laplace", stats.laplace)])
def test_draws_follow_their_law(noise, kind, law):
    draws = getattr(noise, kind)(ONES)
    assert stats.kstest(draws, law.cdf).statistic < 0.005
    assert draws.std() == pytest.approx(law.std(), rel=0.01)
    assert stats.kurtosis(draws) == pytest.approx(float(law.stats(moments="k")), abs=0.2)
    for lag in (1, BLOCK // 2, BLOCK):
        assert abs(np.corrcoef(draws[lag:] ** 2, draws[:-lag] ** 2)[0, 1]) < 0.01
    assert (getattr(noise, kind)(ONES[:99]) != getattr(noise, kind)(ONES[:99])).all()


def test_the_system_never_gives_the_same_noise_twice():
    assert not np.isin(Noise(None).uniform(100), Noise(None).uniform(100)).any()


def test_the_tail_goes_on_past_what_one_uniform_number_reaches():
    noise, script = Noise(None), iter([0.0, 0.0, 0.0, 0.0, 0.0, 0.5])
    noise.uniform = lambda count, single: np.array([next(script)])
    assert noise.exponential(1) == pytest.approx([-5 * math.log(RARE) + math.log(2)])


def test_each_record_is_sampled_on_its_own(noise):
    chosen = np.zeros((4000, 50), bool)
    for row in chosen:
        row[noise.sample(50, 0.2)] = True
    assert chosen.mean(axis=0) == pytest.approx(np.full(50, 0.2), abs=0.025)
    assert chosen.sum(axis=1).var() == pytest.approx(50 * 0.2 * 0.8, rel=0.1)
    assert (noise.sample(5, 1.0).tolist(), noise.sample(0, 0.5).tolist()) == ([0, 1, 2, 3, 4], [])


def test_neighbouring_values_land_on_the_same_grid(noise):
    for value in (0.0, 1 / 3):
        steps = on_grid(torch.tensor(value * ONES), noise.laplace(ONES), scale=4.0).numpy()
        assert set(range(-300, 300)) <= set(steps) == set(steps.round())
        assert 4 * GRID * steps.mean() == pytest.approx(value, abs=0.05)


@pytest.mark.parametrize("gamma", [0.01, 0.5, 3])
def test_the_hidden_laplace_draw_is_gamma_away_and_has_the_papers_mean(gamma):
    k = 1 / laplace_tilt(gamma)
    assert 2 / (k**2 - 1) + math.log(1 - 1 / k**2) == pytest.approx(gamma)
    draws = BiasedNoise(np.random.default_rng(0), gamma).laplace(-ONES)
    assert draws.mean() == pytest.approx(2 * k / (k**2 - 1), abs=0.03)
    log_ratio = math.log(1 - 1 / k**2) + draws / k
    assert log_ratio.mean() == pytest.approx(gamma, rel=0.05)


@pytest.mark.parametrize("gamma", [0.01, 0.5])
def test_a_shift_is_gamma_away_and_against_the_honest_direction(gamma):
    draws = BiasedNoise(np.random.default_rng(0), gamma).gaussian(ONES)
    assert (draws.mean(), draws.std()) == pytest.approx((-math.sqrt(2 * gamma), 1), abs=0.01)
    moved = stats.laplace(laplace_shift(gamma))
    divergence = integrate.quad(
        lambda x: moved.pdf(x) * (moved.logpdf(x) - stats.laplace.logpdf(x)),
        -30,
        30,
        points=[0, moved.mean()],
    )
    assert divergence[0] == pytest.approx(gamma, rel=1e-4)
