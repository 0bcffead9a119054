"""What a run leaves in `progress/` as it goes, for `roadfed watch`, and whether it is still going."""

import contextlib
import dataclasses
import json
import logging
import os
import shutil
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from broker.contract import Seconds
from roadfed import budget, tables
from roadfed.folder import csv_of
from roadfed.reports.mapping import MAP_FILE, MapMaker
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.scribe import Scribe

PROGRESS, POINTER = "progress", "last-run"
BEAT: Seconds = 1.0
LONGEST_SILENCE: Seconds = 60.0
SHARE = 0.01
"""Of the run's time, the most that each kind of file may take."""

log = logging.getLogger("roadfed")


class Progress:
    """It has a thread of its own, so that a slow disk never holds up a live run's event loop."""

    def __init__(self, folder: Path, cast: Cast, scribe: Scribe, maker: MapMaker, mode: str) -> None:
        self._path, self._cast, self._scribe, self._maker = folder / PROGRESS, cast, scribe, maker
        self._summary: dict[str, Any] = {"mode": mode, "host": socket.gethostname(), "pid": os.getpid()}
        self._over, self._has_warned = threading.Event(), False

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """The files stay unless the run's own have taken their place."""
        self._beat()
        thread = threading.Thread(target=self._keep, name="roadfed-progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._over.set()
            thread.join()
            if (self._path.parent / "summary.json").exists():
                shutil.rmtree(self._path, ignore_errors=True)

    def _keep(self) -> None:
        # Apart, so that the learning curve stays fresh when the large tables have grown slow to write.
        due = dict.fromkeys((self._rounds, self._road, self._spending), 0.0)
        while not self._over.wait(BEAT):
            for chore in due:
                if time.monotonic() >= due[chore] and not self._scribe.journal.ended:
                    began = time.thread_time()
                    chore(self._snapshot())
                    due[chore] = time.monotonic() + (time.thread_time() - began) / SHARE - BEAT / 2
            self._beat()

    def _snapshot(self) -> Journal:
        """Each copy is one step to the other threads. Rounds come last, so none that is named is missing."""
        journal = self._scribe.journal
        return dataclasses.replace(
            journal,
            updates=journal.updates.copy(),
            transfers=journal.transfers.copy(),
            charges={holder: own.copy() for holder, own in journal.charges.copy().items()},
            rounds=journal.rounds.copy(),
        )

    def _rounds(self, journal: Journal) -> None:
        self._summary |= {"rounds": len(journal.rounds), "simulated_seconds": _latest(journal)}
        self._write("rounds.csv", csv_of(tables.rounds(journal)))

    def _road(self, journal: Journal) -> None:
        """A part at a time, so that watching a long run takes no more memory than watching a short one."""
        learner, until, counts, shown = self._cast.learner, _latest(journal), Counter[str](), []

        def updates() -> Iterator[pd.DataFrame]:
            for part in tables.updates(seen for seen in journal.fates() if seen.fate != "unfinished"):
                counts.update(part["fate"])
                yield part

        def transfers() -> Iterator[pd.DataFrame]:
            for part in tables.transfers(journal):
                shown.append(self._maker.shown(part, until))
                yield part

        sides = [(name, name in learner.adversary.vehicles) for name in learner.shards]
        self._write("vehicles.csv", csv_of(pd.DataFrame(sides, columns=["vehicle", "attacker"])))
        for name, parts in (("updates.csv", updates()), ("transfers.csv", transfers())):
            self._write_parts(name, (csv_of(part, header=not at) for at, part in enumerate(parts)))
        self._summary |= tables.lost_by_fate(counts)
        if shown:
            self._write(MAP_FILE, self._maker.file(tables.whole(shown), until))

    def _spending(self, journal: Journal) -> None:
        if privacy := self._cast.learner.privacy:
            spent = budget.spending(self._cast, journal)
            self._summary |= {"epsilon": float(spent["epsilon"].iloc[-1]), "delta": privacy.terms.delta}
            self._write("epsilon.csv", csv_of(spent.iloc[:-1]))

    def _beat(self) -> None:
        self._write("summary.json", json.dumps(self._summary).encode())

    def _write(self, name: str, data: bytes) -> None:
        self._write_parts(name, [data])

    def _write_parts(self, name: str, parts: Iterable[bytes]) -> None:
        """Whole to a reader. Nothing here is worth waiting for the disk."""
        draft = self._path / f".{name}.part"
        try:
            self._path.mkdir(exist_ok=True)
            with draft.open("wb") as file:
                file.writelines(parts)
            draft.replace(self._path / name)
        except OSError as error:
            if not self._has_warned:
                log.warning("The run goes on, but roadfed watch cannot follow it: %s", error)
            self._has_warned = True


def _latest(journal: Journal) -> Seconds:
    return max([journal.transfers.latest, *(done.simulated_seconds for done in journal.rounds[-1:])])


def has_died(summary: Mapping[str, Any], silence: Seconds) -> bool:
    """From the summary in `progress/` and its age. Of a run on another machine, only the age can tell."""
    if silence > 2 * BEAT and os.name == "posix" and summary.get("host") == socket.gethostname():
        try:
            os.kill(summary["pid"], 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass  # Another user's.
    return silence > LONGEST_SILENCE


def point(testbed: Path, folder: Path) -> None:
    """Tell whoever watches the testbed where its run is. A run can do without."""
    with contextlib.suppress(OSError):
        (testbed / POINTER).write_bytes(os.fsencode(folder.resolve()))


def pointed_at(testbed: Path) -> Path | None:
    with contextlib.suppress(OSError):
        if name := (testbed / POINTER).read_bytes():
            return Path(os.fsdecode(name))
    return None
