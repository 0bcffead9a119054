import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from learning.cores import single_threaded_torch
from roadfed import Scenario

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    with single_threaded_torch():
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROADFED_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets and traces that lies beside the checkout."""
    if not (SHARED / "data").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the real data in ../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def toy_files(tmp_path_factory):
    """Three separable classes and a small model, so that a whole run takes a fraction of a second."""
    folder = tmp_path_factory.mktemp("toy")
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=900)
    x = (2 * np.eye(8)[y] + rng.normal(0, 0.6, (900, 8))).astype(np.float32)
    np.savez(folder / "toy.npz", x_train=x[:700], y_train=y[:700], x_test=x[700:], y_test=y[700:])
    (folder / "toy.py").write_text(
        "from torch import nn\n"
        "def build(shape, outputs):\n"
        "    return nn.Sequential(nn.Linear(shape[0], 64), nn.ReLU(), nn.Linear(64, outputs))\n"
    )
    return {"data.source": str(folder / "toy.npz"), "model.name": f"{folder / 'toy.py'}:build"}


@pytest.fixture
def toy(toy_files):
    """Makes a toy scenario from a built-in one. `training__rounds=3` sets `training.rounds`."""

    def make(name="parked", **overrides):
        defaults = {"training.rounds": 3, "data.samples_per_vehicle": 20 if name == "city" else None}
        return Scenario.load(
            name, toy_files | defaults | {k.replace("__", "."): v for k, v in overrides.items()}
        )

    return make


@pytest.fixture
def rough(toy):
    """A city whose contacts are short and whose radio is slow, so that many transfers break."""

    def make(**overrides):
        settings = {
            "fleet__vehicles": 60,
            "mobility__blocks": 3,
            "mobility__speed": 25,
            "rsus__count": 9,
            "rsus__capacity": 3,
            "radio__kind": "disc",
            "radio__range": 90,
            "radio__rate_mbps": 0.03,
            "radio__chunk_bytes": 512,
            "training__rounds": 8,
            "training__vehicles_per_round": 12,
            "training__deadline": 12,
            "data__partition": "dirichlet",
            "data__samples_per_vehicle": None,
        }
        return toy("city", **settings | overrides)

    return make
