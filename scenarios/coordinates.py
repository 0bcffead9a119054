"""A table's pair of columns that say where something is."""

from collections.abc import Collection

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
from learning.tables import Table

METRES, DEGREES = ("x", "y"), ("longitude", "latitude")
LIMITS = (180, 90)


def _spellings(*names: str) -> tuple[str, ...]:
    forms = ("{}", "gps {}", "{} deg", "{} dd", "position {}", "location {}", "vehicle {}")
    return tuple(form.format(name) for form in forms for name in names)


HEADINGS = {
    "x": ("x", "vehicle x", "x m", "pos x", "x pos", "position x", "easting"),
    "y": ("y", "vehicle y", "y m", "pos y", "y pos", "position y", "northing"),
    "longitude": _spellings("longitude", "lon", "lng", "long"),
    "latitude": _spellings("latitude", "lat"),
}


def pair(table: Table, chosen: Collection[str], prefer: str) -> tuple[str, str]:
    """Of a table with both pairs: the one that the user named, or else the one in the preferred units."""
    pairs = (DEGREES, METRES) if prefer == "degrees" else (METRES, DEGREES)
    present = [names for names in pairs if all(name in table.cells for name in names)]
    return max(present, key=lambda names: any(name in chosen for name in names))


def read(table: Table, names: tuple[str, str], units: str | None, setting: str) -> Array:
    if names == DEGREES and units == "metres":
        raise InputError(f'{table.path} has latitude and longitude, but {setting} = "metres". Unset it.')
    xy = table.numbers(*names)
    if (names == DEGREES or units == "degrees") and not fit_degrees(xy):
        row, axis = np.argwhere(np.abs(xy) > LIMITS)[0]
        hint = " Are latitude and longitude swapped?" if fit_degrees(xy[row, None, ::-1]) else ""
        raise InputError(
            f"{table.path}, line {table.cells.index[row]}: {DEGREES[axis]} {xy[row, axis]:.10g} "
            f"is outside -{LIMITS[axis]}..{LIMITS[axis]}.{hint}"
        )
    return xy


def fit_degrees(xy: Array) -> bool:
    return bool((np.maximum(xy.max(axis=0), -xy.min(axis=0)) <= LIMITS).all())
