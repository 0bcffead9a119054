"""Workers on this machine. Unlike multiprocessing, loky does not run the user's script again in each."""

import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from typing import TypeVar

from loky import ProcessPoolExecutor

from learning.cores import core_count
from roadfed.sweeps.worker import Outcome, perform

T = TypeVar("T")


class Processes:
    """A pool for each, because one death breaks a whole pool, with every run in it."""

    def __init__(self, count: int, scratch: str) -> None:
        self._scratch, self._cores = scratch, max(1, core_count() // count)
        self._pools = {str(number): self._pool() for number in range(count)}

    def present(self) -> list[str]:
        return list(self._pools)

    def submit(self, worker: str, order: bytes) -> Future[Outcome]:
        return self.call(worker, perform, order, self._cores)

    def call(self, worker: str, work: Callable[..., T], *arguments: object) -> Future[T]:
        try:
            future: Future[T] = self._pools[worker].submit(work, *arguments)
        except BrokenExecutor:
            self._pools[worker] = self._pool()
            return self.call(worker, work, *arguments)
        return future

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(kill_workers=True)

    def _pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, initializer=_settle, initargs=(os.getpid(), self._scratch))


@contextmanager
def processes(count: int) -> Iterator[Processes]:
    # The workers' own temporary folders would outlast a worker that is killed.
    with tempfile.TemporaryDirectory(prefix="roadfed-") as scratch:
        workers = Processes(count, scratch)
        try:
            yield workers
        finally:
            workers.close()


def _settle(parent: int, scratch: str) -> None:
    # Ctrl-C reaches the whole process group. The sweep ends its workers itself, and counts no run as failed.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # What a user's model prints must not get into --json.
    tempfile.tempdir = scratch
    # PyTorch's tracer has tqdm make a system semaphore, and Python warns of one that a killed process leaves.
    if tqdm := sys.modules.get("tqdm"):
        tqdm.tqdm.set_lock(threading.RLock())
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
