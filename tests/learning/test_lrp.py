import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from learning.errors import InputError
from learning.lrp import propagate, relevance
from learning.models import build_model
from learning.streams import torch_seeded
from learning.tracing import CohortForm

both_rules = pytest.mark.parametrize("rule", ["epsilon", "z+"])
built_in = pytest.mark.parametrize("name", ["mlp", "lenet5", "conv2", "conv8"])
OUTPUTS = torch.tensor([0, 2, 1])
FIRST = torch.tensor([0])


@pytest.fixture(autouse=True)
def _seeded():
    with torch_seeded(0):
        yield


class Net(nn.Module):
    """A convolution, then `middle(self, activations)`, then a linear layer."""

    def __init__(self, middle, layer=None):
        super().__init__()
        self.middle, self.layer = middle, layer
        self.first, self.last = nn.Conv2d(2, 4, 3, padding=1), nn.LazyLinear(3)
        self.register_buffer("scale", torch.rand(4, 1, 1) + 0.5)

    def forward(self, x):
        return self.last(self.middle(self, self.first(x)).flatten(1))


def around(layer):
    return Net(lambda net, a: net.layer(a), layer)


def residual_in_place(net, a):
    out = net.layer(a)
    out += a
    return out.relu_()


def scaled_in_place(net, a):
    a *= 2
    a /= net.scale
    a -= net.scale
    a[:, :2].relu_()
    return a


def conv():
    return nn.Conv2d(4, 4, 3, padding=1)


PIECEWISE_LINEAR = {
    "relu in place": lambda: around(nn.ReLU(inplace=True)),
    "leaky relu": lambda: Net(lambda _, a: F.leaky_relu(a, 0.2, inplace=True)),
    "prelu": lambda: around(nn.PReLU(4)),
    "conv1d": lambda: Net(lambda net, a: net.layer(a.flatten(2)), nn.Conv1d(4, 4, 3, stride=2, groups=2)),
    "conv3d": lambda: Net(lambda net, a: net.layer(a.unsqueeze(1)), nn.Conv3d(1, 2, 3)),
    "transposed conv": lambda: around(nn.ConvTranspose2d(4, 2, 3, padding=2)),
    "reflected padding": lambda: around(nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect")),
    "functional conv": lambda: Net(lambda net, a: F.conv2d(a, weight=net.layer.weight, stride=2), conv()),
    "matmul": lambda: Net(lambda net, a: a @ net.layer.weight.T + net.layer.bias, nn.Linear(6, 5)),
    "max pool": lambda: Net(lambda _, a: F.max_pool2d(a, 3, 1)),
    "adaptive max pool": lambda: around(nn.AdaptiveMaxPool2d(2)),
    "average pool": lambda: around(nn.AvgPool2d(3, 2, 1)),
    "adaptive average pool": lambda: around(nn.AdaptiveAvgPool2d(4)),
    "mean": lambda: Net(lambda _, a: a.mean((2, 3))),
    "reshaping": lambda: Net(lambda _, a: a.view(a.size(0), 4, -1).permute(2, 0, 1).transpose(0, 1)[:, 1:]),
    "cat": lambda: Net(lambda net, a: torch.cat([a, torch.relu(net.layer(a))], dim=1), conv()),
    "dropout": lambda: around(nn.Sequential(nn.Dropout(inplace=True), nn.Dropout2d())),
    "batch norm": lambda: around(nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(inplace=True))),
    "residual": lambda: Net(lambda net, a: a + net.layer(a.relu()), conv()),
    "residual in place": lambda: Net(residual_in_place, conv()),
    "difference": lambda: Net(lambda _, a: torch.sub(a, a.mean(1, keepdim=True), alpha=2)),
    "constants": lambda: Net(lambda net, a: 1 - net.scale * (0.5 + -a) / 3),
    "constants in place": lambda: Net(scaled_in_place),
    "layer used twice": lambda: Net(lambda net, a: net.layer(net.layer(a).relu()), conv()),
}
CURVED = {
    **{
        kind.__name__: lambda kind=kind: around(kind())
        for kind in (nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU, nn.ELU, nn.ReLU6, nn.Softplus, nn.Hardswish)
    },
    "group norm": lambda: around(nn.GroupNorm(2, 4)),
    "layer norm": lambda: around(nn.LayerNorm([6, 6])),
}
USERS = PIECEWISE_LINEAR | CURVED


