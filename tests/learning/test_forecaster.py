import numpy as np
import pytest
import torch

from learning.errors import InputError
from learning.forecaster import forecaster
from learning.settings import DataSettings
from learning.streams import torch_seeded
from learning.tabular.load import load_table
from learning.tabular.recipe import Recipe


def errors_on_validation(settings, steps=1000):
    """Mean absolute errors of a model after plain SGD, of the last hour, and of the same hour last week."""
    data, rng = load_table(settings, seed=1, private=False), np.random.default_rng(0)
    held, cloud = np.delete(np.arange(len(data.train)), data.validation), data.train.subset(data.validation)
    with torch_seeded(0):
        model = forecaster(data.input_shape, data.outputs)
    for rows in rng.choice(held, (steps, 32)):
        x, y = data.train.batch(rows)
        loss = torch.nn.functional.smooth_l1_loss(model(x)[:, 0], y, beta=0.05)
        for weight, slope in zip(
            model.parameters(), torch.autograd.grad(loss, model.parameters()), strict=True
        ):
            weight.data -= 0.05 * slope
    learnt = model(torch.from_numpy(cloud.x))[:, 0].detach().numpy()
    last_week = cloud.x[:, Recipe.parse(data.recipe).layout.lags.index(168)] - cloud.x[:, 0]
    return [np.mean(np.abs(output - cloud.y) * cloud.scale) for output in (learnt, 0, last_week)]


def test_it_beats_both_naive_forecasts_on_the_sample():
    learnt, *naive = errors_on_validation(DataSettings(source="traffic-sample"))
    assert learnt < min(naive)


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("junctions_train_aWnotuB.csv", {"target": "Vehicles", "time": "DateTime", "group": "Junction"}),
        ("aveiro_p35_data_time_vehicles.csv", {"target": "vehicle", "time": "timestamp"}),
    ],
)
def test_it_beats_both_naive_forecasts_on_real_counts(shared, name, roles):
    learnt, *naive = errors_on_validation(DataSettings(source=str(shared / "data/traffic" / name), **roles))
    assert learnt < min(naive)


def test_it_refuses_images():
    with pytest.raises(InputError, match="flat row of features"):
        forecaster((1, 28, 28), 10)
