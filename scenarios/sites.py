"""Where the RSUs stand."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from learning.arrays import Array
from learning.errors import InputError
from learning.tables import read_table
from rsu_edge.settings import MAX_RSUS
from scenarios.tracks import Tracks

DEFAULT_COUNT = 20
HEADINGS = {
    "id": ("id", "name", "rsu", "rsu_id", "rsu id", "site", "site_id", "site id"),
    "x": ("x", "x_m", "pos_x", "easting"),
    "y": ("y", "y_m", "pos_y", "northing"),
}


@dataclass(frozen=True)
class Sites:
    names: list[str]
    xy: Array

    @classmethod
    def numbered(cls, xy: Array) -> "Sites":
        return cls([f"r{number:0{len(str(len(xy) - 1))}}" for number in range(len(xy))], xy)


def read_sites(path: Path) -> Sites:
    table = read_table(path, HEADINGS, required=("x", "y"))
    if len(table.cells) > MAX_RSUS:
        raise InputError(f"{path} has {len(table.cells)} sites; the limit is {MAX_RSUS}.")
    xy = table.numbers("x", "y")
    if "id" not in table.cells or (table.cells["id"] == "").all():
        return Sites.numbered(xy)
    names = table.cells["id"]
    if len(bad := names[names.duplicated() | (names == "")]):
        problem = f'repeats the id "{bad.iloc[0]}"' if bad.iloc[0] else "has no id"
        raise InputError(f"{path}, line {bad.index[0]} {problem}. Give each RSU its own.")
    if names.iloc[-1].lower().rstrip(":") in ("total", "sum", "average", "mean"):
        raise InputError(f'{path}, line {names.index[-1]}: "{names.iloc[-1]}" sums up the table. Delete it.')
    return Sites(names.tolist(), xy)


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
