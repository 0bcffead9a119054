"""Dealing runs to workers, one to each, so that a worker's death points at one run."""

import concurrent.futures
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Generator, Iterable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from roadfed.sweeps.worker import Outcome

TRIES = 2
PATIENCE = 120.0
"""Seconds to wait while there is no worker at all."""
GLANCE = 0.5
"""Seconds between looks at who has come or gone."""

Item = TypeVar("Item")

log = logging.getLogger("roadfed")


class Workers(Protocol):
    def present(self) -> Collection[str]:
        """Raises `ConnectionError` if there will never be any again."""

    def submit(self, worker: str, order: bytes) -> Future[Outcome]:
        """The future fails if the worker dies, unless the worker is just no longer present."""


def dispatch(
    runs: Iterable[Item], order_of: Callable[[Item], bytes], workers: Workers, patience: float = PATIENCE
) -> Generator[tuple[Item, Outcome], None, None]:
    """Every run's outcome, as it comes."""
    waiting, deaths = deque(runs), Counter[Item]()
    running: dict[str, tuple[Item, Future[Outcome]]] = {}
    ended: deque[tuple[Item, Outcome]] = deque()
    alone_since: float | None = None
    try:
        while waiting or running:
            present = workers.present()
            for worker, (run, future) in list(running.items()):
                if not future.done() and worker in present:
                    continue
                del running[worker]
                if not future.cancel() and not future.exception():
                    ended.append((run, future.result()))
                    continue
                deaths[run] += 1
                if deaths[run] < TRIES:
                    # Last, so that a run that kills its workers lets the others finish first.
                    waiting.append(run)
                else:
                    ended.append((run, _death(future)))
            for worker in present:
                if waiting and worker not in running:
                    running[worker] = waiting[0], workers.submit(worker, order_of(waiting[0]))
                    waiting.popleft()
            # Only now, so that no worker is idle while files are written.
            while ended:
                yield ended.popleft()
            if running:
                alone_since, futures = None, [future for _, future in running.values()]
                concurrent.futures.wait(futures, GLANCE, concurrent.futures.FIRST_COMPLETED)
            elif waiting:
                alone_since = _wait_for_a_worker(alone_since, patience)
    except ConnectionError as error:
        yield from ended
        for run, future in running.values():
            is_whole = not future.cancel() and not future.exception()
            yield run, future.result() if is_whole else Outcome(failure=str(error))
        yield from ((run, Outcome(failure=str(error))) for run in waiting)
    finally:
        for _, future in running.values():
            future.cancel()


def _death(future: Future[Outcome]) -> Outcome:
    return Outcome(
        failure=f"Its worker died in each of {TRIES} tries. The run may crash, or take too much memory.",
        trace="" if future.cancelled() else repr(future.exception()),
    )


def _wait_for_a_worker(since: float | None, patience: float) -> float:
    if since is None:
        log.warning("There is no worker. Waiting up to %g s for one.", patience)
        since = time.monotonic()
    if time.monotonic() - since > patience:
        raise ConnectionError(f"There was no worker for {patience:g} s.")
    time.sleep(GLANCE)
    return since
