import numpy as np
import pytest

from learning.privacy import clipping, tranche
from learning.privacy.evidence import epsilon_lower_bound
from learning.privacy.noise import Noise
from roadfed import InputError, Scenario, audit
from roadfed.canaries import canary_scores
from scenarios.cast import Cast


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Few records of many features, with labels that can only be learnt by heart."""
    folder, rng = tmp_path_factory.mktemp("wide"), np.random.default_rng(0)
    x, y = rng.normal(size=(1300, 1000)).astype(np.float32), rng.integers(4, size=1300)
    np.savez(folder / "wide.npz", x_train=x[:1200], y_train=y[:1200], x_test=x[1200:], y_test=y[1200:])
    (folder / "linear.py").write_text(
        "from torch import nn\nbuild = lambda shape, n: nn.Linear(shape[0], n)\n"
    )
    settings = {
        "data.source": folder / "wide.npz",
        "model.name": f"{folder / 'linear.py'}:build",
        "training.rounds": 2,
    }

    def make(mechanism, epsilon=1):
        return Scenario.load(
            "parked", settings | {"privacy.mechanism": mechanism, "privacy.epsilon": epsilon}
        )

    return make


MECHANISMS = ["gaussian", "laplace", "lrp-laplace", "input-laplace"]


def test_without_privacy_the_attacks_find_the_members_of_an_overfitted_model(wide):
    figures = audit(wide("none").changed(training={"rounds": 30}))
    assert figures["loss_threshold"]["tpr_at_1pct_fpr"] > 0.1
    assert figures["shadow_models"]["tpr_at_1pct_fpr"] > 0.5
    assert figures["epsilon_lower_bound"] > 3
    assert (figures["epsilon"], figures["contradicts_epsilon"]) == (None, False)


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_bound_stays_below_the_stated_epsilon(wide, mechanism):
    figures = audit(wide(mechanism))
    # Input noise on two features is tight, so chance moves its bound either way. The next test has it.
    assert figures["epsilon_lower_bound"] <= figures["epsilon"] <= 1 or mechanism == "lrp-laplace"
    assert not figures["contradicts_epsilon"]
    assert figures["bound_without_noise"] > 2
    assert figures["shadow_models"]["tpr_at_1pct_fpr"] < 0.06


def test_canaries_come_up_to_the_epsilon_of_input_noise_and_no_further(wide):
    cast = Cast(wide("lrp-laplace").changed(training={"rounds": 1}))
    assert 0.85 < epsilon_lower_bound(*canary_scores(cast, 40_000), delta=0) <= 1


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_bound_passes_the_stated_epsilon_when_the_noise_is_too_weak(wide, mechanism, monkeypatch):
    for kind, draw in (("gaussian", Noise.gaussian), ("laplace", Noise.laplace)):
        monkeypatch.setattr(Noise, kind, lambda self, honest, draw=draw: draw(self, honest) / 1000)
    figures = audit(wide(mechanism))
    assert figures["epsilon_lower_bound"] > figures["epsilon"]
    assert figures["contradicts_epsilon"]


def test_the_bound_passes_the_stated_epsilon_when_gradients_are_not_clipped(wide, monkeypatch):
    monkeypatch.setattr(clipping, "MARGIN", 1e6)
    assert audit(wide("gaussian"))["contradicts_epsilon"]


def test_the_bound_passes_the_stated_epsilon_when_labels_are_left_true(wide, monkeypatch):
    monkeypatch.setattr(tranche, "randomised_response", lambda labels, *_: labels)
    assert audit(wide("input-laplace"))["contradicts_epsilon"]


def test_fixed_features_the_edge_service_and_regression_can_be_audited():
    digits = audit(Scenario.load("rlafl", {"privacy.mechanism": "none", "training.rounds": 2}))
    assert digits["epsilon_lower_bound"] > 2
    settings = {"privacy.mechanism": "gaussian", "training.rounds": 2, "fleet.vehicles": 2}
    traffic = audit(Scenario.load("traffic-forecast", settings), canaries=100)
    assert traffic["epsilon_lower_bound"] < traffic["epsilon"] <= 3
    assert traffic["mae"] > 0


def test_data_with_a_lasting_ledger_is_not_for_studies(toy, tmp_path):
    with pytest.raises(InputError, match="no ledger could allow"):
        audit(toy(privacy__mechanism="gaussian", privacy__ledger=tmp_path))
