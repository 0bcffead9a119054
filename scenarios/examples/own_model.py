"""Your own model and data: a residual network tells from its acceleration what a car is doing."""

import numpy as np
from torch import Tensor, nn

from roadfed import Scenario, run


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(30, 64), nn.Linear(64, 3)
        self.block = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        scores: Tensor = self.last(x + self.block(x))
        return scores


# Made-up readings: cruising, braking, and a pothole.
rng, seconds = np.random.default_rng(0), np.linspace(0, 3, 30)
shapes = np.stack([0 * seconds, -np.minimum(seconds, 1), 2 * np.sin(12 * seconds) * np.exp(-seconds)])
y = rng.integers(3, size=6000)
x = shapes[y] + rng.normal(0, 1, (6000, 30))

own = {"model.name": Residual, "data.source": (x, y), "data.samples_per_vehicle": 50, "training.rounds": 5}
result = run(
    Scenario.load("city", own), on_round=lambda done: print(f"round {done.round}: {done.accuracy:.1%}")
)
print(result.updates["fate"].value_counts().to_string())