def trained(model, x):
    """Moves biases and running statistics off zero, as training would."""
    model(x)
    with torch.no_grad():
        for values in model.parameters():
            if values.ndim == 1:
                values += 0.2 * torch.randn_like(values)
    return model.eval()


def linear(weights, bias):
    layer = nn.Linear(len(weights), 1)
    layer.load_state_dict({"weight": torch.tensor([weights]), "bias": torch.tensor([bias])})
    return layer


def scores(model, x):
    return model(x)[torch.arange(len(x)), OUTPUTS]


def totals(r):
    return r.flatten(1).sum(1)


def test_both_rules_by_hand():
    # The contributions are 2, -1, 3 and 0. With the bias of 3, the score is 7.
    model, x = linear([2.0, 1.0, -1.0, 5.0], 3.0), torch.tensor([[1.0, -1.0, -3.0, 0.0]])
    assert_close(relevance(model, x, FIRST), torch.tensor([[2 + 1, -1 + 0.5, 3 + 1.5, 0]]))
    assert_close(relevance(model, x, FIRST, "z+"), torch.tensor([[7 * 2 / 5, 0, 7 * 3 / 5, 0]]))


@both_rules
@built_in
def test_built_in_models_conserve_the_score_and_give_the_background_nothing(name, rule):
    x = F.pad(torch.randn(3, 1, 6, 6), (5, 5, 5, 5))
    model = trained(build_model(name, (1, 16, 16), 3), x)
    r = relevance(model, x, OUTPUTS, rule)
    assert_close(totals(r), scores(model, x), rtol=1e-4, atol=1e-5)
    assert not r[x == 0].any()


@both_rules
@pytest.mark.parametrize("kind", USERS)
def test_users_layers_conserve_the_score(kind, rule):
    x = torch.randn(3, 2, 6, 6)
    model = trained(USERS[kind](), x)
    assert_close(totals(relevance(model, x, OUTPUTS, rule)), scores(model, x))


@pytest.mark.parametrize("kind", PIECEWISE_LINEAR)
def test_epsilon_is_gradient_times_input_in_piecewise_linear_models(kind):
    # Ancona et al. (2018), proposition 1.
    x = torch.randn(3, 2, 6, 6, requires_grad=True)
    model = trained(USERS[kind](), x)
    (gradient,) = torch.autograd.grad(scores(model, x).sum(), x)
    assert_close(propagate(model, x, OUTPUTS)[0], x * gradient, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("kind", CURVED)
def test_epsilon_leaves_behind_only_the_share_of_biases(kind):
    x = torch.randn(3, 2, 6, 6)
    model = trained(USERS[kind](), x)
    for name, values in model.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(values)
    assert_close(totals(propagate(model, x, OUTPUTS)[0]), scores(model, x) - scores(model, 0 * x))


@pytest.mark.parametrize("kind", USERS)
def test_z_plus_leaves_nothing_behind_when_every_unit_has_a_positive_contribution(kind):
    x = torch.rand(3, 2, 6, 6)
    model = trained(USERS[kind](), x)
    nn.init.uniform_(model.first.weight, 0.1, 0.3)
    assert_close(totals(propagate(model, x, OUTPUTS, "z+")[0]), scores(model, x))


@both_rules
@built_in
def test_agrees_with_captum(name, rule):
    captum = pytest.importorskip("captum.attr")
    rules = pytest.importorskip("captum.attr._utils.lrp_rules")
    # Captum's rule is z+ only for inputs that are not negative and layers without biases.
    x = (torch.randn if rule == "epsilon" else torch.rand)(3, 1, 16, 16).double()
    model = build_model(name, (1, 16, 16), 3).double()
    if rule == "epsilon":
        trained(model, x)
    ours, _ = propagate(model, x, OUTPUTS, rule)
    # Captum cannot flatten by a module.
    cut = [type(layer) for layer in model].index(nn.Flatten)
    theirs = Net(lambda _, a: a)
    theirs.first, theirs.last = model[:cut] if cut else nn.Dropout(0), model[cut + 1 :]
    for layer in model:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.rule = rules.EpsilonRule() if rule == "epsilon" else rules.Alpha1_Beta0_Rule()
    expected = captum.LRP(theirs).attribute(x.requires_grad_(), target=OUTPUTS)
    if rule == "z+":
        # Captum explains the score of the network whose weights it has clipped.
        expected = expected * (scores(model, x) / totals(expected)).view(-1, 1, 1, 1)
    assert_close(ours, expected, rtol=0, atol=1e-5 * expected.abs().max().item())


@both_rules
def test_a_model_may_standardise_its_input_in_place(rule):
    class Standardised(nn.Sequential):
        def forward(self, x):
            x -= 0.4
            return super().forward(x / 0.3)

    x, inner = torch.rand(3, 5), nn.Linear(5, 3, bias=False)
    before = x.clone()
    r = relevance(Standardised(inner), x, OUTPUTS, rule)
    assert_close(totals(r), scores(inner, (x - 0.4) / 0.3))
    assert torch.equal(x, before)


@both_rules
@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(1)])
def test_the_score_before_a_final_softmax_is_explained(last, rule):
    x, model = torch.randn(3, 5), nn.Linear(5, 3)
    assert_close(relevance(nn.Sequential(model, last), x, OUTPUTS, rule), relevance(model, x, OUTPUTS, rule))


