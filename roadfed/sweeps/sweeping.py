"""A sweep from start to finish: run what its folder lacks, and keep the tables however it ends."""

import logging
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from learning.errors import InputError
from roadfed.folder import csv_of
from roadfed.reports.writing import report
from roadfed.sweeps import tables
from roadfed.sweeps.cluster import cluster
from roadfed.sweeps.dispatch import Workers, dispatch
from roadfed.sweeps.folder import SweepFolder
from roadfed.sweeps.grid import Grid, Run, Vary
from roadfed.sweeps.local import processes
from roadfed.sweeps.shipping import pickled, require_picklable
from scenarios.schema import Scenario

if TYPE_CHECKING:
    from distributed import Client

OnRun: TypeAlias = Callable[[dict[str, Any]], object]
Progress: TypeAlias = Callable[[int, int], AbstractContextManager[OnRun | None]]
"""Given how many runs there are to do, and how many were done before."""

log = logging.getLogger("roadfed")


@dataclass(frozen=True, repr=False, eq=False)
class Sweep:
    runs: pd.DataFrame
    """The rows of `sweep.csv`."""
    means: pd.DataFrame
    """The rows of `means.csv`."""
    rounds: pd.DataFrame
    """Every run's rounds, with the varied keys and the seed."""
    folder: Path | None

    @property
    def failed(self) -> int:
        """How many runs failed. Their rows' `message` says why."""
        return int((self.runs["status"] == "failed").sum())

    def __repr__(self) -> str:
        return f"<Sweep: {len(self.runs)} runs of {len(self.means)} cases, {self.failed} failed>"


def sweep(
    scenario: Scenario,
    vary: Vary | None = None,
    seeds: int | Sequence[int] = 1,
    out: str | os.PathLike[str] | None = None,
    *,
    jobs: int = 1,
    scheduler: "str | Client | None" = None,
    on_run: OnRun | None = None,
) -> Sweep:
    """Run `scenario` with every combination of the values in `vary`, and each with every seed.

    Keys that vary together are a tuple, and so is each of their values. `seeds=3` means the scenario's seed
    and the next two. Runs go to `jobs` processes, or to the workers of a Dask `scheduler`. `on_run` gets the
    row of each as it ends.

    `out` names a new folder, or that of a sweep to go on with; without it nothing is kept. Bad settings raise
    `InputError` before any run. A run that fails raises nothing: see `Sweep.failed`.
    """
    grid = Grid(scenario, {} if vary is None else vary, seeds)
    path = None if out is None else Path(out).expanduser()
    result = conduct(grid, path, jobs, scheduler, lambda *_: nullcontext(on_run))
    if result.failed:
        first = result.runs.loc[result.runs["status"] == "failed", "message"].iloc[0]
        log.warning("%d of %d runs failed. The first: %s", result.failed, len(result.runs), first)
    return result


def conduct(
    grid: Grid, out: Path | None, jobs: int, scheduler: "str | Client | None", progress: Progress
) -> Sweep:
    if not isinstance(jobs, int) or jobs < 1:
        raise InputError(f"jobs is a number of processes from 1, not {jobs!r}.")
    if jobs > 1 and scheduler is not None:
        raise InputError("Give jobs or a scheduler, not both: a cluster takes a run on each of its workers.")
    require_picklable(grid)
    with ExitStack() as stack:
        folder = SweepFolder(out or Path(stack.enter_context(tempfile.TemporaryDirectory())), grid)
        stack.enter_context(folder.held())
        distinct = {run.identity: run for run in grid.runs}
        records = {identity: folder.recall(run) for identity, run in distinct.items()}
        todo = [run for identity, run in distinct.items() if records[identity].status != "done"]
        workers = stack.enter_context(_workers(grid, todo, jobs, scheduler))
        folder.begin()
        try:
            due = _save_when_due(folder, grid, records, 0.0)
            modules = grid.identities.objects.modules
            outcomes = dispatch(todo, lambda run: pickled(run.scenario, modules), workers)
            with progress(len(todo), len(records) - len(todo)) as on_run, closing(outcomes):
                for run, outcome in outcomes:
                    records[run.identity] = record = folder.keep(run, outcome)
                    due = _save_when_due(folder, grid, records, due)
                    if on_run:
                        on_run(tables.row(run, record) | ({} if out else {"folder": None}))
        finally:
            runs, means = _save(folder, grid, records)
        rounds = tables.rounds(grid, runs, folder.path)
        if out and len(rounds):
            report(out, out / "report.html")
    return Sweep(runs if out else runs.assign(folder=None), means, rounds, out)


def _workers(
    grid: Grid, todo: list[Run], jobs: int, scheduler: "str | Client | None"
) -> AbstractContextManager[Workers]:
    # A finished sweep gives its tables without its cluster. A process starts only with its first run.
    if scheduler is None or not todo:
        return processes(max(1, min(jobs, len(todo))))
    cases = dict.fromkeys(run.case for run in todo)
    files = [grid.identities.files(case.scenario) for case in cases]
    return cluster(scheduler, {path: digest for own in files for path, digest in own.items()})


def _save(folder: SweepFolder, grid: Grid, records: tables.Records) -> tuple[pd.DataFrame, pd.DataFrame]:
    runs = tables.runs(grid, records)
    means = tables.means(grid, runs)
    folder.write("sweep.csv", csv_of(runs))
    folder.write("means.csv", csv_of(means))
    return runs, means


def _save_when_due(folder: SweepFolder, grid: Grid, records: tables.Records, due: float) -> float:
    """Returns when they are next due: a large grid's tables must not take over a twentieth of the time."""
    if (start := time.monotonic()) < due:
        return due
    _save(folder, grid, records)
    return start + 20 * (time.monotonic() - start)
