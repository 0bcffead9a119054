"""A table's readings, placed on a regular grid of time. Only the slots that hold one are stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd

from learning.arrays import Array
from learning.dates import Order, Times, read_times
from learning.errors import InputError
from learning.tables import Table
from learning.tabular.labels import read_groups

DAY = 86_400_000
WEEK = 7 * DAY
USUAL_STEPS = np.array(
    [unit * count for unit in (1000, 60_000) for count in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)]
    + [3_600_000 * count for count in (1, 2, 3, 4, 6, 8, 12, 24, 168)]
)
JITTER = 0.3
"""How far a stamp may lie from its slot, in steps."""


@dataclass(frozen=True)
class Readings:
    """Sorted by group, then time."""

    names: list[str]
    group: Array
    slot: Array
    """Steps since 1970."""
    value: Array
    line: Array
    times: Times
    step: int
    """In milliseconds."""

    def before(self, group: Array, slot: Array, lags: Sequence[int]) -> Array:
        """For each group and slot, the reading that many steps earlier, or NaN: a column for each lag."""
        first = self.slot.min() - max(lags)
        stride = self.slot.max() + 2 - first
        held = self.group * stride + self.slot - first
        wanted = (group * stride + slot - first)[:, None] - np.array(lags)
        found = np.searchsorted(held, wanted).clip(max=len(held) - 1)
        return np.where(held[found] == wanted, self.value[found], np.nan)


def read_readings(
    table: Table, target: str, time: str, group: str | None, order: Order | None, step: int | None = None
) -> Readings:
    times = read_times(table, time, order)
    names, groups = read_groups(table, group)
    values = table.numbers(target, gaps=True)[:, 0]
    rows = pd.DataFrame({"group": groups, "ms": times.ms, "value": values, "line": table.cells.index})
    rows = rows.dropna().sort_values(["group", "ms", "line"])
    if rows.empty:
        raise InputError(f"{table.path}: the column {target} holds no readings.")
    step = step or _step(table, rows)
    steps = rows["ms"] / step - _phase(rows, step)
    rows["slot"] = steps.round().astype(np.int64)
    if len(astray := rows["line"][(steps - rows["slot"]).abs() > JITTER]):
        raise table.error(
            astray.min(), time, f"falls between the steps of {span(step)}. Give readings at regular times"
        )
    rows = rows.drop_duplicates(["group", "slot", "value"])
    if len(clash := rows["line"][rows.duplicated(["group", "slot"], keep=False)]):
        advice = "Keep one" if group else "Keep one, or set data.group if the file holds several series"
        raise table.error(
            clash.iloc[1],
            time,
            f"repeats the time of line {clash.iloc[0]} with another value of {target}. {advice}. "
            "If the clocks went back, write the times with their offsets",
        )
    column = {name: rows[name].to_numpy() for name in ("group", "slot", "value", "line")}
    return Readings(names, times=Times(rows["ms"].to_numpy(), times.utc, times.order), step=step, **column)


def span(ms: int) -> str:
    return str(timedelta(milliseconds=ms)).removesuffix(", 0:00:00")


def _step(table: Table, rows: pd.DataFrame) -> int:
    """The shortest interval that is common: gaps make longer ones."""
    intervals = rows.groupby("group")["ms"].diff()
    intervals = intervals[intervals > 0]
    if intervals.empty:
        raise InputError(f"{table.path} has no series with readings at two different times.")
    rough = float(intervals[intervals <= 1.6 * intervals.quantile(0.2)].median())
    if rough > 1.1 * WEEK:
        raise InputError(f"{table.path}: readings are {rough / DAY:.0f} days apart. The limit is a week.")
    usual = int(USUAL_STEPS[np.abs(USUAL_STEPS / rough - 1).argmin()])
    return usual if abs(usual / rough - 1) < 0.08 else round(rough)


def _phase(rows: pd.DataFrame, step: int) -> Array:
    """How far into a step each row's group takes its readings. Just before a step counts as that step."""
    turn = 2 * np.pi * (rows["ms"].to_numpy() % step) / step
    sin, cos = (np.bincount(rows["group"], wave(turn)) for wave in (np.sin, np.cos))
    phase: Array = ((np.arctan2(sin, cos) / (2 * np.pi) + 0.11) % 1 - 0.11)[rows["group"]]
    return phase
