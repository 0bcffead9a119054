"""Workers of a Dask cluster."""

import logging
import platform
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from learning.errors import InputError
from roadfed.field.control import build
from roadfed.fingerprint import file_digest
from roadfed.sweeps.worker import Outcome

CONNECT_SECONDS = 10

log = logging.getLogger("roadfed")


class Cluster:
    def __init__(self, client: Any, files: Mapping[str, str | None]) -> None:
        """`files` are the digests, by path, of those that the runs read."""
        self._client = client
        # Data is too large to read again on every worker. What this machine lacks, each run finds for itself.
        self._needs = {
            path: digest if path.endswith(".py") else None
            for path, digest in files.items()
            if Path(path).exists()
        }
        self._inspect, self._perform = _remote_functions()
        self._threads: dict[str, int] = {}
        self._faults: dict[str, str | None] = {}
        self._admit()
        if self._faults and all(self._faults.values()):
            worker, fault = next(iter(self._faults.items()))
            raise InputError(f"No Dask worker can take these runs. {worker} {fault}")
        self._warn(list(self._faults))

    def present(self) -> list[str]:
        self._warn(self._admit())
        return [worker for worker in self._threads if self._faults.get(worker, "unseen") is None]

    def submit(self, worker: str, order: bytes) -> Future[Outcome]:
        # Tied to its worker. Dask would give a worker a run for each thread, and pass a deadly one around.
        with self._connected(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            executor = self._client.get_executor(workers=[worker], allow_other_workers=False, pure=False)
            future: Future[Outcome] = executor.submit(self._perform, order, self._threads[worker])
        return future

    def _admit(self) -> list[str]:
        """Look over the workers that are new, and name them."""
        with self._connected():
            self._threads = self._client.nthreads()
        new = [worker for worker in self._threads if worker not in self._faults]
        if not new:
            return []
        # Bytecode that is sent to another Python can crash it, so that is asked first.
        ours = platform.python_version_tuple()[:2]
        pythons = self._ask(new, platform.python_version_tuple)
        for worker, theirs in pythons.items():
            if tuple(theirs[:2]) != ours:
                self._faults[worker] = f"has Python {'.'.join(theirs[:2])}, and this is {'.'.join(ours)}."
        alike = [worker for worker in pythons if worker not in self._faults]
        self._faults |= self._ask(alike, self._inspect, build(), self._needs) if alike else {}
        return new

    def _ask(self, workers: list[str], question: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """One that dies meanwhile gives no answer."""
        with self._connected():
            answers = self._client.run(question, *arguments, workers=workers, on_error="ignore")
        return dict(answers)

    def _warn(self, workers: list[str]) -> None:
        for worker in workers:
            if fault := self._faults.get(worker):
                log.warning("The Dask worker %s gets no runs: it %s", worker, fault)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A closed client's errors have no common class.
            raise ConnectionError(f"The Dask scheduler was lost: {error!r}") from error


@contextmanager
def cluster(scheduler: Any, files: Mapping[str, str | None]) -> Iterator[Cluster]:
    """`scheduler` is an address, or the user's client, which stays open."""
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("A sweep on a scheduler needs Dask: pip install distributed") from error
    if isinstance(scheduler, str):
        try:
            client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {scheduler}: {error}. An address is like tcp://HOST:8786."
            ) from error
        try:
            yield Cluster(client, files)
        finally:
            client.close()
    elif isinstance(scheduler, Client) and scheduler.status == "running" and not scheduler.asynchronous:
        yield Cluster(scheduler, files)
    else:
        raise InputError("scheduler is an address, or an open distributed.Client that is not asynchronous.")


def unmet(needs: Mapping[str, str | None]) -> str | None:
    """On a worker: the first file that is missing or is another."""
    for path, digest in needs.items():
        if not Path(path).exists():
            return f"lacks {path}. Data, traces and plug-ins must be at the same paths on every worker."
        if digest and file_digest(path) != digest:
            return f"has another version of {path}. Copy this machine's there."
    return None


def _remote_functions() -> tuple[Callable[..., str | None], Callable[..., Any]]:
    """Nested, to travel as code: the scheduler needs no roadfed, and a worker can say that it has none."""

    def inspect(ours: str, needs: dict[str, str | None]) -> str | None:
        try:
            from roadfed.field.control import build

            if (theirs := build()) != ours:
                return f"has roadfed {theirs}, and this is {ours}. Install the same there, and restart it."
            from roadfed.sweeps.cluster import unmet

            return unmet(needs)
        except Exception as error:
            return f"cannot import roadfed ({error}). Install it there, and restart the worker."

    def roadfed_run(order: bytes, cores: int) -> Any:
        from roadfed.sweeps.worker import perform

        return perform(order, cores)

    return inspect, roadfed_run