@both_rules
@pytest.mark.parametrize("gap", [0, 1e-7, 1e-4])
@pytest.mark.parametrize("after", [nn.ReLU(), nn.Sigmoid(), nn.BatchNorm1d(1)])
@pytest.mark.parametrize("bias", [0.0, 1.0])
def test_contributions_that_cancel_do_not_blow_up(bias, after, gap, rule):
    model = nn.Sequential(linear([1.0, -1.0], bias), after, linear([1.0], 1.0))
    assert relevance(model, torch.tensor([[1 + gap, 1.0]]), FIRST, rule).abs().max() < 3


@both_rules
def test_a_blank_record_shares_its_score_evenly(rule):
    assert relevance(linear([1.0, -2.0], 3.0), torch.zeros(1, 2), FIRST, rule).tolist() == [[1.5, 1.5]]


@pytest.mark.parametrize(
    ("named", "middle"),
    [
        ("mul of two values", lambda _, a: a * a.sigmoid()),
        ("exp", lambda _, a: a.exp()),
        ("div", lambda net, a: net.scale / a),
        ("div", lambda _, a: 1 / a),
        ("detach", lambda _, a: a.detach()),
        ("data", lambda _, a: a.data),
        ("to", lambda _, a: a.to(torch.long).float()),
        ("softmax before the last step", lambda _, a: a.softmax(1)),
        ("batch_norm without running", lambda _, a: F.batch_norm(a, None, None, training=True)),
        ("relu with gradients turned off", torch.no_grad()(lambda _, a: a.relu())),
    ],
)
def test_other_operations_are_refused_by_name(named, middle):
    x = torch.randn(3, 2, 6, 6)
    with pytest.raises(InputError, match=f"uses r?{named}"):
        relevance(trained(Net(middle), x), x, OUTPUTS)


def test_an_unknown_rule_is_refused():
    with pytest.raises(InputError, match="Did you mean epsilon?"):
        relevance(nn.Linear(2, 3), torch.ones(3, 2), OUTPUTS, "epsilom")


@both_rules
def test_the_model_is_evaluated_in_eval_mode_and_left_as_it_was(rule):
    x = torch.randn(3, 2, 6, 6)
    model = trained(around(nn.Sequential(nn.BatchNorm2d(4), nn.Dropout())), x)
    expected, state = relevance(model, x, OUTPUTS, rule), copy.deepcopy(model.state_dict())
    assert torch.equal(relevance(model.train(), x, OUTPUTS, rule), expected)
    assert not expected.requires_grad
    assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(layer.training for layer in model.modules())
    assert all(values.requires_grad and values.grad is None for values in model.parameters())


@both_rules
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_works_frozen_and_without_gradients(context, rule):
    x, model = torch.randn(3, 5), nn.Linear(5, 3)
    expected = relevance(model, x, OUTPUTS, rule)
    with context():
        assert torch.equal(relevance(model.requires_grad_(False), x.clone(), OUTPUTS.clone(), rule), expected)


def test_threads_that_explain_and_threads_that_train_leave_each_other_alone():
    x = torch.randn(3, 1, 16, 16)
    model, other = (build_model("lenet5", (1, 16, 16), 3, seed) for seed in (0, 1))

    def explain():
        return relevance(model, x, OUTPUTS, "z+")

    def gradient():
        return torch.autograd.grad(other(x).square().sum(), other[0].weight)[0]

    expected = [explain(), gradient()] * 20
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(job) for job in [explain, gradient] * 20]
        CohortForm(other, (1, 16, 16))
        assert_close([future.result() for future in futures], expected)
