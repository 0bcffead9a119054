"""Using every core without letting their number change a result."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits

from learning.heap import reusing_memory

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_share: int | None = None


def core_count() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(count, _share or count)


@contextmanager
def share_of_cores(count: int) -> Iterator[None]:
    """The whole process spreads its work over at most `count` threads, since others work beside it."""
    global _share
    before, _share = _share, count
    try:
        yield
    finally:
        _share = before


@contextmanager
def single_threaded_torch() -> Iterator[None]:
    """PyTorch's and BLAS's threads split sums by their number, so `side_by_side` spreads the work."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"), reusing_memory():
            yield
    finally:
        torch.set_num_threads(before)


def workers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))


def side_by_side(work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    if len(items) < 2:
        return list(map(work, items))
    pool = workers(core_count())
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)
