"""Published values beside ours: the parts that a reproduction is made of."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

COLUMNS = ["claim", "source", "published", "ours", "interval", "note"]


@dataclass(frozen=True)
class Spread:
    """One of our figures, over the seeds or the repeats that have it."""

    mean: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, values: Iterable[float | None], scale: float = 1.0) -> "Spread | None":
        known = [scale * value for value in values if value is not None and math.isfinite(value)]
        return cls(math.fsum(known) / len(known), min(known), max(known), len(known)) if known else None

    def interval(self, form: str) -> str:
        """A single run has none: a width of zero would claim certainty."""
        return f"{self.low:{form}} to {self.high:{form}}" if self.count > 1 else ""


@dataclass(frozen=True)
class Row:
    case: str
    ours: Sequence[Spread | None]
    """One for each of the table's columns."""
    published: str = ""
    note: str = ""


@dataclass(frozen=True)
class Table:
    measure: str
    columns: Sequence[str]
    """The first is nearest to what the paper did, so only that one is paired with the published value."""
    rows: Sequence[Row]
    form: str = ".2f"


@dataclass(frozen=True)
class Plot:
    figure: dict[str, Any]
    points: pd.DataFrame
    """What it draws."""


@dataclass(frozen=True)
class Section:
    heading: str
    note: str
    """How all of its figures differ from the paper's."""
    tables: Sequence[Table] = ()
    plots: Mapping[str, Plot] = field(default_factory=dict)
    """By the name of the CSV file, less its suffix."""


def comparison(sections: Sequence[Section], source: str, caveat: str) -> pd.DataFrame:
    """A row for each of our figures. Each carries all its notes, because rows get quoted alone."""
    rows = []
    for section in sections:
        for table in section.tables:
            for row in table.rows:
                for place, (column, ours) in enumerate(zip(table.columns, row.ours, strict=True)):
                    published = "" if place else row.published
                    rows.append(
                        (
                            f"{table.measure}; {row.case}; {column}",
                            source if published else "",
                            published,
                            float(f"{ours.mean:.6g}") if ours else math.nan,
                            ours.interval(table.form) if ours else "",
                            " ".join(filter(None, (caveat, row.note, section.note))),
                        )
                    )
    return pd.DataFrame(rows, columns=COLUMNS)


def over_seeds(rows: pd.DataFrame, by: Sequence[str], measure: str) -> pd.DataFrame:
    groups = rows.dropna(subset=measure).groupby(list(by), sort=False)[measure]
    return groups.agg(mean="mean", low="min", high="max", runs="count").reset_index()
