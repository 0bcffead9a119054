"""FedAvg as a plain PyTorch loop: `plain.py WORK`."""

import sys
import time

from work import load, report, train


def rounds(work, updates):
    """`updates` gives each vehicle's weights after it has trained from the given ones."""
    state = {name: value.clone() for name, value in work.model.state_dict().items()}
    records, ends = sum(len(y) for _, y in work.shards), []
    for round in range(1, work.rounds + 1):
        mean = {name: value.new_zeros(value.shape).float() for name, value in state.items()}
        for (_, y), update in zip(work.shards, updates(state, round), strict=True):
            for name, value in update.items():
                mean[name].add_(value, alpha=len(y) / records)
        state = mean
        ends.append(time.perf_counter())
    work.model.load_state_dict(state)
    report(ends, work.model, work)


def main(work):
    def updates(state, round):
        for vehicle in range(len(work.shards)):
            work.model.load_state_dict(state)
            train(work, vehicle, round)
            yield work.model.state_dict()

    rounds(work, updates)


if __name__ == "__main__":
    main(load(sys.argv[1]))
