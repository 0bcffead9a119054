"""A run as its folder has it, finished or not. Nothing outside the folder is read."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from learning.documents import parse_toml, read_json
from learning.errors import InputError
from learning.files import open_bytes
from learning.text import read_text
from roadfed import stored
from roadfed.endings import has_failed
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
    "vehicles": "vehicle attacker",
    "classes": "class records precision recall f1",
    "confusion": "actual predicted records",
    "relevance": "epsilon",
    "groups": "group model",
    "predictions": "seconds",
    "rewards": "reward",
    "epsilon": "epsilon epsilon_realised",
}
FURTHER_NUMBERS = ("accuracy", "metric", "level", "validation_loss", "epsilon", "epsilon_realised")
COUNTS = ("round", "bytes", "offset", "class", "records", "actual", "predicted")
TIMES = ("simulated_seconds", "start", "end", "seconds")
FRACTIONS = ("accuracy", "attack_success_rate", "precision", "recall", "f1")
LARGEST = 2.0**53
MAX_RUN_TABLE_BYTES = 16 * 2**30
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
        self.summary: dict[str, Any] = self._json("summary.json", stored.Progress) or {}
        beat = _modified(self._files / "summary.json") or _modified(folder / "scenario.toml")
        if (folder / "summary.json").exists():
            self._files, self.state, self.summary = folder, "finished", stored.finished_summary(folder)
        elif has_died(self.summary, time.time() - beat):
            self.state = "died"

    @property
    def failed(self) -> bool:
        learns = self.settings.get("training.algorithm") != "none"
        return self.state == "finished" and has_failed(self.summary, learns)

    @cached_property
    def toml(self) -> str:
        """A script's overrides can make it longer than a scenario file may be."""
        return read_text(self.folder / "scenario.toml")

    @cached_property
    def settings(self) -> dict[str, Any]:
        path = self.folder / "scenario.toml"
        return stored.by_dotted_key(parse_toml(self.toml, path), path)

    @cached_property
    def map(self) -> dict[str, Any] | None:
        return self._json(MAP_FILE, stored.Map)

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

    def _json(self, name: str, kind: type[stored.Stored]) -> dict[str, Any] | None:
        with _unless_absent():
            stored.checked(kind, values := read_json(self._files / name), self._files / name)
            return values
        return None


@contextmanager
def _unless_absent() -> Iterator[None]:
    """A run removes its progress as it ends, so to look for a file first would not do."""
    try:
        yield
    except InputError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise


def _table(path: Path, needed: list[str]) -> pd.DataFrame:
    with _unless_absent(), open_bytes(path, MAX_RUN_TABLE_BYTES) as file:
        try:
            # Names are kept as written: a vehicle may be called NA or 007.
            table = pd.read_csv(
                file,
                dtype=dict.fromkeys(NAMES + WORDS, object),
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            )
            return _typed(table, needed)
        except (ValueError, OverflowError) as error:
            raise stored.damaged(path, error) from error
    numbers = [column for column in needed if column not in NAMES + WORDS]
    return pd.DataFrame(columns=needed).astype(dict.fromkeys(numbers, float))


def _typed(table: pd.DataFrame, needed: list[str]) -> pd.DataFrame:
    if missing := [column for column in needed if column not in table]:
        raise ValueError(f"it has no column {missing[0]}")
    if not isinstance(table.index, pd.RangeIndex):
        raise ValueError("its rows have more cells than its header")
    for column in table.columns.intersection([*needed, *NAMES, *FURTHER_NUMBERS]):
        if column in NAMES:
            names = table[column].fillna("")
            table[column] = names.map({name: unguarded(name) for name in names.unique()})
        elif column not in WORDS:
            table[column] = _numbers(column, table[column])
    return table


def _numbers(column: str, cells: "pd.Series[Any]") -> "pd.Series[Any]":
    values = pd.to_numeric(cells, errors="coerce").to_numpy(float)
    kind: type
    if column == "attacker":
        sound, kind = np.isin(values, (0, 1)), bool
    elif column in COUNTS:
        sound, kind = (values >= 0) & (values <= LARGEST) & (values == np.floor(values)), np.int64
    elif column in TIMES:
        sound, kind = np.abs(values) <= LARGEST, float
    elif column in FRACTIONS:
        sound, kind = (np.abs(values) <= 1 + 1e-6) | cells.isna().to_numpy(), float
    else:
        sound, kind = ~np.isnan(values) | cells.isna().to_numpy(), float
    if not sound.all():
        row = int(sound.argmin())
        raise ValueError(f'{column} is "{cells.iloc[row]!s:.40}" in line {row + 2}'.replace('"nan"', "empty"))
    return pd.Series(values.astype(kind))


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
