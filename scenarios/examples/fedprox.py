"""FedProx (Li et al., 2020) as a plug-in, against FedAvg, where each vehicle has only two classes."""

from collections.abc import Mapping

from torch import Tensor, nn

from roadfed import LocalStep, Scenario, run


class FedProx(LocalStep):
    mu = 0.1

    def loss(self, model: nn.Module, x: Tensor, y: Tensor, start: Mapping[str, Tensor]) -> Tensor:
        drift = sum(((weight - start[name]) ** 2).sum() for name, weight in model.named_parameters())
        return super().loss(model, x, y, start) + self.mu / 2 * drift


scenario = Scenario.load("parked", {"model.name": "mlp", "data.partition": "shards", "training.rounds": 5})
for name, step in (("FedAvg", None), ("FedProx", FedProx)):
    print(f"{name}: {run(scenario.overridden({'training.step': step})).summary['accuracy']:.1%}")
