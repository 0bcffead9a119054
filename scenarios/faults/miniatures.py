"""Small scenarios that between them take every path through the nodes. A run takes a tenth of a second."""

from typing import Any

import numpy as np
from torch import nn

from learning.streams import stream
from scenarios.schema import Scenario

MOVING = {
    "mobility.kind": "grid",
    "mobility.blocks": 1,
    "mobility.block_length": 150,
    "mobility.speed": 20,
    "mobility.duration": 1000,
    "rsus.count": 3,
    "radio.range": 90,
}
GAUSSIAN = {"privacy.mechanism": "gaussian", "privacy.participations": 4}
SERVICE = {"edge.mode": "train", "edge.interval": 2, "edge.request_every": 3, "fleet.vehicles": 2}
VARIANTS: dict[str, dict[str, Any]] = {
    "parked": {},
    "moving": MOVING | {"training.vehicles_per_round": 3},
    "asynchronous": MOVING | {"training.buffer": 2, "training.staleness": 3, "training.compression": "8-bit"},
    "edge rounds": MOVING | {"training.edge_rounds": 2, "training.deadline": 8},
    "rank voting": MOVING
    | {"training.algorithm": "rank-vote", "attack.kind": "reverse-rank", "attack.share": 0.2},
    "gaussian": GAUSSIAN,
    "asynchronous gaussian": MOVING | GAUSSIAN | {"training.buffer": 2},
    "input noise": MOVING | {"privacy.mechanism": "input-laplace", "privacy.participations": 3},
    "edge service": SERVICE,
    "private edge service": SERVICE | GAUSSIAN,
}


def _model(shape: tuple[int, ...], outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(shape[0], 24), nn.ReLU(), nn.Linear(24, outputs))


def miniature(variant: str) -> Scenario:
    rng = stream(0, "miniature")
    y = rng.integers(2, size=140)
    x = np.clip(0.3 + 0.4 * np.eye(4)[y] + rng.normal(0, 0.1, (len(y), 4)), 0, 1).astype(np.float32)
    common = {
        "data.source": {"x_train": x[:120], "y_train": y[:120], "x_test": x[120:], "y_test": y[120:]},
        "data.validation": 24,
        "model.name": _model,
        "fleet.vehicles": 6,
        "rsus.count": 2,
        "rsus.capacity": 2,
        "radio.kind": "disc",
        "radio.rate_mbps": 0.04,
        "radio.chunk_bytes": 256,
        "backhaul.latency": 0.05,
        "training.aggregation": None if "training.buffer" in VARIANTS[variant] else "sync",
        "training.deadline": 5,
    }
    return Scenario.load("parked", common | VARIANTS[variant])
