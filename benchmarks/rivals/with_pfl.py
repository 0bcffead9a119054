"""FedAvg in pfl: `with_pfl.py WORK`, alone or under `torch.distributed.run`."""

import os
import sys
import time

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from torch.nn.functional import cross_entropy
from work import load, report


class Stopwatch(TrainingProcessCallback):
    def __init__(self):
        self.ends = []

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        self.ends.append(time.perf_counter())
        return False, Metrics()


def main(work):
    network, sizes = work.model, {vehicle: len(y) for vehicle, (_, y) in enumerate(work.shards)}
    network.loss = lambda x, y: cross_entropy(network(x), y)
    network.metrics = lambda x, y: {"records": Weighted(len(y), 1)}
    # With the sizes, pfl weighs the updates and balances its processes. Equal shards are spared that work.
    unequal = len(set(sizes.values())) > 1
    sampler = get_user_sampler("minimize_reuse", list(sizes))
    fleet = FederatedDataset(lambda v: Dataset(work.shards[v]), sampler, sizes if unequal else None)
    stopwatch = Stopwatch()
    FederatedAveraging().run(
        NNAlgorithmParams(work.rounds, work.rounds + 1, train_cohort_size=len(sizes), val_cohort_size=0),
        SimulatedBackend(fleet, fleet, [WeightByDatapoints()] * unequal),
        PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0)),
        NNTrainHyperParams(
            local_batch_size=work.batch_size, local_num_epochs=1, local_learning_rate=work.learning_rate
        ),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[stopwatch],
        send_metrics_to_platform=False,
    )
    if os.environ.get("RANK", "0") == "0":
        report(stopwatch.ends, network, work)


if __name__ == "__main__":
    main(load(sys.argv[1]))
