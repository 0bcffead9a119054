"""The published forms that have no header, and are told apart by their number of columns."""

from pathlib import Path

import numpy as np

from learning.errors import InputError
from learning.headings import Wanted
from learning.tables import read_parts, read_table
from scenarios.recordings.rates import Rates, amounts, by_time
from scenarios.recordings.units import CHOICES, UNITS

PACKET_BYTES = 1500
BIN_MS = 100
"""Single milliseconds hold a burst or nothing, and would make a hundred times the intervals."""
LONGEST_MS = 7 * 86_400_000
LONGEST_STEP, TOP_MBPS = 60.0, 1000.0
"""If most of two bare columns are beyond these, they are unlikely to be seconds and Mbit/s."""
ADVICE = "If it is another table, give it a header such as time,rate_mbps, or set radio.columns."


def read_mahimahi(path: Path) -> Rates:
    """Each line is a millisecond at which one packet can pass. The last is the recording's length."""
    parts, last = [], 0.0
    for table in read_parts(path, _numbered(stamp=1)):
        stamps = table.numbers("stamp")[:, 0]
        if (bad := (np.diff(stamps, prepend=last) < 0) | (stamps % 1 > 0) | (stamps > LONGEST_MS)).any():
            raise table.error(
                table.cells.index[int(bad.argmax())],
                "stamp",
                "is not Mahimahi's: whole milliseconds from the start, in order, for at most a week. "
                "A list of rates needs a column of times and a header, such as time,rate_mbps",
            )
        # A packet on an edge belongs to the interval that ends there.
        parts.append(np.unique(np.maximum(stamps - 1, 0).astype(int) // BIN_MS, return_counts=True))
        last = stamps[-1]
    if not last:
        raise InputError(f"{path} lasts no time: every stamp is 0.")
    edges = np.append(BIN_MS * np.arange(max(last // BIN_MS, 1)), last)
    bins, counts = np.concatenate(parts, axis=1)
    packets = np.bincount(np.minimum(bins, len(edges) - 2), counts)
    return Rates(edges / 1000, 1000 * PACKET_BYTES * packets / np.diff(edges))


def read_byte_log(path: Path) -> Rates:
    """Ghent's `epoch elapsed_ms lat lon bytes interval_ms`: the bytes that came since the row before."""
    table = read_table(path, _numbered(elapsed=2, bytes=5, interval=6))
    rows = np.column_stack([amounts(table, column) for column in table.cells.columns])
    takes_time = rows[:, 2].round(6) > 0
    elapsed, received, interval = np.unique(rows[np.isfinite(rows).all(axis=1) & takes_time], axis=0).T
    if len(elapsed) < 2 or np.median(np.abs(np.diff(elapsed) / interval[1:] - 1)) > 0.01:
        raise InputError(f"{path} has six columns, but the sixth is not the step of the second. {ADVICE}")
    return Rates(np.append(0, np.cumsum(interval)) / 1000, 1000 * received / interval)


def read_pairs(path: Path, units: str | None) -> Rates:
    """`seconds Mbit/s`, made from byte logs, so that each rate is of the interval that ends at its row."""
    table = read_table(path, _numbered(time=1, rate=2))
    seconds, rates = by_time(table.numbers("time", gaps=True)[:, 0], amounts(table, "rate"))
    if len(seconds) < 2:
        raise InputError(f"{path} lasts no time: it needs rows at two times.")
    if (step := np.median(np.diff(seconds))) > LONGEST_STEP:
        raise InputError(
            f"{path}: times that are {step:g} apart could be seconds or milliseconds. "
            "Give it a header such as time_s,rate_mbps or time_ms,rate_kbps."
        )
    if not units and (usual := np.median(rates)) > TOP_MBPS:
        raise InputError(
            f"{path}: rates around {usual:g} are hardly Mbit/s. Set radio.units to one of {CHOICES}."
        )
    return Rates(seconds - seconds[0], rates[1:] * UNITS[units or "mbit/s"])


def _numbered(**columns: int) -> Wanted:
    return Wanted({}, [list(columns)], columns, columns, "radio.columns")
