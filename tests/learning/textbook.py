"""Rank voting as the papers write it, in plain PyTorch: the oracle for the fast path, and its benchmark."""

import copy

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parametrize


class TopK(torch.autograd.Function):
    @staticmethod
    def forward(context, scores, keep):
        order = scores.flatten().sort().indices
        mask = torch.ones(scores.numel())
        mask[order[: int((1 - keep) * scores.numel())]] = 0
        return mask.view(scores.shape)

    @staticmethod
    def backward(context, gradient):
        return gradient, None


class Masked(nn.Module):
    def __init__(self, scores, keep):
        super().__init__()
        self.scores, self.keep = nn.Parameter(scores), keep

    def forward(self, weight):
        return weight * TopK.apply(self.scores, self.keep)


def reorder(scores, ranking):
    dealt = torch.empty(scores.numel())
    dealt[ranking] = scores.flatten().sort().values
    return dealt.view(scores.shape)


def edge_popup(model, scores, rankings, epochs, keep, **sgd):
    """Each layer's scores after training. `model` holds the fixed weights; `epochs` lists batches."""
    model, masks = copy.deepcopy(model).requires_grad_(False), {}
    for name in scores:
        masks[name] = Masked(reorder(scores[name], rankings[name]), keep)
        layer = model.get_submodule(name.removesuffix(".weight"))
        parametrize.register_parametrization(layer, "weight", masks[name], unsafe=True)
    optimiser = torch.optim.SGD([mask.scores for mask in masks.values()], **sgd)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(epochs))
    for batches in epochs:
        for x, y in batches:
            optimiser.zero_grad()
            cross_entropy(model(x), y).backward()
            optimiser.step()
        schedule.step()
    return {name: mask.scores.detach() for name, mask in masks.items()}


def rank(scores):
    return scores.flatten().argsort(stable=True)


def vote(rankings):
    return rank(torch.stack(rankings).sort(dim=1).indices.sum(dim=0))
