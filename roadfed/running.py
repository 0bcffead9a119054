"""A run from start to finish: prepare, drive, and keep the results however it ends."""

import contextlib
import logging
import os
import traceback
from collections.abc import Callable
from pathlib import Path

from broker.records import RunEnded
from learning.cores import single_threaded_torch
from roadfed.folder import RECIPE_FILE, RunFolder
from roadfed.ledgers import LedgerFolder
from roadfed.report import render_report
from roadfed.result import Result, conclude
from roadfed.survey import survey
from scenarios.cast import Cast
from scenarios.journal import Journal, Round
from scenarios.schema import Scenario
from scenarios.scribe import Scribe
from scenarios.virtual import Simulation

log = logging.getLogger("roadfed")


def run(
    scenario: Scenario,
    out: str | os.PathLike[str] | None = None,
    *,
    live: bool = False,
    broker: str | None = None,
    on_round: Callable[[Round], object] | None = None,
) -> Result:
    """Run `scenario` in virtual time, or with `live` over MQTT: on `broker`, or else on a private Mosquitto.

    `out` names a new or empty run folder; without it nothing is written. Bad input raises `InputError`
    before any training. An exception during the run is raised again once the folder is complete.
    """
    folder = None if out is None else RunFolder(Path(out).expanduser())
    result, error = attempt(scenario, folder, live, broker, on_round)
    if error:
        raise error
    is_short = result.model is not None and result.summary["ending"] not in ("rounds", "target")
    if is_short or result.summary["better_than_chance"] is False:
        log.warning(result.summary["message"])
    return result


def attempt(
    scenario: Scenario,
    folder: RunFolder | None,
    live: bool,
    broker: str | None,
    on_round: Callable[[Round], object] | None,
) -> tuple[Result, BaseException | None]:
    """The result, and the exception that cut the run short if one did. A broker's URL implies `live`."""
    live = live or broker is not None
    if scenario.training.algorithm == "none":
        return survey(scenario, folder, live), None
    failure: BaseException | None = None
    ledgers = LedgerFolder(Path(scenario.privacy.ledger)) if scenario.privacy.ledger else None

    def store(name: str, data: bytes) -> None:
        if ledgers and ledgers.keeps(name):
            ledgers.write(name, data)
        elif folder:
            folder.write(name, data)

    scribe = Scribe(Journal(), on_round, store, ledgers.recall if ledgers else None)
    with single_threaded_torch():
        with contextlib.ExitStack() as stack:
            if live:
                from roadfed.asking import Service
                from scenarios.live import LiveRun, working_broker

                endpoint = stack.enter_context(working_broker(broker))
            cast = Cast(scenario, live)
            if ledgers:
                stack.enter_context(ledgers.held())
                ledgers.check(cast)
            if folder:
                folder.claim(cast.resolved())
            try:
                if recipe := cast.learner.data.recipe:
                    scribe.persist(RECIPE_FILE, recipe.encode())
                if not live:
                    Simulation(cast, scribe).run()
                else:
                    live_run = LiveRun(cast, scribe, endpoint)
                    if folder and cast.serves:
                        service = Service.of_run(cast, live_run.name, None if broker else endpoint)
                        stack.enter_context(service.announced(folder.path))
                    live_run.run()
            except KeyboardInterrupt as error:
                failure = error
                scribe.journal.end(scribe.journal.seconds, RunEnded("interrupted"))
            except Exception as error:
                failure = error
                scribe.journal.end(scribe.journal.seconds, RunEnded("failed", _describe(error)))
        result = conclude(cast, scribe.journal, folder.path if folder else None)
    if folder:
        files = scribe.journal.files
        # Noised records stay with their ledger. After a crash, a copy could outlive a second draw.
        own = {name: data for name, data in files.items() if not (ledgers and ledgers.keeps(name))}
        folder.complete(result, own, render_report(result, cast))
    return result, failure


def _describe(error: Exception) -> str:
    """The exception, and the last line outside the libraries that it came through."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in reversed(frames) if "-packages" not in f.filename), frames[-1])
    return f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
