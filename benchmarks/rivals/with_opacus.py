"""The plain loop with Opacus's DP-SGD: `with_opacus.py WORK MODE PROCESSES`."""

import copy
import functools
import multiprocessing
import sys
import warnings

import torch
from opacus import PrivacyEngine
from torch.utils.data import DataLoader, TensorDataset


def private_epoch(model, x, y, batch, mode, rate=0.05, sigma=1.0, clip=1.0):
    """A function that trains `model` for an epoch. Its batches come straight from the tensors."""
    warnings.simplefilter("ignore")
    made = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=rate),
        criterion=torch.nn.CrossEntropyLoss(),
        data_loader=DataLoader(TensorDataset(x, y), batch),
        noise_multiplier=sigma,
        max_grad_norm=clip,
        grad_sample_mode=mode,
    )
    model, optimiser, loss = *made[:2], made[2] if mode == "ghost" else torch.nn.CrossEntropyLoss()

    def epoch():
        for _ in range(round(len(y) / batch)):
            rows = (torch.rand(len(y)) < batch / len(y)).nonzero()[:, 0]
            optimiser.zero_grad()
            loss(model(x[rows]), y[rows]).backward()
            optimiser.step()

    return epoch


def update(work, mode, state, holder):
    torch.seed()  # Forked processes would otherwise draw the same noise.
    model = copy.deepcopy(work.model)
    model.load_state_dict(state)
    settings = work.batch_size, mode, work.learning_rate, work.sigma, work.clip
    private_epoch(model, *work.shards[holder], *settings)()
    return model.state_dict()


if __name__ == "__main__":
    from plain import rounds
    from work import load

    work = load(sys.argv[1])

    def trained(state, holder):
        return update(work, sys.argv[2], state, holder)

    with multiprocessing.get_context("fork").Pool(int(sys.argv[3])) as pool:
        rounds(work, lambda state, _: pool.map(functools.partial(trained, state), range(len(work.shards))))
