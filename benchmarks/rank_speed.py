"""Rank voting against its textbook form, with FRL's settings, on one core each.

    python benchmarks/rank_speed.py MNIST_FOLDER

Our round is the whole of `roadfed run`, protocol included. The textbook's is training and one vote.
"""

import os
import runpy
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch

from learning.cores import single_threaded_torch
from learning.serial import with_weights
from learning.task import Task
from roadfed import Scenario, run
from scenarios.cast import Cast

textbook = runpy.run_path(str(Path(__file__).parents[1] / "tests/learning/textbook.py"))
VOTERS = 25
FRL = {
    "data.partition": "dirichlet",
    "model.name": "conv2",
    "fleet.vehicles": 1000,
    "rsus.count": 5,
    "training.algorithm": "rank-vote",
    "training.rounds": 3,
    "training.evaluate_every": 3,
    "training.vehicles_per_round": VOTERS,
    "training.epochs": 2,
    "training.batch_size": 8,
    "training.learning_rate": 0.4,
    "training.schedule": "cosine",
    "training.momentum": 0.9,
    "training.weight_decay": 1e-4,
}


def timed(work, repeats=1):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def main(source):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    settings = FRL | {"data.source": source}
    results = {
        kind: run(Scenario.load("parked", settings | {"defence.kind": kind})) for kind in ("none", "trust")
    }
    # Round 2 on both sides, with the same vehicles: it has no start-up and no evaluation.
    our_rounds = {kind: result.rounds.wall_seconds.diff()[1] for kind, result in results.items()}
    voters = results["none"].updates.query("round == 2").vehicle.tolist()

    learner = Cast(Scenario.load("parked", settings)).learner
    algorithm, state = learner.algorithm, learner.initial_state
    model = with_weights(learner.trainer.model, algorithm.fixed_weights)
    scores = {
        n: torch.tensor(s).view(model.get_parameter(n).shape) for n, s in algorithm.scores(state).items()
    }
    rankings = {name: textbook["rank"](own) for name, own in scores.items()}

    def local_step(vehicle):
        rows = learner.shards[vehicle]
        batches = [learner.data.train.batch(part) for part in np.split(rows, range(8, len(rows), 8))]
        sgd = {"lr": 0.4, "momentum": 0.9, "weight_decay": 1e-4}
        trained = textbook["edge_popup"](model, scores, rankings, [batches] * 2, 0.5, **sgd)
        return {name: textbook["rank"](own) for name, own in trained.items()}

    their_training, ballots = timed(lambda: [local_step(vehicle) for vehicle in voters])
    their_vote, _ = timed(lambda: [textbook["vote"]([b[name] for b in ballots]) for name in scores], 3)
    updates = algorithm.local_steps([Task(vehicle, 1, state, 2, 8, 0.4, 0.9) for vehicle in voters])
    our_vote, _ = timed(lambda: algorithm.partial(state, updates, [1.0] * VOTERS), 3)
    rounds = [
        (f"round, defence {kind}", ours, their_training + their_vote) for kind, ours in our_rounds.items()
    ]
    for name, ours, theirs in (*rounds, ("vote", our_vote, their_vote)):
        print(f"{name}: {ours:.3f} s, textbook {theirs:.2f} s, {theirs / ours:.1f} times")


if __name__ == "__main__":
    with single_threaded_torch():
        main(sys.argv[1])
