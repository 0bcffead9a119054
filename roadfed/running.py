"""A run from start to finish: prepare, drive, and keep the results however it ends."""

import contextlib
import logging
import math
import os
import traceback
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from broker.records import RunEnded
from learning.cores import single_threaded_torch
from learning.errors import InputError
from roadfed.durable import StorageError
from roadfed.folder import RECIPE_FILE, RunFolder, csv_of
from roadfed.keeping import Keeping
from roadfed.reports.mapping import MAP_FILE, MapMaker
from roadfed.reports.progress import Progress, point
from roadfed.reports.single import run_page
from roadfed.result import Result, conclude
from roadfed.survey import survey
from scenarios.cast import Cast
from scenarios.journal import Journal, Round
from scenarios.schema import Scenario
from scenarios.scribe import Scribe
from scenarios.virtual import Simulation

if TYPE_CHECKING:
    from scenarios.live import Crew, LiveRun, LiveState

log = logging.getLogger("roadfed")


@dataclass(frozen=True)
class Where:
    """Where a run's nodes are. As it stands, in virtual time."""

    live: bool = False
    broker: str | None = None
    testbed: Path | None = None
    speed: float = 1.0
    wait: float = 60.0
    only: Collection[str] | None = None
    """The testbed's vehicles that take part, if not all do."""
    own_data: bool = True

    def __post_init__(self) -> None:
        if self.broker and self.testbed:
            raise InputError("A testbed has its own brokers. Leave out --broker.")
        if not (0 < self.speed < math.inf and self.wait >= 0):
            raise InputError("--speed must be above 0, and --wait cannot be below it.")
        if self.speed != 1 and not self.is_real:
            raise InputError("--speed is for --live and --testbed. Virtual time runs as fast as it can.")

    @property
    def is_real(self) -> bool:
        return self.live or self.broker is not None or self.testbed is not None

    @property
    def mode(self) -> str:
        return "testbed" if self.testbed else "live" if self.is_real else "virtual"


def run(
    scenario: Scenario,
    out: str | os.PathLike[str] | None = None,
    *,
    live: bool = False,
    broker: str | None = None,
    testbed: str | os.PathLike[str] | None = None,
    speed: float = 1.0,
    wait: float = 60.0,
    resume: bool = False,
    on_round: Callable[[Round], object] | None = None,
) -> Result:
    """Run `scenario` in virtual time, or with `live` over MQTT: on `broker`, or else on a private Mosquitto.

    With `testbed`, it runs on that folder's machines, after waiting up to `wait` seconds for them. With
    `live` as well, emulated nodes fill the scenario. The world runs at `speed` times real time.

    `out` names a new or empty run folder; without it nothing is written. Bad input raises `InputError`
    before any training. An exception during the run is raised again once the folder is complete.

    With `resume`, the run in `out` goes on from its last checkpoint, if there is a run in it.
    """
    if resume and out is None:
        raise InputError("To resume a run, name its folder as `out`.")
    folder = None if out is None else RunFolder(Path(out).expanduser(), resume=resume)
    where = Where(live, broker, None if testbed is None else Path(testbed).expanduser(), speed, wait)
    result, error = attempt(scenario, folder, where, on_round)
    if error:
        raise error
    is_short = result.model is not None and result.summary["ending"] not in ("rounds", "target")
    if is_short or result.summary["better_than_chance"] is False:
        log.warning(result.summary["message"])
    return result


