"""From fixes to tracks: sorted, in metres, and joined only where the vehicle can have driven.

A trace may fill most of the memory, so its columns are changed in place, a column or a vehicle at a time.
"""

import itertools
from array import array

import numpy as np
import pandas as pd

from learning.arrays import Array
from learning.errors import InputError
from scenarios.coordinates import fit_degrees
from scenarios.frame import Frame
from scenarios.settings import MobilitySettings
from scenarios.traces.fixes import Fixes
from scenarios.tracks import FOREVER, Tracks

BLOCK = 200_000
SILENCE = {"sumo": (10.0, np.inf), "measured": (60.0, 600.0), "waypoints": (np.inf, np.inf)}
"""The seconds between which three of the usual steps are held."""
TOP_SPEED, NOISE = 100.0, 50.0
"""In m/s and metres. A measured fix that is farther from the last than these allow is a jump."""
MOST_JUMPS = 0.2
CRAWL = 0.002
"""A second. As metres this is no drive, and as degrees it is faster than any."""


def join(fixes: Fixes, settings: MobilitySettings, frame: Frame | None) -> Tracks:
    fixes.check_limits()
    if not fixes.time:
        raise InputError(f"{fixes.path} has no vehicle with a time and a position.")
    vehicle, time, xy = fixes.views()
    began = time.min()
    time -= began
    if time.max() >= FOREVER:
        raise InputError(f"{fixes.path} spans more than 30 years. Are all its times in the same units?")
    names = _sort(fixes)
    stops = {n: np.array(fixes.stops[name]) - began for n, name in enumerate(names) if name in fixes.stops}
    if _units(fixes, settings) == "degrees":
        frame = frame or Frame.around(xy)
        for at in range(0, len(xy), BLOCK):
            xy[at : at + BLOCK] = frame.metres(xy[at : at + BLOCK])
    if not -FOREVER < xy.min() <= xy.max() < FOREVER:
        raise InputError(f"{fixes.path} has positions that are too far out to be on its map.")
    return Tracks(names, vehicle, time, xy, _legs(fixes, settings.silence, stops), float(time.max()), frame)


def _sort(fixes: Fixes) -> list[str]:
    """Vehicles are numbered as they enter, then by name, so that the order of rows does not matter."""
    vehicle, time, xy = fixes.views()
    enters = np.full(len(fixes.numbers), np.inf)
    np.minimum.at(enters, vehicle, time)
    names = sorted(fixes.numbers, key=lambda name: (enters[fixes.numbers[name]], name))
    rank = np.argsort([fixes.numbers[name] for name in names]).astype(np.intc)
    # A counting sort, whose places take over the vehicle column. NumPy's sorts need more memory.
    blocks = [vehicle[at : at + BLOCK] for at in range(0, len(vehicle), BLOCK)]
    counts = np.zeros(len(names), int)
    for block in blocks:
        counts += np.bincount(rank[block], minlength=len(names))
    ends = np.cumsum(counts)
    free = ends - counts
    for block in blocks:
        ranks = rank[block]
        block[:] = free[ranks] + pd.Series(ranks).groupby(ranks).cumcount().to_numpy()
        free += np.bincount(ranks, minlength=len(names))
    for column in (time, *xy.T):
        column[vehicle] = column.copy()
    for number, own in enumerate(map(slice, ends - counts, ends)):
        vehicle[own] = number
        if (time[own][1:] < time[own][:-1]).any():
            order = np.argsort(time[own], kind="stable")
            time[own], xy[own] = time[own][order], xy[own][order]
    return names


def _steps(fixes: Fixes) -> tuple[Array, Array]:
    """The seconds and the distance between a vehicle's fixes, for an even sample of them."""
    vehicle, time, xy = fixes.views()
    at = np.arange(0, len(time) - 1, len(time) // BLOCK + 1)
    at = at[(vehicle[at] == vehicle[at + 1]) & (time[at] < time[at + 1])]
    if not len(at):
        raise InputError(
            f"{fixes.path} has no vehicle that appears at two times. "
            "If it is a table, name its id and time in mobility.columns."
        )
    return time[at + 1] - time[at], np.hypot(*(xy[at + 1] - xy[at]).T)


def _units(fixes: Fixes, settings: MobilitySettings) -> str:
    if len(fixes.units) > 1:
        raise InputError(f"{fixes.path} has files with x and y and files in degrees. Keep one kind.")
    stated = next(iter(fixes.units), None)
    xy, units = fixes.views()[2], settings.units or stated
    if settings.units == "metres" and stated == "degrees":
        raise InputError(f'{fixes.path} is in degrees, but mobility.units = "metres". Unset it.')
    if not fit_degrees(xy):
        if units == "degrees":
            raise InputError(f"{fixes.path} has positions beyond 180 and 90 degrees. Check mobility.units.")
        return "metres"
    if units:
        return units
    seconds, distance = _steps(fixes)
    pace = (distance / seconds)[distance > 0]
    # As metres, the whole fleet would stay within a car's length, or crawl.
    if not (0 < np.ptp(xy, axis=0).max() < 3 or (len(pace) and np.median(pace) < CRAWL)):
        return "metres"
    if fixes.origin == "sumo":
        return "degrees"
    raise InputError(
        f"{fixes.path}: x and y could be degrees or metres. "
        'Set mobility.units to "degrees" (x is longitude) or "metres".'
    )


def _legs(fixes: Fixes, silence: float | None, stops: dict[int, Array]) -> Array:
    vehicle, time, xy = fixes.views()
    usual, jumps = float(np.median(_steps(fixes)[0])), 0
    least, most = SILENCE[fixes.origin]
    legs = array("i")
    firsts = np.searchsorted(vehicle, np.arange(len(fixes.numbers) + 1, dtype=np.intc))
    for number, (first, end) in enumerate(itertools.pairwise(firsts)):
        for at in range(first, end - 1, BLOCK):
            own = slice(at, min(at + BLOCK + 1, end))
            gap, step = np.diff(time[own]), usual
            joined = gap > 0
            if fixes.origin == "measured":
                # One receiver may report more slowly than the rest of the fleet.
                step = max(usual, float(np.median(gap[joined]))) if joined.sum() >= 5 else usual
                is_jump = np.hypot(*np.diff(xy[own], axis=0).T) > TOP_SPEED * gap + NOISE
                jumps += int(is_jump.sum())
                joined &= ~is_jump
            if number in stops:
                joined &= ~np.isin(time[own][:-1], stops[number])
            joined &= gap <= (silence or min(max(3 * step, least), most))
            legs.frombytes((at + np.flatnonzero(joined)).astype(np.intc).tobytes())
    if jumps > max(MOST_JUMPS * len(time), 2) or (jumps and not legs):
        raise InputError(
            f"{fixes.path}: {jumps} of {len(time)} positions would need over {TOP_SPEED:g} m/s to reach. "
            "Are several vehicles read as one (name the id in mobility.columns), "
            "or has a spreadsheet saved the times as day numbers (format them as dates)?"
        )
    if not legs:
        raise InputError(
            f"{fixes.path}: no vehicle is ever on the road, as positions are {usual:g} s apart. "
            "Raise mobility.silence to join them."
        )
    return np.frombuffer(legs, np.intc)
