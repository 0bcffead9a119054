"""Tables of times and rates: users' own, and G-NetTrack's, which Raca et al.'s 4G and 5G drives are."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from learning import dates
from learning.arrays import Array
from learning.errors import InputError
from learning.headings import Wanted, folded
from learning.tables import Table, read_table
from scenarios.recordings.rates import Rates, amounts, by_time
from scenarios.recordings.units import UNIT, scale

HEADINGS = {
    "time": (
        *dates.HEADINGS["time"],
        *("elapsed", "elapsed s", "elapsed ms", "elapsed time", "time sec", "time seconds", "timestamp s"),
        *("second", "sec", "secs", "t s", "t ms", "ms"),
    ),
    "date": dates.HEADINGS["date"],
    "state": ("state",),
    "direction": ("direction",),
}
RATE = "(avg|average|mean)?(throughput|goodput|tput|thr|bitrate|datarate|rate|bandwidth|bw|capacity)"
DOWN, UP = "(download|downlink|downstream|down|dl|rx)", "(upload|uplink|upstream|up|ul|tx)"
PATTERNS = {
    "down": (
        f"({DOWN}({RATE}|speed)?|({RATE}|speed){DOWN})(in)?({UNIT})?|{UNIT}{DOWN}",
        # A speed with no unit and no direction is the vehicle's.
        f"({RATE}|speed)?(in)?{UNIT}",
        RATE,
    ),
    "up": (f"({UP}({RATE}|speed)?|({RATE}|speed){UP})(in)?({UNIT})?|{UNIT}{UP}",),
}
NEEDS = (("time", "down"), ("time", "up"))
ACK_SHARE = 0.1
"""TCP's acknowledgements are a few hundredths of what they acknowledge."""
PAUSE_SECONDS, PAUSE_STEPS = 60.0, 10


def read_headed(
    path: Path, chosen: Mapping[str, str | int], units: str | None, order: dates.Order | None
) -> tuple[Rates, Rates]:
    """The downlink and the uplink."""
    table = read_table(path, Wanted(HEADINGS, NEEDS, ("down", "up"), chosen, "radio.columns", PATTERNS))
    if "direction" in table.cells and table.cells["direction"].str.match(r"(?i)up|ul").nunique() > 1:
        raise InputError(f"{path} has rows for both directions. Move the uplink's to radio.upload_path.")
    table = table.only(~table.gaps("time"))
    is_gnettrack = _is_gnettrack(table)
    if is_gnettrack and "state" in table.cells:
        # An idle phone asked for nothing, so its zero says nothing about the link.
        table = table.only((table.cells["state"].str.upper() != "I").to_numpy())
    names = [name for name in PATTERNS if name in table.cells and not table.gaps(name).all()]
    if not names or any(name in chosen and name not in names for name in PATTERNS):
        raise InputError(f"{path} has no row with a time and a measured rate. Check radio.columns.")
    seconds, _ = dates.read_seconds(table, order, "radio.dates")
    edges, found = _edges(table, seconds), {}
    for name in names:
        heading = table.headings.get(name) or f"column {chosen[name]}"
        unit = scale(path, heading, units, usual="kbit/s" if is_gnettrack else None)
        found[name] = Rates(edges, unit * by_time(seconds, amounts(table, name))[1])
    if is_gnettrack:
        busiest = max(rates.mean for rates in found.values())
        names = [name for name in names if name in chosen or found[name].mean >= ACK_SHARE * busiest]
    return found[names[0]], found[names[-1]]


def _is_gnettrack(table: Table) -> bool:
    is_named = any(re.fullmatch(r"[du]l.?bitrate", folded(heading)) for heading in table.headings.values())
    return bool(is_named and ("state" in table.cells or table.cells["time"].str.match(r"[\d.]{10}_").any()))


def _edges(table: Table, seconds: Array) -> Array:
    """A rate holds from its row until the next, and the last for one usual step."""
    steps = np.diff(times := np.unique(seconds))
    if not len(steps) and len(seconds) > 1:
        raise InputError(f"{table.path} has the same time in every row. Check radio.columns.time.")
    usual = float(np.quantile(steps, 0.5, method="lower")) if len(steps) else 1.0
    is_counted = dates.is_count(table.cells["time"]) and times[-1] < 1e8
    if is_counted and times[0] > 30_000 and usual < 0.001:
        raise InputError(
            f"{table.path}: has a spreadsheet saved the times as day numbers? Format them as dates."
        )
    # Times from 0 may be a schedule of changes, but a long gap on a wall clock is a logger that was off.
    if not is_counted:
        steps[steps > max(PAUSE_SECONDS, PAUSE_STEPS * usual)] = usual
    return np.cumsum(np.concatenate([[0], steps, [usual]]))
