"""Seconds an epoch of DP-SGD for roadfed and Opacus, on the same model, records and expected batch.

    python benchmarks/private_speed.py MNIST_FOLDER

One holder with 6,000 digits on one thread each, interleaved. Opacus gets its batches straight from a tensor,
and the faster of its hooks and its ghost clipping. Both draw seeded noise.
"""

import argparse
import copy
import statistics
import time

from rivals.with_opacus import private_epoch

from learning.cores import single_threaded_torch
from roadfed import Scenario, Task
from scenarios.cast import Cast

RECORDS, REPEATS = 6000, 5


def compare(mnist, name, batch):
    settings = {"data.source": mnist, "data.samples_per_vehicle": RECORDS, "model.name": name}
    settings |= {"privacy.mechanism": "gaussian", "privacy.records": RECORDS, "training.batch_size": batch}
    learner = Cast(Scenario.load("parked", settings)).learner
    trainer, task = learner.trainer, Task("v0", 1, learner.initial_state, 1, batch, 0.05, 0.0)
    x, y = trainer.encoded(trainer.records).batch(trainer.shards["v0"])
    sides = {"roadfed": lambda: trainer.train([task])}
    for mode in ("hooks", "ghost"):
        sides[mode] = private_epoch(copy.deepcopy(trainer.body).train(), x, y, batch, mode)
    seconds = {side: [] for side in sides}
    for _ in range(REPEATS):
        for side, epoch in sides.items():
            began = time.perf_counter()
            epoch()
            seconds[side].append(time.perf_counter() - began)
    shown = ", ".join(f"{side} {statistics.median(own):.3f} s" for side, own in seconds.items())
    ratios = [min(theirs) / ours for ours, *theirs in zip(*seconds.values(), strict=True)]
    spread = f"{statistics.median(ratios):.2f}x ours ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"An epoch of gaussian on one thread, {name}, batch {batch}: {shown}; {spread}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    mnist = parser.parse_args().mnist
    with single_threaded_torch():
        for name in ("oriented-gradients", "mlp", "lenet5"):
            for batch in (32, 256):
                compare(mnist, name, batch)


if __name__ == "__main__":
    main()
