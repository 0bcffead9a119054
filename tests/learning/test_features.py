import numpy as np
import pytest
import safetensors.torch
import torch

from learning.data import load_data
from learning.features import FEATURES, LENGTH, OrientedGradients, upright
from roadfed import Scenario, build_model, run


def test_a_slanted_stroke_off_the_centre_is_set_upright_in_the_middle():
    image = torch.zeros(1, 1, 28, 28)
    for row in range(2, 20):
        image[0, 0, row, 3 + row // 2 : 6 + row // 2] = 1
    mass = upright(image)[0, 0]
    columns = (mass @ torch.arange(28.0) / mass.sum(1))[6:22]
    assert columns.tolist() == pytest.approx([13.5] * 16, abs=0.7)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 32, 32), (2, 8, 50)])
def test_a_records_features_are_its_own_and_of_one_length(shape):
    images = torch.rand(5, *shape, generator=torch.Generator().manual_seed(0))
    images[4] = 0
    features = OrientedGradients()(images)
    assert features.shape == (5, FEATURES)
    assert features.norm(dim=1).tolist() == pytest.approx([LENGTH] * 4 + [0], rel=1e-5)
    assert torch.allclose(OrientedGradients()(images[2:3]), features[2:3], atol=1e-3)


def test_the_saved_weights_load_into_the_plain_model_which_takes_images(tmp_path):
    result = run(
        Scenario.load("parked", {"model.name": "oriented-gradients", "training.rounds": 3}), tmp_path
    )
    model = build_model("oriented-gradients", (1, 28, 28), 10)
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    x, y = load_data("mnist-sample").test.batch(slice(None))
    assert np.mean((model(x).argmax(1) == y).numpy()) == result.summary["accuracy"] > 0.95
