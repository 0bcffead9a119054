import math

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from scipy.stats import norm

from learning.privacy.accounting import epsilon_of, resolution_for, sigma_for
from learning.privacy.evidence import attack_rates, epsilon_lower_bound, likelihood_ratios, p_value


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(("epsilon", "rate", "steps"), [(1, 1 / 23, 230), (3, 1 / 184, 1840), (8, 0.5, 20)])
def test_epsilon_agrees_with_opacus(epsilon, rate, steps):
    sigma, second = sigma_for(epsilon, 1e-5, rate, steps), PRVAccountant()
    for taken in (steps // 2, steps):
        second.history = [(sigma, rate, taken)]
        ours = epsilon_of({sigma: taken}, rate, 1e-5, resolution_for(epsilon, steps))
        assert ours == pytest.approx(second.get_epsilon(1e-5, eps_error=0.002), rel=0.006)
    assert 0.99 * epsilon < ours <= epsilon


@pytest.mark.parametrize("epsilon", [0.05, 1, 30])
def test_whole_batches_meet_the_gaussian_mechanisms_exact_delta(epsilon):
    mu = math.sqrt(16) / sigma_for(epsilon, 1e-5, 1.0, 16)
    delta = norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert 0.9e-5 < delta <= 1e-5


def test_a_hundred_right_guesses_have_the_chance_of_randomised_response():
    assert p_value(100, 100, 100, math.log(9), 0) == pytest.approx(0.9**100)
    assert p_value(100, 2, 1, 0, 0) == pytest.approx(0.75)
    assert p_value(1000, 100, 100, 1, 1e-3) > 1000 * p_value(1000, 100, 100, 1, 0)


def test_the_bound_holds_as_often_as_it_says_and_is_not_far_below():
    rng, bounds = np.random.default_rng(0), []
    for _ in range(60):
        heads = rng.random(1000) < 0.5
        told = heads ^ (rng.random(1000) < 1 / (1 + math.e))
        bounds.append(epsilon_lower_bound(told + rng.random(1000) / 2, heads, 0))
    assert np.mean(np.array(bounds) > 1) <= 0.05
    assert np.median(bounds) > 0.7


def test_tied_scores_prove_nothing():
    member = np.arange(2000) % 2 == 0
    assert epsilon_lower_bound(np.zeros(2000), member, 0) == 0
    assert attack_rates(np.zeros(2000), member) == {"tpr_at_1pct_fpr": 0, "auc": pytest.approx(0.5)}


def test_rates_by_hand():
    scores, member = np.r_[np.arange(200), [150, 197.5, 198.5, 300]], np.arange(204) >= 200
    auc = (150.5 + 198 + 199 + 200) / 800
    assert attack_rates(scores, member) == {"tpr_at_1pct_fpr": 0.75, "auc": pytest.approx(auc)}


def test_shadow_models_judge_each_record_against_itself():
    inside = np.array([[True, False], [False, True]] * 2)
    shadows = np.array([[1.1, 9.1], [0.1, 10.1], [0.9, 8.9], [-0.1, 9.9]])
    first, second = likelihood_ratios(np.array([1.0, 9.0]), shadows, inside)
    assert first > 0 > second