def attempt(
    scenario: Scenario, folder: RunFolder | None, where: Where, on_round: Callable[[Round], object] | None
) -> tuple[Result, BaseException | None]:
    """The result, and the exception that cut the run short if one did."""
    if scenario.training.algorithm == "none":
        return survey(scenario, folder, where.is_real), None
    failure: BaseException | None = None
    scribe = Scribe(Journal(), on_round)
    # The progress outlasts the nodes, or a run that is writing its results would seem to have died.
    with single_threaded_torch(), contextlib.ExitStack() as lasting:
        keeping = Keeping(scenario, folder, where.mode, lasting)
        with contextlib.ExitStack() as stack:
            crew = _crew(where, stack) if where.is_real else None
            cast = Cast(keeping.scenario, where.is_real, casting=crew.casting if crew else None)
            state = keeping.restore(cast, scribe)
            live_run = _live_run(cast, scribe, crew, where, state) if crew else None
            started, maker = False, MapMaker(cast.world, cast.casting.self_locating)

            def start() -> None:
                nonlocal started
                keeping.begin(cast, scribe)
                started = True
                if folder and folder.shows_progress:
                    lasting.enter_context(Progress(folder.path, cast, scribe, maker, where.mode).kept())
                if folder and where.testbed:
                    point(where.testbed, folder.path)
                if recipe := cast.learner.data.recipe:
                    scribe.persist(RECIPE_FILE, recipe.encode())
                if live_run and folder and cast.serves:
                    stack.enter_context(_announced(cast, live_run, folder, where))

            try:
                if live_run:
                    live_run.run(start)
                else:
                    start()
                    Simulation(cast, scribe, state).run()
            except (KeyboardInterrupt, Exception) as error:
                if not started:
                    raise
                failure = error
                ended = (
                    RunEnded("failed", _describe(error))
                    if isinstance(error, Exception)
                    else RunEnded("interrupted")
                )
                scribe.journal.end(scribe.journal.seconds, ended)
        keeping.end(scribe)
        result = conclude(cast, scribe.journal, folder.path if folder else None)
        if folder:
            failure = (
                _complete(folder, result, scribe.journal, keeping, _for_the_report(result, cast, maker))
                or failure
            )
    return result, failure


def _complete(
    folder: RunFolder, result: Result, journal: Journal, keeping: Keeping, more: dict[str, bytes]
) -> StorageError | None:
    summary = result.summary
    if summary["ending"] in ("interrupted", "failed"):
        summary["message"] += keeping.way_on()
    # Noised records stay with their ledger. After a crash, a copy could outlive a second draw.
    own = {name: data for name, data in journal.files.items() if not keeping.is_elsewhere(name)}
    try:
        folder.complete(result, own | more, run_page)
    except StorageError as error:
        if summary["ending"] not in ("interrupted", "failed"):
            summary["message"] += f" Its results are not all stored: {error}.{keeping.way_on()}"
        summary["ending"] = "failed"
        return error
    return None


def _for_the_report(result: Result, cast: Cast, maker: MapMaker) -> dict[str, bytes]:
    """What a report would otherwise need the trace and the policy for."""
    files = {MAP_FILE: maker.file(result.transfers, result.summary["simulated_seconds"])}
    if agent := cast.steering.agent:
        episodes = range(1, len(agent.earned) + 1)
        files["rewards.csv"] = csv_of(pd.DataFrame({"episode": episodes, "reward": agent.earned}))
    return files


# A virtual run imports none of MQTT.
def _crew(where: Where, stack: contextlib.ExitStack) -> "Crew":
    from scenarios.live import Crew, working_broker

    if not where.testbed:
        return Crew(stack.enter_context(working_broker(where.broker)))
    from roadfed.field.crew import TestbedCrew
    from roadfed.field.testbed import Testbed

    return TestbedCrew(Testbed(where.testbed), where.live, where.wait, where.only, where.own_data)


def _live_run(cast: Cast, scribe: Scribe, crew: "Crew", where: Where, state: "LiveState | None") -> "LiveRun":
    from scenarios.live import LiveRun

    return LiveRun(cast, scribe, crew, where.speed, state)


def _announced(
    cast: Cast, live_run: "LiveRun", folder: RunFolder, where: Where
) -> AbstractContextManager[None]:
    from roadfed.asking import Service

    private = None if where.broker or where.testbed else live_run.crew.central
    return Service.of_run(cast, live_run.name, folder.path, private, where.testbed).announced()


def _describe(error: Exception) -> str:
    """The exception, and the last line outside the libraries that it came through."""
    if isinstance(error, StorageError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in reversed(frames) if "-packages" not in f.filename), frames[-1])
    return f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
