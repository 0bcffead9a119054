"""Seconds an epoch of DP-SGD for roadfed and Opacus, on the same model, records and expected batch.

    python benchmarks/private_speed.py MNIST_FOLDER

One holder with 6,000 digits on one thread each, interleaved. Opacus gets its batches straight from a tensor,
and the faster of its hooks and its ghost clipping. Both draw seeded noise.
"""

import argparse
import copy
import statistics
import time
import warnings

import torch
from opacus import PrivacyEngine
from torch.utils.data import DataLoader, TensorDataset

from learning.cores import single_threaded_torch
from roadfed import Scenario, Task
from scenarios.cast import Cast

RECORDS, REPEATS = 6000, 5


def opacus_epoch(body, x, y, batch, mode):
    model = copy.deepcopy(body).train()
    made = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.05),
        criterion=torch.nn.CrossEntropyLoss(),
        data_loader=DataLoader(TensorDataset(x, y), batch),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
        grad_sample_mode=mode,
    )
    model, optimiser, loss = *made[:2], made[2] if mode == "ghost" else torch.nn.CrossEntropyLoss()

    def epoch():
        for _ in range(round(RECORDS / batch)):
            rows = (torch.rand(RECORDS) < batch / RECORDS).nonzero()[:, 0]
            optimiser.zero_grad()
            loss(model(x[rows]), y[rows]).backward()
            optimiser.step()

    return epoch


def compare(mnist, name, batch):
    settings = {"data.source": mnist, "data.samples_per_vehicle": RECORDS, "model.name": name}
    settings |= {"privacy.mechanism": "gaussian", "privacy.records": RECORDS, "training.batch_size": batch}
    learner = Cast(Scenario.load("parked", settings)).learner
    trainer, task = learner.trainer, Task("v0", 1, learner.initial_state, 1, batch, 0.05, 0.0)
    x, y = trainer.encoded(trainer.records).batch(trainer.shards["v0"])
    sides = {"roadfed": lambda: trainer.train([task])}
    sides |= {mode: opacus_epoch(trainer.body, x, y, batch, mode) for mode in ("hooks", "ghost")}
    seconds = {side: [] for side in sides}
    for _ in range(REPEATS):
        for side, epoch in sides.items():
            began = time.perf_counter()
            epoch()
            seconds[side].append(time.perf_counter() - began)
    ours, *theirs = medians = [statistics.median(own) for own in seconds.values()]
    shown = ", ".join(f"{side} {median:.3f} s" for side, median in zip(sides, medians, strict=True))
    print(f"{name}, batch {batch}: {shown}; {min(theirs) / ours:.1f} times as fast", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    mnist = parser.parse_args().mnist
    warnings.simplefilter("ignore")
    with single_threaded_torch():
        for name in ("oriented-gradients", "mlp", "lenet5"):
            for batch in (32, 256):
                compare(mnist, name, batch)


if __name__ == "__main__":
    main()
