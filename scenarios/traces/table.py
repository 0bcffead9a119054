"""Traces as tables: GPS logs, and SUMO's CSV."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from learning import dates
from learning.arrays import Array
from learning.errors import InputError
from learning.headings import Wanted, folded
from learning.tables import Table, read_parts
from scenarios import coordinates
from scenarios.coordinates import DEGREES, METRES
from scenarios.settings import MobilitySettings
from scenarios.traces.fixes import Fixes, vehicle_name

CARRIERS = ("vehicle", "veh", "taxi", "cab", "bus", "car", "truck", "device", "unit", "node", "driver")
HEADINGS = {
    "id": (
        *(f"{carrier} {suffix}" for suffix in ("id", "ref", "no", "number", "") for carrier in CARRIERS),
        *("plate", "vin", "imei", "id", "track id", "trip id"),
    ),
    **dates.HEADINGS,
    **coordinates.HEADINGS,
}
NEEDS = (("latitude", "longitude", "time"), ("x", "y", "time"))


def read_rows(path: Path, settings: MobilitySettings, fixes: Fixes) -> None:
    order, has_ids = settings.dates, None
    for table, pair in _parts(path, settings):
        xy = coordinates.read(table, pair, settings.units, "mobility.units")
        if pair == DEGREES:
            # A receiver without a fix reports 0, 0.
            has_fix = np.asarray(xy.any(axis=1))
            table, xy = table.only(has_fix), xy[has_fix]
        if not len(xy):
            continue
        fixes.units.add("degrees" if pair == DEGREES else settings.units)
        if folded(table.headings.get("time", "")) == "timestep_time":
            fixes.origin = "sumo"
            if "id" not in table.cells:
                raise InputError(f"{path} is SUMO's, but has no vehicle_id. Name the id in mobility.columns.")
        seconds, order = dates.read_seconds(table, order, "mobility.dates")
        if has_ids is None:
            is_sure = fixes.origin == "sumo" or "id" in (settings.columns or {})
            has_ids = is_sure or _has_vehicle_ids(table)
        vehicle = _vehicles(table, fixes) if has_ids else np.full(len(xy), fixes.number(vehicle_name(path)))
        fixes.extend(vehicle, seconds, xy)


def date_order(path: Path, settings: MobilitySettings) -> dates.Order | None:
    """What any of a file's dates settles."""
    for table, _ in _parts(path, settings):
        with suppress(dates.OrderError):
            if order := dates.read_seconds(table, None, "mobility.dates")[1]:
                return order
    return None


def _parts(path: Path, settings: MobilitySettings) -> Iterator[tuple[Table, tuple[str, str]]]:
    """The rows with a time and a position. SUMO's empty steps and pedestrians have no vehicle's position."""
    chosen = settings.columns or {}
    for table in read_parts(path, Wanted(HEADINGS, NEEDS, METRES + DEGREES, chosen, "mobility.columns")):
        # Beside a latitude and a longitude, x and y may well be an accelerometer's.
        pair = coordinates.pair(table, chosen, settings.units or "degrees")
        if (whole := ~(table.gaps(pair[0]) | table.gaps(pair[1]) | table.gaps("time"))).any():
            yield table.only(whole), pair


def _has_vehicle_ids(table: Table) -> bool:
    if "id" not in table.cells or table.gaps("id").all():
        return False
    numbers_the_rows = len(table.cells) > 1 and table.cells["id"].is_unique and table.cells["time"].is_unique
    return not (numbers_the_rows and folded(table.headings["id"]) == "id")


def _vehicles(table: Table, fixes: Fixes) -> Array:
    ids = table.cells["id"]
    if len(blank := ids.index[ids == ""]):
        raise table.error(blank[0], "id", "is empty. Give each position its vehicle")
    codes, names = pd.factorize(ids)
    return np.asarray(np.array([fixes.number(name) for name in names])[codes])
