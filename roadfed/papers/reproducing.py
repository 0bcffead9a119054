"""A reproduction from start to finish. Whatever its folder already holds is not run again."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from learning.errors import InputError, nearest
from roadfed.checking import check
from roadfed.durable import write_durably
from roadfed.folder import csv_of
from roadfed.papers import feddiscrete, rlafl
from roadfed.papers.comparison import comparison
from roadfed.papers.page import render
from roadfed.papers.study import Progress, Runs, Settings, Study
from roadfed.sweeps.sweeping import sweep

PAPERS = {"feddiscrete": feddiscrete.PAPER, "rlafl": rlafl.PAPER}
SEEDS = 3
MANIFEST = "reproduction.json"
QUICK = "Quick setting: not comparable with the paper."


class RunsFailed(Exception):
    """The message says which, and why."""


@dataclass(frozen=True)
class Reproduction:
    comparison: pd.DataFrame
    """The rows of `comparison.csv`."""
    remarks: list[str]
    """What a reader must know before any figure."""
    failed: bool
    """Whether a section is missing because its work failed."""


def reproduce(
    paper: str, out: Path, quick: bool, overrides: Settings, seeds: int | None, jobs: int, progress: Progress
) -> Reproduction:
    if paper.lower() not in PAPERS:
        raise InputError(f"{paper} is not a paper that roadfed implements. {nearest(paper, PAPERS)}")
    study = Study(PAPERS[paper.lower()], out, quick, overrides, seeds or (1 if quick else SEEDS), progress)
    # Before the folder is claimed, so that a mistake can be mended in place. It also downloads the data once.
    check(study.first)
    _claim(study)
    runs = _sweep(study, jobs)
    sections = study.paper.sections(study)
    changed = ", ".join(f"{key}={'' if value is None else value}" for key, value in overrides.items())
    caveats = [QUICK] * quick + [f"Changed with --set: {changed}."] * bool(changed)
    if short := int((runs["ending"] != "rounds").sum()):
        caveats.append(f"{short} runs stopped before their last round: see sweep/sweep.csv.")
    table = comparison(sections, f"{study.paper.name} ({study.paper.source})", " ".join(caveats))
    for section in sections:
        for name, plot in section.plots.items():
            write_durably(out / "figures" / f"{name}.csv", csv_of(plot.points))
    write_durably(out / "comparison.csv", csv_of(table))
    write_durably(out / "report.html", render(study, sections, caveats + study.omissions).encode())
    return Reproduction(table, caveats + study.omissions, study.failed)


def _claim(study: Study) -> None:
    """The sweep guards its own runs, but kept policies and timings must not meet other settings either."""
    folder, file = study.folder, study.folder / MANIFEST
    asked = {"paper": study.paper.name, "quick": study.quick, "seeds": study.repeats, "set": study.overrides}
    text = json.dumps(asked, indent=2, sort_keys=True, default=str).encode() + b"\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.glob("[!.]*")):
            write_durably(file, text)
        elif not file.exists():
            raise InputError(f"{folder} is neither empty nor a reproduction's folder. Name a new one.")
        elif file.read_bytes() != text:
            raise InputError(
                f"{folder} holds another reproduction. Go on with the options in {file}, or name a new "
                "folder."
            )
    except OSError as error:
        raise InputError(f"Cannot write the folder {folder}: {error.strerror}.") from error


def _sweep(study: Study, jobs: int) -> pd.DataFrame:
    """One sweep of all the grids, so that the workers start once and none waits for a grid's last run."""
    keys, points = study.points()
    distinct, folder = list(dict.fromkeys(p for own in points.values() for p in own)), study.folder / "sweep"
    done = sum(not file.with_name("failure.txt").exists() for file in folder.glob("runs/*/summary.json"))
    with study.progress("run", max(len(distinct) * study.repeats - done, 0)) as advance:
        runs = sweep(
            study.first, {keys: distinct}, study.repeats, folder, jobs=jobs, on_run=lambda _: advance("")
        ).runs
    # A mean over the runs that survived would flatter the method.
    if len(failed := runs[runs["status"] != "done"]):
        raise RunsFailed(
            f"{len(failed)} of {len(runs)} runs failed, so nothing is compared. The first: "
            f"{failed['message'].iloc[0]} All are in {folder / 'sweep.csv'}, and the same command tries them "
            "again."
        )
    point_of = pd.Series([point for point in distinct for _ in study.seeds])
    study.swept = {name: Runs(runs[point_of.isin(own)], folder) for name, own in points.items()}
    return runs
