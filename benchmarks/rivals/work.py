"""What every rival is given: roadfed's own model, first weights, shards and settings, in one file."""

import functools
import json
from types import SimpleNamespace

import torch
from torch.nn.functional import cross_entropy


@functools.cache
def load(path):
    """The file is mapped, so that a rival's processes share one copy of the data."""
    return SimpleNamespace(**torch.load(path, mmap=True, weights_only=False))


def train(work, vehicle, round):
    """On the batches that roadfed takes, so that the accuracies can be compared closely."""
    model, (x, y) = work.model, work.shards[vehicle]
    optimiser = torch.optim.SGD(model.parameters(), work.learning_rate)
    for rows in work.orders[vehicle][round - 1].split(work.batch_size):
        optimiser.zero_grad()
        cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()


@torch.no_grad()
def report(ends, model, work):
    """Prints when each round ended, and the final accuracy."""
    x, y = work.test
    predicted = torch.cat([model.eval()(part).argmax(1) for part in x.split(256)])
    print(json.dumps([ends, (predicted == y).float().mean().item()]), flush=True)
