"""A table's column of times, in the usual spellings."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from learning.arrays import Array
from learning.errors import InputError
from learning.headings import folded
from learning.tables import Table

Order = Literal["day-first", "month-first"]

HEADINGS = {
    "time": (
        *("timestep time", "timestamp", "datetime", "time", "gps time", "utc time", "time utc", "epoch"),
        *("unix time", "unix timestamp", "recorded at", "recorded at time", "timestep", "ts", "t"),
        *("seconds", "time s", "timestamp ms", "time ms", "epoch ms", "utc", "date"),
    ),
    "date": ("date", "day", "gps date", "utc date"),
}
MONTHS = "january february march april may june july august september october november december"
MONTH_NUMBERS = {name[:n]: number for number, name in enumerate(MONTHS.split(), 1) for n in (3, 4, 9)}
COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?=[t _-]?(?:[0-2]\d(?:[0-5]\d){0,2})?(?!\d))[t _-]?"
STAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,\s]+)?"
    r"(?P<date>(?:\d{1,4}|[a-z]+)(?:st|nd|rd|th)?[-/.,\s]+(?:\d\d?|[a-z]+)(?:st|nd|rd|th)?[-/.,\s]+\d{1,4})"
    r"(?!\d)\.?(?:t|\sat\s|[-,_:\s]*)(?P<clock>.*)$"
)
DATE = r"^(\d+|[a-z]+)(?:st|nd|rd|th)?\W+(\d+|[a-z]+)(?:st|nd|rd|th)?\W+(\d+)"
CLOCK = (
    r"^(?:(?P<hour>\d\d?)(?:[:.h]?(?P<minute>[0-5]\d)(?:[:.]?(?P<second>[0-5]\d(?:[.,]\d+)?))?)?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?)?"
    r"\s*(?P<utc>z|utc|gmt)?\s*(?:(?P<sign>[+-])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?)?(?P<end>)$"
)
EPOCH = r"\d{9,19}(?:[.,]\d*)?|\d\.\d{8,}e\+?\d\d?"
ZEROED = str.maketrans("123456789", "0" * 9)
ISO_SHAPE = r"0000-00-00[T ]00:00(:00(\.0{1,9})?)?(?P<zone>Z|[+-]00:?00)?"

COUNT = r"[-+\u2212]?(?:\d*|\d{1,3}(?:[.,'\s]\d{3})+)(?:[.,]\d*)?(?:[eE][+-]?\d+)?"
ELAPSED = r"^(?:(\d{1,9}):)?(\d{1,9}):([0-5]\d):([0-5]\d(?:\.\d+)?)$"


class OrderError(InputError):
    """Dates that read as well with the day first as with the month first."""


@dataclass(frozen=True)
class Times:
    ms: Array
    """Milliseconds since 1970, as int64."""
    utc: bool
    """Whether the file tied them to UTC. If not, they are as its clock read."""
    order: Order | None
    """Which of day and month came first, in a file whose dates leave that to the reader."""


def read_times(table: Table, column: str, order: Order | None = None, setting: str = "data.dates") -> Times:
    cells = table.cells[column]
    codes, distinct = pd.factorize(cells.to_numpy())
    if iso := _iso_times(distinct):
        return Times(iso.ms[codes], iso.utc, order)
    text = _tidied(distinct)

    def refuse(bad: Array, problem: str, kind: type[InputError] = InputError) -> None:
        if bad.any():
            raise kind(*table.error(cells.index[int(bad[codes].argmax())], column, problem).args)

    # Ten digits can be an hour such as 2015110100, but a run of epoch seconds cannot all be.
    counted = text.str.fullmatch(EPOCH).to_numpy(bool)
    if counted.mean() > 0.5 and text.str.match(COMPACT).mean() < 0.9:
        refuse(~counted, "is not a count of seconds since 1970, as the other times are")
        return Times(_since_1970(text)[codes], utc=True, order=None)
    refuse(
        text.str.fullmatch(r"\d{5}([.,]\d+)?|\d[.,]\d+e\+\d+").to_numpy(bool),
        "is a time that a spreadsheet has saved as a short number. Format the column as dates",
    )
    parts = _groups(STAMP, text.str.replace(COMPACT, _dashed, regex=True)).fillna("")
    clock, utc = _clock(parts["clock"])
    days = _days(parts["date"])
    unreadable = np.isnan(clock) | np.isnan(list(days.values())).all(axis=0)
    refuse(unreadable, "is not a date. Write it like 2024-01-31 17:00")
    if utc.any():
        refuse(~utc & (parts["clock"] != "").to_numpy(), "has no offset from UTC, though other times do")
    if order is None and not np.array_equal(days["day-first"], days["month-first"]):
        order = "day-first" if _valid(days["day-first"]) >= _valid(days["month-first"]) else "month-first"
        if _valid(days[order]) == _valid(days["year-first"]) == len(text):
            refuse(
                (days["year-first"] != days[order]) & (np.ptp(days["year-first"]) < np.ptp(days[order])),
                "could begin with its year. Write years with four digits",
            )
        if _valid(days["day-first"]) == _valid(days["month-first"]) == len(text):
            refuse(
                days["day-first"] != days["month-first"],
                f'could have the day or the month first. Set {setting} to "day-first" or "month-first", '
                "or write dates like 2024-01-31",
                OrderError,
            )
    chosen = days[order or "day-first"]
    refuse(np.isnan(chosen), f"is not a {order} date" if order else "is not a date")
    return Times(np.rint(chosen * 86_400_000 + clock).astype(np.int64)[codes], bool(utc.any()), order)


def read_seconds(table: Table, order: Order | None, setting: str) -> tuple[Array, Order | None]:
    """From the `time` column, and `date` if there is one: counts, times of day or dates."""
    cells = table.cells
    counted, clocked = is_count(cells["time"]), is_clock(cells["time"])
    if "date" in cells and (clocked or (counted and cells["time"].str.fullmatch(r"\d{6}(\.\d+)?").all())):
        table = replace(table, cells=cells.assign(time=cells["date"] + " " + cells["time"]))
    elif clocked:
        return read_clock(table, "time"), order
    elif counted:
        counts = table.numbers("time")[:, 0]
        # Since 1970, a count of 12 digits or more is of milli-, micro- or nanoseconds.
        thousands = np.searchsorted([1e11, 1e14, 1e17], np.median(counts))
        in_ms = folded(table.headings.get("time", "")).rstrip(")]").endswith("ms")
        return counts / 1000.0 ** max(int(thousands), in_ms), order
    times = read_times(table, "time", order, setting)
    return times.ms / 1000, times.order


def is_count(cells: "pd.Series[str]") -> bool:
    """Whether most of the first cells are plain numbers, and not dates such as 20240131170000."""
    first = cells.iloc[:100]
    compact = first.str.match(COMPACT) & first.str.fullmatch(r"\d{12}|\d{14}(?:\.\d+)?")
    return bool(first.str.fullmatch(COUNT).mean() > 0.5 and not compact.all())


def is_clock(cells: "pd.Series[str]") -> bool:
    """Whether most of the first cells are times with no date."""
    return bool(cells.iloc[:100].str.match(r"\d+:\d\d").mean() > 0.5)


def read_clock(table: Table, column: str) -> Array:
    """Seconds from times of day, or from the [days:]hours:minutes:seconds of a simulation."""
    codes, distinct = pd.factorize(table.cells[column])
    text = _tidied(distinct).str.replace(",", ".")
    days, *rest = _groups(ELAPSED, text).astype(float).to_numpy().T
    elapsed = 86_400 * np.nan_to_num(days) + np.array([3600, 60, 1]) @ np.array(rest)
    seconds: Array = np.where(np.isnan(elapsed), _clock(text)[0] / 1000, elapsed)[codes]
    if np.isnan(seconds).any():
        line = table.cells.index[int(np.isnan(seconds).argmax())]
        raise table.error(line, column, "is not a time. Write it like 17:00:30")
    return seconds


def _iso_times(cells: Array) -> Times | None:
    """Stamps as programs write them, which pandas reads many times faster. None if there is any other."""
    shapes = set("\t".join(cells).translate(ZEROED).split("\t"))
    found = [re.fullmatch(ISO_SHAPE, shape) for shape in shapes]
    if not all(found) or len(zoned := {bool(own and own["zone"]) for own in found}) > 1:
        return None
    times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    if times.hasnans:
        return None
    return Times(times.round("ms").as_unit("ms").astype(np.int64).to_numpy(), zoned.pop(), None)


def _tidied(cells: Iterable[str]) -> "pd.Series[str]":
    return pd.Series([" ".join(cell.lower().split()) for cell in cells], dtype=str)


def _dashed(compact: re.Match[str]) -> str:
    return "-".join(compact.groups()) + " "


def _groups(pattern: str, text: "pd.Series[str]") -> pd.DataFrame:
    """As `str.extract`, which takes three times as long."""
    form = re.compile(pattern, re.ASCII)
    unmatched = (None,) * form.groups
    rows = [found.groups() if found else unmatched for found in map(form.match, text.to_numpy())]
    return pd.DataFrame(rows, columns=list(form.groupindex) or None, dtype=object)


def _valid(days: Array) -> int:
    return int(np.isfinite(days).sum())


def _since_1970(text: "pd.Series[str]") -> Array:
    """Seconds, or milli-, micro- or nanoseconds: only one of them gives a year from 1973 to 5138."""
    counts = text.str.replace(",", ".").to_numpy(float)
    thousands = np.clip((np.log10(np.maximum(counts, 1)) - 8) // 3, 0, 3)
    ms: Array = np.rint(counts * 1000 ** (1 - thousands)).astype(np.int64)
    return ms


def _clock(text: "pd.Series[str]") -> tuple[Array, Array]:
    """Milliseconds from midnight, less any offset, or NaN; and which times are tied to UTC."""
    codes, distinct = pd.factorize(text)
    parts = _groups(CLOCK, pd.Series(distinct, dtype=str).str.replace(",", "."))
    hour, minute, second, hours, minutes = (
        parts[["hour", "minute", "second", "hours", "minutes"]].astype(float).fillna(0).to_numpy().T
    )
    halved = parts["half"].notna().to_numpy()
    sound = parts["end"].notna().to_numpy() & (hour <= np.where(halved, 12, 23 + (minute + second == 0)))
    hour = np.where(halved, hour % 12 + 12 * (parts["half"] == "p"), hour)
    offset = np.where(parts["sign"] == "-", -1, 1) * (60 * hours + minutes)
    ms = np.where(sound, 1000 * (60 * (60 * hour + minute - offset) + second), np.nan)
    return ms[codes], parts[["utc", "sign"]].notna().any(axis=1).to_numpy()[codes]


def _days(text: "pd.Series[str]") -> dict[str, Array]:
    """Days since 1970, or NaN, under each order that a date of three short numbers could have."""
    codes, distinct = pd.factorize(text)
    days = {}
    for order in ("day-first", "month-first", "year-first"):
        spelt = pd.Series([_iso(date, order) for date in distinct], dtype=str)
        dates = pd.to_datetime(spelt, format="%Y-%m-%d", errors="coerce")
        since = dates.to_numpy().astype("datetime64[D]").astype(np.int64)
        days[order] = np.where(dates.isna(), np.nan, since)[codes]
    return days


def _iso(date: str, order: str) -> str:
    if not (found := re.match(DATE, date)):
        return ""
    a, b, c = found.groups()
    if a.isalpha() or (order == "month-first" and len(a) <= 2 and b.isdigit()):
        month, day, year = a, b, c
    elif len(a) > 2 or (order == "year-first" and len(c) <= 2):
        year, month, day = a, b, c
    else:
        day, month, year = a, b, c
    if len(year) == 2:
        year = ("19" if year >= "69" else "20") + year
    return f"{year}-{MONTH_NUMBERS.get(month, month)}-{day}"
