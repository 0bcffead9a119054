"""What `roadfed watch` shows of a folder at this moment: a run, a sweep, a testbed, or nothing yet."""

import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from learning.errors import InputError
from roadfed.field import status
from roadfed.field.bundle import MANIFEST
from roadfed.field.provision import OPERATOR
from roadfed.reports.members import is_sweep
from roadfed.reports.page import Section, View, counted
from roadfed.reports.progress import pointed_at
from roadfed.reports.reading import is_run
from roadfed.reports.writing import view_of

ROLL_CALL_EVERY = 3.0


class Watcher:
    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Name the folder of a run, a sweep or a testbed.")
        self._folder, self._roll_call = folder, RollCall(folder)
        if folder.is_dir() and any(folder.glob("[!.]*")) and not (self._is_testbed or _has_runs(folder)):
            raise InputError(f"{folder} is not empty, and not the folder of a run, a sweep or a testbed.")

    @property
    def _is_testbed(self) -> bool:
        return (self._folder / OPERATOR / MANIFEST).is_file()

    def view(self) -> View:
        if self._is_testbed:
            return self._testbed()
        if _has_runs(self._folder):
            return _readable(self._folder)
        return View("Waiting", f"Nothing has started in {self._folder} yet.", is_final=False)

    def _testbed(self) -> View:
        machines, folder = self._roll_call.latest(), pointed_at(self._folder)
        run = View("A testbed", "No run has left a folder yet. The next one that does will show here.")
        if folder and is_run(folder):
            run = _readable(folder)
            run = replace(
                run, message=f"{'The last run' if run.is_final else 'The run'} is in {folder}. {run.message}"
            )
        return replace(run, sections=[machines, *run.sections], is_final=False)


def _has_runs(folder: Path) -> bool:
    return is_sweep(folder) or is_run(folder)


def _readable(folder: Path) -> View:
    """A folder may be read while it is being written or removed, and be whole the next time."""
    try:
        return view_of([folder])
    except InputError as error:
        return View("Cannot read the folder", warning=str(error), is_final=False)


class RollCall:
    """It waits seconds for a silent machine, so it has a thread, and the page shows the last answers."""

    def __init__(self, testbed: Path) -> None:
        self._testbed, self._due, self._thread = testbed, 0.0, threading.Thread()
        self._section = Section("Machines", table=[["Calling the machines\N{HORIZONTAL ELLIPSIS}"]])

    def latest(self) -> Section:
        if not self._thread.is_alive() and time.monotonic() >= self._due:
            self._thread = threading.Thread(target=self._call, daemon=True)
            self._thread.start()
        return self._section

    def _call(self) -> None:
        try:
            self._section = _machines(status.status(self._testbed))
        except (InputError, OSError) as error:
            self._section = Section("Machines", table=[["They cannot be called"], [str(error)]])
        self._due = time.monotonic() + ROLL_CALL_EVERY


def _machines(figures: dict[str, Any]) -> Section:
    rows = [["Machine", "State", "Hosts", "Device", "Round trip", "To mend"]]
    for name, own in figures["machines"].items():
        hosts = ["broker"] * own["broker"]
        hosts += [
            counted(len(own[key]), noun)
            for key, noun in (("rsus", "RSU"), ("vehicles", "vehicle"))
            if own[key]
        ]
        trip, faults = "", []
        if "build" in own:
            trip = f"{1000 * own['round_trip']:.0f} ms"
            if own["build"] != figures["build"]:
                faults.append("It has other code: deploy again.")
            if abs(own["clock_ahead"]) > status.WRONG_CLOCK:
                faults.append(f"Its clock is off by {own['clock_ahead']:+.0f} s.")
        rows.append([name, own["state"], ", ".join(hosts), own.get("device", ""), trip, " ".join(faults)])
    if not any(row[-1] for row in rows[1:]):
        rows = [row[:-1] for row in rows]
    return Section("Machines", " ".join(figures["troubles"]), table=rows)
