"""Timing this machine's training, and the device profile that fits the times."""

import itertools
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from learning import plugins
from learning.cores import single_threaded_torch
from learning.data import data_for
from learning.fedavg import FedAvg
from learning.models import build_model
from learning.rankvote import RankVote
from learning.task import Task
from learning.trainer import Trainer
from scenarios.schema import Scenario
from vehicle_obu.calibrated import Device

HOLDER = "calibration"
LEAST_REPEATS = 3
MOST_RECORDS = 4096
ALGORITHMS = {"fedavg": FedAvg, "rank-vote": RankVote, "none": FedAvg}


def measure_device(scenario: Scenario, seconds: float) -> Device:
    """Times jobs for about `seconds`, or for as long as a few of each take."""
    training, name = scenario.training, scenario.model.name
    batch = training.batch_size
    with single_threaded_torch():
        job, flops, records = _stopwatch(scenario)
        batch = min(batch, records)
        other = batch // 4 if batch >= 8 else 16
        with plugins.blamed_on(name, "training the model"):
            job(1, other)  # The first job of each shape pays for PyTorch's set-up.
            job(1, batch)
            steps = max(min(int(seconds / 10 / job(1, batch)), MOST_RECORDS // batch), 4)
            shapes, until = ((1, batch), (steps, batch), (steps, other)), time.perf_counter() + seconds
            # In turns, so that a busy spell slows all three alike.
            times: list[list[float]] = []
            while len(times) < LEAST_REPEATS or time.perf_counter() < until:
                times.append(list(itertools.starmap(job, shapes)))
    one, own, others = map(statistics.median, zip(*times, strict=True))
    per_job, per_step, per_record = fit(one, own, others, steps, batch, other)
    return Device(
        gflops_per_second=rounded(flops / per_record / 1e9),
        seconds_per_step=rounded(per_step),
        seconds_per_epoch=rounded(per_job / training.epochs),
        measured_with=f"{Path(name).name} in batches of {batch}, on one {platform.machine()} thread",
    )


def fit(one: float, own: float, others: float, steps: int, batch: int, other: int) -> tuple[float, ...]:
    """Seconds for a job, a step and a record, from one step of `batch` and `steps` each of it and of `other`.

    Noise could make a cost negative. Whatever is clipped, the three still add up to `own`.
    """
    per_job = float(np.clip((steps * one - own) / (steps - 1), 0, 0.99 * own))
    whole_step = (own - per_job) / steps
    share = float(np.clip((own - others) / steps / (batch - other) * batch / whole_step, 0.01, 1))
    return per_job, (1 - share) * whole_step, share * whole_step / batch


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _stopwatch(scenario: Scenario) -> tuple[Callable[[int, int], float], int, int]:
    """What times a job of so many steps of so many records; a record's FLOPs; and how many there are."""
    training, seed = scenario.training, scenario.seed
    data = data_for(scenario.data, seed, scenario.privacy.mechanism != "none")
    records = data.train.subset(slice(MOST_RECORDS))
    model = build_model(scenario.model.name, data.input_shape, data.outputs, seed)
    shards = {HOLDER: np.arange(len(records))}
    with plugins.blamed_on(scenario.model.name, "training the model"):
        trainer = Trainer(model, records, shards, seed, "a board trains for itself")
    with plugins.blamed_on(training.algorithm, "setting up the algorithm"):
        algorithm = plugins.find(training.algorithm, ALGORITHMS)(trainer, training)
        state = algorithm.initial_state()

    def job(steps: int, batch: int) -> float:
        shards[HOLDER] = np.arange(steps * batch) % len(records)
        # A small rate, because weights that diverge would be timed on NaNs.
        task = Task(HOLDER, 1, state, 1, batch, 1e-4, training.momentum, training.weight_decay)
        began = time.perf_counter()
        algorithm.local_steps([task])
        return time.perf_counter() - began

    return job, trainer.anatomy.flops, len(data.train)
