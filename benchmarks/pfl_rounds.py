"""pfl's side of `peers.py`. Prints when each round ended, and the final accuracy."""

import json
import os
import sys
import time

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from torch.nn.functional import cross_entropy

from learning.data import load_data
from learning.models import build_model

VEHICLES, SAMPLES = 200, 300


class Stopwatch(TrainingProcessCallback):
    def __init__(self):
        self.ends = []

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        self.ends.append(time.perf_counter())
        return False, Metrics()


def main(source, name, rounds):
    data = load_data(source)
    network = build_model(name, data.input_shape, data.outputs, seed=1)
    network.loss = lambda x, y: cross_entropy(network(x), y)
    network.metrics = lambda x, y: {"records": Weighted(len(y), 1)}
    shards = [data.train.batch(slice(v * SAMPLES, (v + 1) * SAMPLES)) for v in range(VEHICLES)]
    fleet = FederatedDataset(
        lambda v: Dataset(shards[v]), get_user_sampler("minimize_reuse", range(VEHICLES))
    )
    stopwatch = Stopwatch()
    FederatedAveraging().run(
        NNAlgorithmParams(
            rounds, evaluation_frequency=rounds + 1, train_cohort_size=VEHICLES, val_cohort_size=0
        ),
        SimulatedBackend(fleet, fleet),
        PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0)),
        NNTrainHyperParams(local_batch_size=10, local_num_epochs=1, local_learning_rate=0.05),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[stopwatch],
        send_metrics_to_platform=False,
    )
    if os.environ.get("RANK", "0") == "0":
        x, y = data.test.batch(slice(None))
        print(json.dumps([stopwatch.ends, (network(x).argmax(1) == y).float().mean().item()]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
