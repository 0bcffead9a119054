"""This machine's best rate of float32 matrix products, in GFLOP/s, with every core at work."""

import time

import torch

from learning.cores import core_count, side_by_side, single_threaded_torch
from learning.products import product

SIDE, PRODUCTS, REPEATS = 1024, 20, 5


def rate(multiply):
    def work(matrix):
        for _ in range(PRODUCTS):
            multiply(matrix, matrix)

    matrices, began = [torch.rand(SIDE, SIDE) for _ in range(core_count())], time.perf_counter()
    side_by_side(work, matrices)
    return 2 * SIDE**3 * PRODUCTS * len(matrices) / (time.perf_counter() - began) / 1e9


if __name__ == "__main__":
    with single_threaded_torch():
        print(max(rate(multiply) for multiply in (torch.mm, product) for _ in range(REPEATS)))
