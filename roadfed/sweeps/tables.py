"""A sweep's tables: its runs, their means, and their rounds."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from roadfed.result import SUMMARY_KEYS
from roadfed.sweeps.folder import Record
from roadfed.sweeps.grid import Grid, Run

CONFIDENCE = 0.95
NOT_FIGURES = ("seed", "format_version", "outputs")

Records = Mapping[str, Record]
"""By the run's identity."""


def row(run: Run, record: Record) -> dict[str, Any]:
    cells = {**run.case.labels, "seed": run.seed, "folder": record.folder, "status": record.status}
    summary = dict.fromkeys(SUMMARY_KEYS.split()) | record.summary
    # Forecast errors get columns of their own, and so means. The other nested keys differ from run to run.
    errors = {f"errors.{name}": error for name, error in (summary.pop("errors") or {}).items()}
    flat = {key: json.dumps(own) if isinstance(own, dict | list) else own for key, own in summary.items()}
    return cells | flat | errors


def runs(grid: Grid, records: Records) -> pd.DataFrame:
    return _frame([row(run, records[run.identity]) for run in grid.runs])


def means(grid: Grid, table: pd.DataFrame) -> pd.DataFrame:
    """Over the runs of `table` that are done. An interval is Student's, for the mean over seeds."""
    done, case = table["status"] == "done", np.arange(len(table)) // len(grid.seeds)
    figures = table.drop(columns=[*grid.keys, *NOT_FIGURES]).select_dtypes("number").astype(float)
    groups = figures.where(done, axis=0).groupby(case)
    count, mean, std = groups.count(), groups.mean(), groups.std()
    half = std / np.sqrt(count) * stdtrit(count.to_numpy(float) - 1, (1 + CONFIDENCE) / 2)
    parts = {"mean": mean, "std": std, "low": mean - half, "high": mean + half}
    columns = {f"{name}_{part}": own[name] for name in figures for part, own in parts.items()}
    cases = table[grid.keys].iloc[:: len(grid.seeds)].reset_index(drop=True)
    return pd.concat([cases, pd.DataFrame({"n": done.groupby(case).sum(), **columns})], axis=1)


def rounds(grid: Grid, table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Those of failed runs too, as far as they came."""
    files = {number: folder / name / "rounds.csv" for number, name in table["folder"].dropna().items()}
    read = {n: pd.read_csv(file) for n, file in files.items() if file.exists()}
    labels = table[[*grid.keys, "seed"]]
    if not (parts := {number: own for number, own in read.items() if len(own)}):
        return labels.iloc[:0].assign(round=0)
    return labels.join(pd.concat(parts).droplevel(1), how="inner").reset_index(drop=True)


def _frame(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    def column(cells: list[Any]) -> "pd.Series[Any]":
        # Or one empty cell would turn whole numbers into floats.
        has_gaps = set(map(type, cells)) == {int, type(None)}
        return pd.Series(cells, dtype="Int64") if has_gaps else pd.Series(cells)

    names = dict.fromkeys(name for own in rows for name in own)
    return pd.DataFrame({name: column([own.get(name) for own in rows]) for name in names})
