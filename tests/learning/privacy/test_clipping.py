import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from learning.models import build_model
from learning.privacy.clipping import Clipper
from learning.privacy.parts import add_to, norms_of
from learning.records import Records


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.last = nn.Linear(144, 144), nn.Linear(144, 3)

    def forward(self, x):
        return self.last(self.inner(self.inner(x.flatten(1)).tanh()))


class Mixes(nn.Module):
    """Each record's output depends on the others in its batch."""

    def __init__(self):
        super().__init__()
        self.last = nn.Linear(144, 3)

    def forward(self, x):
        return self.last(x.flatten(1) + 5 * x.flatten(1).mean(0))


def convolutional(*middle, **options):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3),
        nn.ReLU(True),
        nn.Conv2d(4, 6, 3, **options),
        *middle,
        nn.Flatten(),
        nn.LazyLinear(3),
    )


MODELS = {
    "mlp": (lambda: build_model("mlp", (1, 12, 12), 3), True),
    "lenet5": (lambda: build_model("lenet5", (1, 12, 12), 3), True),
    "strided groups": (lambda: convolutional(nn.Dropout(), stride=2, groups=2, dilation=2, padding=1), True),
    "deep": (lambda: convolutional(nn.Conv2d(6, 24, (3, 2), (4, 5), (1, 0)), nn.Conv2d(24, 9, 2)), True),
    "same padding": (lambda: convolutional(padding="same"), True),
    "group norm": (lambda: convolutional(nn.GroupNorm(2, 6)), True),
    "layer norm": (lambda: convolutional(nn.LayerNorm(8)), False),
    "layer used twice": (Twice, False),
    "mixes records": (Mixes, False),
}
RNG = np.random.default_rng(0)
RECORDS = Records(RNG.normal(size=(20, 1, 12, 12)).astype(np.float32), RNG.integers(3, size=20))


def made(name, order):
    torch.manual_seed(0)
    model = MODELS[name][0]().eval()
    model(torch.zeros(2, 1, 12, 12))
    return model, Clipper(model, RECORDS.subset(slice(3)), 10**6, order)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_the_sum_is_that_of_a_loop_over_records(name, order):
    model, clipper = made(name, order)
    gradients = []
    for x, y in zip(*RECORDS.batch(slice(None)), strict=True):
        loss = nn.functional.cross_entropy(model(x[None]), y[None])
        gradients.append(torch.cat([g.ravel() for g in torch.autograd.grad(loss, list(model.parameters()))]))
    clip = float(torch.stack(gradients).norm(order, dim=1).median())
    expected = sum(g * min(1, clip / g.norm(order)) for g in gradients)
    found = clipper.clipped_sum(model.state_dict(), RECORDS, np.arange(20), clip)
    assert (found - expected).norm() < 2e-3 * expected.norm()
    assert clipper.is_fast == MODELS[name][1]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", ["lenet5", "deep", "group norm", "layer norm", "mixes records"])
def test_no_record_and_no_weights_move_the_sum_by_more_than_the_clip(name, order):
    model, clipper = made(name, order)
    sizes = st.sampled_from([0, 1e-30, 1e-3, 1, 1e3, 1e18, 1e38])

    @given(sizes | st.just(np.nan), sizes, st.integers(0, 7))
    def check(record_size, weight_size, place):
        x = RECORDS.x[:8].copy()
        with np.errstate(all="ignore"):
            x[place] *= record_size
        records, rows = Records(x, RECORDS.y[:8]), np.arange(8)
        weights = {key: value * weight_size for key, value in model.state_dict().items()}
        sums = [clipper.clipped_sum(weights, records, own, 0.5) for own in (rows, np.delete(rows, place))]
        assert (sums[0] - sums[1]).double().norm(order) <= 0.5

    check()


def test_terms_that_nearly_cancel_are_not_taken_for_smaller_than_their_float32_sum():
    pull, patch = torch.tensor(RNG.normal(size=(2, 50, 1, 9)), dtype=torch.float32) * 1e4
    part = torch.cat([pull, 2 * pull, -3 * pull], dim=1), patch.expand(-1, 3, -1)
    for record, norm in enumerate(norms_of([part], 2)):
        total = torch.zeros(81)
        add_to(total, part, torch.eye(50)[record] / norm)
        assert 0 < total.norm() <= 1
