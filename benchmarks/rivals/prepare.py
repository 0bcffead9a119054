"""Writes the rivals' work: `prepare.py FILE SETTINGS`, with the settings of `parked` as JSON.

It prints a round's GFLOP.
"""

import json
import sys

import numpy as np
import own_models
import torch
from torch.utils.flop_counter import FlopCounterMode

from roadfed import Scenario, Task
from scenarios.cast import Cast


def main(path, settings):
    cast = Cast(Scenario.load("parked", settings))
    learner, training = cast.learner, cast.resolved().training
    model, data = learner.trainer.model, learner.data
    if own := settings["model.name"].partition(":")[2]:
        # Built again, so that the file refers to its class by a name that the rivals can import.
        model = getattr(own_models, own)(data.input_shape, data.outputs)
        model.load_state_dict(learner.trainer.model.state_dict())
    rng, shards, orders = np.random.default_rng(0), [], []
    for vehicle, shard in learner.shards.items():
        # pfl takes a shard as it is given, in every round.
        mixed = rng.permutation(len(shard))
        shards.append(data.train.batch(shard[mixed]))
        tasks = (Task(vehicle, n + 1, {}, 1, training.batch_size, 0, 0) for n in range(training.rounds))
        epochs = (learner.trainer.lesson(task, np.argsort(mixed)).epochs[0] for task in tasks)
        orders.append(torch.tensor(np.stack(list(map(np.concatenate, epochs)))))
    work = {
        "model": model.train(),
        "shards": shards,
        "orders": orders,
        "test": data.test.batch(slice(None)),
        **training.model_dump(include={"rounds", "batch_size", "learning_rate"}),
    }
    if privacy := learner.privacy:
        work |= {"sigma": privacy.sigma(privacy.terms.epsilon), "clip": privacy.clip}
    torch.save(work, path)
    # Only for what a cohort can hold is PyTorch's count of operations complete.
    with FlopCounterMode(display=False) as counter:
        model(data.test.batch(slice(2))[0]).sum().backward()
    is_counted = learner.trainer.engine == "cohort"
    print(counter.get_total_flops() / 2 * sum(map(len, learner.shards.values())) / 1e9 if is_counted else 0)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
