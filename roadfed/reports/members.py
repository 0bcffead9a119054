"""The runs of a comparison, each cut down to what is compared: from their folders, or from a sweep's."""

import csv
import functools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from learning.documents import read_json
from learning.errors import InputError
from roadfed.reports.plots import MEASURES
from roadfed.reports.reading import Run, is_run, unguarded

SWEEP_FILE, SWEEP_FORMAT = "sweep.json", 1
FIGURES = ("epsilon", "rounds", "simulated_seconds", "coverage", "handovers")
DONE, FAILED, UNFINISHED = "done", "failed", "unfinished"


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    status: str
    why: str = ""
    """If it is not done."""
    settings: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    rounds: pd.DataFrame = field(default_factory=pd.DataFrame)
    link: str = "road"


def is_sweep(folder: Path) -> bool:
    return (folder / SWEEP_FILE).is_file()


def member(folder: Path) -> Member:
    try:
        written = (folder / "summary.json").stat().st_mtime_ns
    except OSError:
        return _read(folder)
    return replace(_finished(folder.resolve(), written), name=str(folder))


# A watched sweep is read again and again, and all but a few of its runs have not changed.
@functools.lru_cache(maxsize=4096)
def _finished(folder: Path, written: int) -> Member:
    return _read(folder)


def _read(folder: Path) -> Member:
    run = Run(folder)
    status, why = DONE, ""
    # As in a sweep's means: to leave out the runs that a road starves would flatter that road.
    if run.summary.get("ending") in ("interrupted", "failed"):
        status, why = FAILED, run.summary.get("message", "")
    elif run.state == "died":
        status, why = FAILED, "It died without a summary."
    elif run.state == "running":
        status, why = UNFINISHED, f"It is running, with {len(run.rounds):,} rounds finished."
    figures = {key: run.summary[key] for key in FIGURES if run.summary.get(key) is not None} | run.scores
    if len(run.rounds):
        figures["megabytes"] = float(run.rounds["megabytes"].iloc[-1])
    else:
        figures = {key: value for key, value in figures.items() if key in ("coverage", "handovers")}
    rounds = run.rounds[["round", "simulated_seconds", "megabytes", *MEASURES]]
    return Member(str(folder), status, why, run.settings, figures, rounds, run.link)


def sweep_members(folder: Path) -> tuple[list[str], list[Member]]:
    """The varied keys, and a member for each row. Its settings have those keys as the sweep labels them."""
    try:
        manifest = read_json(folder / SWEEP_FILE)
        if (version := manifest["format_version"]) != SWEEP_FORMAT:
            raise InputError(f"{folder} has format {version}. Upgrade roadfed.")
        keys = [str(key) for key in manifest["vary"]]
        if not (folder / "sweep.csv").exists():
            return keys, []
        with (folder / "sweep.csv").open(newline="", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file, restval=""))
        return keys, [_of_row(folder, row, keys) for row in rows]
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, csv.Error) as error:
        raise InputError(
            f"{folder} has a damaged {SWEEP_FILE} or sweep.csv ({type(error).__name__}: {error})."
        ) from error


def _of_row(sweep: Path, row: dict[str, str], keys: list[str]) -> Member:
    name, status, said = row["folder"], row["status"], unguarded(row.get("message", ""))
    if name and is_run(sweep / name):
        try:
            own = member(sweep / name)
        except InputError as error:
            own = Member(name, FAILED, str(error))
    elif status == DONE:
        own = Member(name, FAILED, "Its folder is missing.")
    else:
        own = Member(name, UNFINISHED, "It has not finished.")
    if status == FAILED:
        own = replace(own, status=FAILED, why=said or "It failed.")
    labels = {key: _value(unguarded(row[key])) for key in (*keys, "seed")}
    return replace(own, name=name, settings=own.settings | labels)


def _value(cell: str) -> Any:
    for number in (int, float):
        try:
            return number(cell)
        except ValueError:
            continue
    return cell or None
