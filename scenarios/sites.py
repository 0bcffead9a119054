"""Where the RSUs stand."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from learning.arrays import Array
from learning.errors import InputError
from learning.headings import Wanted
from learning.tables import Table, read_table
from rsu_edge.settings import MAX_RSUS, RsuSettings
from scenarios import coordinates
from scenarios.coordinates import DEGREES, METRES
from scenarios.frame import Frame
from scenarios.tracks import FOREVER, Tracks

DEFAULT_COUNT = 20
HEADINGS = {"id": ("id", "rsu id", "site id", "rsu", "site", "name"), **coordinates.HEADINGS}


@dataclass(frozen=True)
class Sites:
    names: list[str]
    xy: Array

    @classmethod
    def numbered(cls, xy: Array) -> "Sites":
        return cls([f"r{number:0{len(str(len(xy) - 1))}}" for number in range(len(xy))], xy)


def read_sites(settings: RsuSettings, tracks: Tracks | None = None, is_made_up: bool = False) -> Sites:
    """In the metres of `tracks`. A made-up road is nowhere on Earth, so degrees are centred on it."""
    path, chosen = Path(str(settings.positions)), settings.columns or {}
    table = read_table(
        path, Wanted(HEADINGS, (METRES, DEGREES[::-1]), METRES + DEGREES, chosen, "rsus.columns")
    )
    if len(table.cells) > MAX_RSUS:
        raise InputError(f"{path} has {len(table.cells)} sites; the limit is {MAX_RSUS}.")
    xy = _metres(table, settings, tracks, is_made_up)
    if not (is_near := (np.abs(xy) < FOREVER).all(axis=1)).all():
        raise InputError(
            f"{path}, line {table.cells.index[int(is_near.argmin())]} is too far out to be on the map."
        )
    if "id" not in table.cells or (table.cells["id"] == "").all():
        return Sites.numbered(xy)
    names = table.cells["id"]
    if len(bad := names[names.duplicated() | (names == "")]):
        problem = f'repeats the id "{bad.iloc[0]}"' if bad.iloc[0] else "has no id"
        raise InputError(f"{path}, line {bad.index[0]} {problem}. Give each RSU its own.")
    if names.iloc[-1].lower().rstrip(":") in ("total", "sum", "average", "mean"):
        raise InputError(f'{path}, line {names.index[-1]}: "{names.iloc[-1]}" sums up the table. Delete it.')
    return Sites(names.tolist(), xy)


def _metres(table: Table, settings: RsuSettings, tracks: Tracks | None, is_made_up: bool) -> Array:
    frame = tracks.frame if tracks else None
    needs_degrees = bool(frame and frame.is_ours)
    prefer = settings.units or ("degrees" if needs_degrees else "metres")
    pair = coordinates.pair(table, settings.columns or {}, prefer)
    xy = coordinates.read(table, pair, settings.units, "rsus.units")
    units = "degrees" if pair == DEGREES else settings.units
    if not units and coordinates.fit_degrees(xy):
        # No one gives an RSU's place to the millimetre, or stands them all within a car's length.
        if np.ptp(xy, axis=0).max() < 3 and not np.array_equal(xy, xy.round(2)) and not needs_degrees:
            raise InputError(
                f"{table.path}: x and y could be degrees or metres. "
                'Set rsus.units to "degrees" (x is longitude) or "metres".'
            )
        units = "degrees" if needs_degrees else "metres"
    if units != "degrees":
        if needs_degrees:
            raise InputError(
                f"{table.path} is in metres, but the trace is in degrees. Give the sites a latitude and a "
                "longitude, or set mobility.network to the SUMO network that their metres belong to."
            )
        return xy
    if frame:
        return frame.metres(xy)
    if tracks and not is_made_up:
        raise InputError(
            f"{table.path} is in degrees, but the vehicles drive in metres. Give the sites an x and a y, "
            "or set mobility.network to the trace's SUMO network."
        )
    xy = Frame.around(xy).metres(xy)
    return xy - _middle(xy) + _middle(tracks.xy) if tracks else xy


def _middle(xy: Array) -> Array:
    return np.asarray((xy.min(axis=0) + xy.max(axis=0)) / 2)


def lattice(count: int, reach: float) -> Sites:
    row, column = np.divmod(np.arange(count), math.ceil(math.sqrt(count)))
    return Sites.numbered(2.5 * reach * np.stack([column, row], axis=1))


def for_coverage(count: int, reach: float, tracks: Tracks, rng: np.random.Generator) -> Sites:
    """Greedily, each at the spot that covers the most vehicle time that the earlier ones do not."""
    traffic, spots = tracks.scatter(4000, rng), tracks.scatter(max(1500, count), rng)
    covers = np.zeros((len(spots), len(traffic)), bool)
    for spot, covered in enumerate(KDTree(traffic).query_ball_point(spots, reach)):
        covers[spot, covered] = True
    chosen: list[int] = []
    gain = np.zeros(len(spots), int)
    while len(chosen) < count:
        if gain.max() <= 0:  # All is covered: begin another layer.
            uncovered, gain = np.ones(len(traffic), bool), covers.sum(axis=1)
        gain[chosen] = -1
        chosen.append(int(gain.argmax()))
        newly = covers[chosen[-1]] & uncovered
        uncovered &= ~newly
        gain -= covers[:, newly].sum(axis=1)
    return Sites.numbered(spots[chosen])
