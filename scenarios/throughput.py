"""A link's measured throughput in both directions, from a recording of any form."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

import numpy as np

from learning.arrays import Array
from learning.dates import Order
from learning.errors import InputError, nearest
from learning.files import reported
from learning.tables import bare_width
from scenarios.recordings import bare
from scenarios.recordings.headed import read_headed
from scenarios.recordings.rates import Rates
from scenarios.recordings.units import UNITS
from scenarios.tracks import FOREVER

COLUMNS = ("time", "down", "up")
MAX_INTERVALS = 10_000_000


@dataclass(frozen=True)
class Throughput:
    time: Array
    """n + 1 ascending edges in seconds, from 0. The last is the recording's length."""
    down: Array
    """n rates in bytes a second, one for each interval."""
    up: Array


@reported()
def read_throughput(
    path: Path,
    upload_path: Path | None = None,
    columns: Mapping[str, str | int] | None = None,
    units: str | None = None,
    dates: str | None = None,
) -> Throughput:
    chosen = dict(columns or {})
    choices = [("units", units, UNITS), ("dates", dates, get_args(Order))]
    for setting, value, known in [*choices, *(("columns", name, COLUMNS) for name in chosen)]:
        if value is not None and value not in known:
            raise InputError(f'radio.{setting} cannot have "{value}". {nearest(value, known)}')

    def read(file: Path, without: str = "") -> tuple[Rates, Rates]:
        own = {name: column for name, column in chosen.items() if name != without}
        return _read(file, own, units, cast(Order | None, dates))

    if not upload_path:
        path, upload_path = _siblings(path)
    if upload_path:
        down, up = read(path, without="up")[0], read(upload_path, without="down")[1]
    else:
        down, up = read(path, without="up" if chosen.get("up") == chosen.get("down") else "")
    for file, direction, rates in ((path, "down", down), (upload_path or path, "up", up)):
        if not (np.isfinite(rates.rate).all() and np.diff(rates.time).min() > 0 and rates.length < FOREVER):
            raise InputError(
                f"{file} spans more than 30 years, or has a step that takes no time. "
                "Are all its times in the same units?"
            )
        if not rates.rate.any():
            raise InputError(
                f"{file}: every {direction}link rate is 0, so nothing could be sent. "
                f"Name another column in radio.columns.{direction}, or use another recording."
            )
    return _together(down, up)


def _siblings(path: Path) -> tuple[Path, Path | None]:
    """Mahimahi keeps a link as X.down and X.up."""
    name = path.name.removesuffix(".gz")
    stem, _, direction = name.rpartition(".")
    if other := {"down": "up", "up": "down"}.get(direction):
        for sibling in (path.with_name(f"{stem}.{other}{packed}") for packed in ("", ".gz")):
            if sibling.is_file():
                return (path, sibling) if other == "up" else (sibling, path)
    return path, None


def _read(
    path: Path, chosen: Mapping[str, str | int], units: str | None, order: Order | None
) -> tuple[Rates, Rates]:
    match bare_width(path):
        case 1:
            rates = bare.read_mahimahi(path)
        case 2 if not chosen:
            rates = bare.read_pairs(path, units)
        case 6 if not chosen:
            rates = bare.read_byte_log(path)
        case _:
            return read_headed(path, chosen, units, order)
    return rates, rates


def _together(down: Rates, up: Rates) -> Throughput:
    """On the edges of both. The shorter recording starts over until the longer one ends."""
    if np.array_equal(down.time, up.time):
        return Throughput(down.time, down.rate, up.rate)
    length, starts = max(down.length, up.length), []
    for rates in (down, up):
        laps = np.ceil(length / rates.length)
        if laps * len(rates.rate) > MAX_INTERVALS:
            raise InputError(
                f"radio.path lasts {down.length:g} s and radio.upload_path {up.length:g} s. "
                "Use recordings of more similar length."
            )
        starts.append((rates.length * np.arange(laps)[:, None] + rates.time[:-1]).ravel())
    # Rounded, so that edges which differ only by float error are one.
    edges = np.unique(np.minimum(np.concatenate([*starts, [length]]), length).round(9))
    middles = (edges[:-1] + edges[1:]) / 2
    down_rate, up_rate = (
        rates.rate[np.searchsorted(rates.time, middles % rates.length, side="right") - 1]
        for rates in (down, up)
    )
    return Throughput(edges, down_rate, up_rate)
