"""A run as its folder has it, finished or not. Nothing outside the folder is read."""

import json
import re
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import tomlkit

from learning.errors import InputError
from roadfed.endings import has_failed
from roadfed.folder import read_summary
from roadfed.reports.mapping import MAP_FILE
from roadfed.reports.plots import MEASURES
from roadfed.reports.progress import PROGRESS, has_died

State = Literal["finished", "running", "died"]
NAMES = ("vehicle", "rsu", "sender", "receiver", "group")
WORDS = ("fate", "link", "direction", "outcome")
# Of each table, the columns that the plots cannot do without.
COLUMNS = {
    "rounds": "round simulated_seconds accuracy loss mae attack_success_rate",
    "updates": "round vehicle rsu fate trust",
    "transfers": "sender receiver link direction bytes offset start end outcome",
    "vehicles": "vehicle",
    "classes": "class records precision recall f1",
    "confusion": "actual predicted records",
    "relevance": "epsilon",
    "groups": "group model",
    "predictions": "seconds",
    "rewards": "reward",
    "epsilon": "epsilon epsilon_realised",
}
GUARD = re.compile(r"^'(?=[=+\-@\t\r])")


def is_run(folder: Path) -> bool:
    return (folder / "scenario.toml").is_file()


def unguarded(cell: str) -> str:
    """A name without the mark that keeps a spreadsheet from taking it for a formula."""
    return GUARD.sub("", cell)


class Run:
    state: State

    def __init__(self, folder: Path) -> None:
        self.folder, self._tables = folder, dict[str, pd.DataFrame]()
        if not is_run(folder):
            why = "it has no scenario.toml" if folder.is_dir() else "there is no such folder"
            raise InputError(f"{folder} is not the folder of a run or a sweep: {why}.")
        # The progress first: it is removed only once the summary is there.
        self._files, self.state = folder / PROGRESS, "running"
        self.summary: dict[str, Any] = self._json("summary.json") or {}
        beat = _modified(self._files / "summary.json") or _modified(folder / "scenario.toml")
        if (folder / "summary.json").exists():
            self._files, self.state, self.summary = folder, "finished", read_summary(folder)
        elif has_died(self.summary, time.time() - beat):
            self.state = "died"

    @property
    def failed(self) -> bool:
        learns = self.settings.get("training.algorithm") != "none"
        return self.state == "finished" and has_failed(self.summary, learns)

    @cached_property
    def toml(self) -> str:
        try:
            return (self.folder / "scenario.toml").read_text(encoding="utf-8")
        except (OSError, ValueError) as error:
            raise _damaged(self.folder / "scenario.toml", error) from error

    @cached_property
    def settings(self) -> dict[str, Any]:
        """By dotted key. Not as a `Scenario`, since a value may have stood for a Python object."""
        try:
            sections = tomlkit.parse(self.toml).unwrap()
        except tomlkit.exceptions.TOMLKitError as error:
            raise _damaged(self.folder / "scenario.toml", error) from error
        flat: dict[str, Any] = {}
        for name, own in sections.items():
            flat |= {f"{name}.{k}": v for k, v in own.items()} if isinstance(own, Mapping) else {name: own}
        return flat

    @cached_property
    def map(self) -> dict[str, Any] | None:
        return self._json(MAP_FILE)

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """With the `megabytes` of models and updates that had arrived by each one's end."""
        rounds, sent = self.table("rounds"), self.table("transfers")
        if self.state != "finished":
            rounds = rounds.drop(columns=COLUMNS["epsilon"].split(), errors="ignore")
            rounds = rounds.join(self.table("epsilon"))
        own = sent[sent["link"] == self.link].sort_values("end")
        total = np.concatenate([[0], own["bytes"].to_numpy(float).cumsum()]) / 1e6
        ends, times = own["end"].to_numpy(float), rounds["simulated_seconds"].to_numpy(float)
        megabytes = total[np.searchsorted(ends, times, side="right")]
        if self.state != "finished":
            # The transfers are written less often than the rounds.
            megabytes[times > sent["end"].to_numpy(float).max(initial=0)] = np.nan
        return rounds.assign(megabytes=megabytes, metric=rounds.get("metric", np.nan))

    @property
    def link(self) -> str:
        """The one that models and updates are counted on. In the edge service, only RSUs learn."""
        return "backhaul" if self.settings.get("edge.mode") == "train" else "road"

    @cached_property
    def scores(self) -> dict[str, float]:
        """The last of each measure that the run has."""
        scores = {}
        for name in MEASURES:
            known = self.rounds[name].dropna()
            value = self.summary.get(name, known.iloc[-1] if len(known) else None)
            if value is not None:
                scores[name] = float(value)
        return scores

    def table(self, name: str) -> pd.DataFrame:
        """Empty if the folder has none."""
        if name not in self._tables:
            self._tables[name] = _table(self._files / f"{name}.csv", COLUMNS[name].split())
        return self._tables[name]

    def _json(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self._files / name).read_bytes()))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError) as error:
            raise _damaged(self._files / name, error) from error


def _table(path: Path, needed: list[str]) -> pd.DataFrame:
    numbers = [column for column in needed if column not in NAMES + WORDS]
    try:
        # Names are kept as written: a vehicle may be called NA or 007.
        table = pd.read_csv(
            path,
            dtype=dict.fromkeys(NAMES + WORDS, object),
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
        if missing := [column for column in needed if column not in table]:
            raise ValueError(f"it has no column {missing[0]}")
        for column in table.columns.intersection(list(NAMES)):
            names = table[column].fillna("")
            table[column] = names.map({name: unguarded(name) for name in names.unique()})
        return table.assign(**{column: pd.to_numeric(table[column]) for column in numbers})
    except FileNotFoundError:
        return pd.DataFrame(columns=needed).astype(dict.fromkeys(numbers, float))
    except (OSError, ValueError) as error:
        raise _damaged(path, error) from error


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is not as the run wrote it: {str(error).strip().rstrip('.')}.")
