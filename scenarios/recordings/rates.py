"""The rate of one direction over time, and the columns that it is read from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from learning.arrays import Array
from learning.tables import Table


@dataclass(frozen=True)
class Rates:
    time: Array
    """The edges of the intervals in seconds, from 0."""
    rate: Array
    """Bytes a second, in each interval."""

    @property
    def length(self) -> float:
        return float(self.time[-1])

    @property
    def mean(self) -> float:
        return float(np.average(self.rate, weights=np.diff(self.time)))


def amounts(table: Table, column: str) -> Array:
    """Numbers that cannot be negative. A missing one is NaN."""
    values = table.numbers(column, gaps=True)[:, 0]
    if (values < 0).any():
        line = table.cells.index[int((values < 0).argmax())]
        raise table.error(line, column, "is negative. Leave the cell empty if nothing was measured")
    return values


def by_time(seconds: Array, rates: Array) -> tuple[Array, Array]:
    """Each distinct time in order, with the mean of its rates. Where it has none, the last one holds."""
    means = pd.Series(rates).groupby(seconds).mean().ffill().bfill()
    return means.index.to_numpy(float), means.to_numpy(float)
