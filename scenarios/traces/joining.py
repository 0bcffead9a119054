"""From fixes to tracks: sorted, in metres, and joined only where the vehicle can have driven.

A trace may not fit in memory, so its columns are changed in place, a block or a vehicle at a time.
"""

import itertools

import numpy as np
import pandas as pd

from learning.arrays import Array
from learning.errors import InputError
from scenarios.coordinates import fit_degrees
from scenarios.frame import Frame
from scenarios.settings import MobilitySettings
from scenarios.traces.fixes import Fixes
from scenarios.traces.spill import Column, blocks, bounds, scatter, take, through
from scenarios.tracks import FOREVER, Tracks

SAMPLE = 200_000
"""Enough of a trace's or a vehicle's steps to judge them by."""
SILENCE = {"sumo": (10.0, np.inf), "measured": (60.0, 600.0), "waypoints": (np.inf, np.inf)}
"""The seconds between which three of the usual steps are held."""
TOP_SPEED, NOISE = 100.0, 50.0
"""In m/s and metres. A measured fix that is farther from the last than these allow is a jump."""
MOST_JUMPS = 0.2
CRAWL = 0.002
"""A second. As metres this is no drive, and as degrees it is faster than any."""


def join(fixes: Fixes, settings: MobilitySettings, frame: Frame | None) -> Tracks:
    if not fixes.count:
        raise InputError(f"{fixes.path} has no vehicle with a time and a position.")
    vehicle, time, xy = fixes.views()
    began, ended = bounds(time)
    if ended - began >= FOREVER:
        raise InputError(f"{fixes.path} spans more than 30 years. Are all its times in the same units?")
    for own in blocks(time):
        time[own] -= began
    names, firsts = _sort(fixes)
    stops = {n: np.array(fixes.stops[name]) - began for n, name in enumerate(names) if name in fixes.stops}
    if _units(fixes, settings) == "degrees":
        frame = frame or Frame.around(take(xy, np.arange(0, len(xy), len(xy) // 100_000 + 1)))
        for own in blocks(xy):
            xy[own] = frame.metres(xy[own])
    if not np.abs(bounds(xy)).max() < FOREVER:
        raise InputError(f"{fixes.path} has positions that are too far out to be on its map.")
    legs = _legs(fixes, firsts, settings.silence, stops)
    for column in (vehicle, time, xy, legs):
        # As they are when they come from the cache.
        column.flags.writeable = False
    return Tracks(names, vehicle, time, xy, legs, float(ended - began), frame)


def _sort(fixes: Fixes) -> tuple[list[str], list[int]]:
    """The names, and the first row of each with one more for the end.

    Vehicles are numbered as they enter, then by name, so that the order of rows does not matter.
    """
    vehicle, time, xy = fixes.views()
    enters, counts = np.full(len(fixes.numbers), np.inf), np.zeros(len(fixes.numbers), int)
    for own in blocks(vehicle, time):
        np.minimum.at(enters, vehicle[own], time[own])
        counts += np.bincount(vehicle[own], minlength=len(counts))
    names = sorted(fixes.numbers, key=lambda name: (enters[fixes.numbers[name]], name))
    numbers = [fixes.numbers[name] for name in names]
    # A counting sort, whose places take over the vehicle column. NumPy's sorts need it all in memory.
    firsts = np.append(0, np.cumsum(counts[numbers]))
    free = firsts[np.argsort(numbers)]
    for own in blocks(vehicle):
        block = vehicle[own].copy()
        vehicle[own] = free[block] + pd.Series(block).groupby(block).cumcount().to_numpy()
        free += np.bincount(block, minlength=len(free))
    scatter(time, vehicle)
    scatter(xy, vehicle)
    for number, own in enumerate(through(map(slice, firsts[:-1], firsts[1:]), vehicle, time, xy)):
        vehicle[own] = number
        if (time[own][1:] < time[own][:-1]).any():
            order = np.argsort(time[own], kind="stable")
            time[own], xy[own] = time[own][order], xy[own][order]
    return names, firsts.tolist()


def _steps(fixes: Fixes) -> tuple[Array, Array]:
    """The seconds and the distance between a vehicle's fixes, for an even sample of them."""
    at = np.arange(0, fixes.count - 1, fixes.count // SAMPLE + 1)
    other, seconds, moved = (take(column, at + 1) - take(column, at) for column in fixes.views())
    if not (is_step := (other == 0) & (seconds > 0)).any():
        raise InputError(
            f"{fixes.path} has no vehicle that appears at two times. "
            "If it is a table, name its id and time in mobility.columns."
        )
    return seconds[is_step], np.hypot(*moved[is_step].T)


def _units(fixes: Fixes, settings: MobilitySettings) -> str:
    if len(fixes.units) > 1:
        raise InputError(f"{fixes.path} has files with x and y and files in degrees. Keep one kind.")
    stated = next(iter(fixes.units), None)
    corners, units = bounds(fixes.views()[2]), settings.units or stated
    if settings.units == "metres" and stated == "degrees":
        raise InputError(f'{fixes.path} is in degrees, but mobility.units = "metres". Unset it.')
    if not fit_degrees(corners):
        if units == "degrees":
            raise InputError(f"{fixes.path} has positions beyond 180 and 90 degrees. Check mobility.units.")
        return "metres"
    if units:
        return units
    seconds, distance = _steps(fixes)
    pace = (distance / seconds)[distance > 0]
    # As metres, the whole fleet would stay within a car's length, or crawl.
    if not (0 < np.ptp(corners, axis=0).max() < 3 or (len(pace) and np.median(pace) < CRAWL)):
        return "metres"
    if fixes.origin == "sumo":
        return "degrees"
    raise InputError(
        f"{fixes.path}: x and y could be degrees or metres. "
        'Set mobility.units to "degrees" (x is longitude) or "metres".'
    )


def _legs(fixes: Fixes, firsts: list[int], silence: float | None, stops: dict[int, Array]) -> Array:
    vehicle, time, xy = fixes.views()
    usual, jumps = float(np.median(_steps(fixes)[0])), 0
    least, most = SILENCE[fixes.origin]
    legs = Column(np.int32)
    spans = (
        slice(at, min(at + SAMPLE + 1, end))
        for first, end in itertools.pairwise(firsts)
        for at in range(first, end - 1, SAMPLE)
    )
    for own in through(spans, vehicle, time, xy):
        gap, step = np.diff(time[own]), usual
        joined = gap > 0
        if fixes.origin == "measured":
            # One receiver may report more slowly than the rest of the fleet.
            step = max(usual, float(np.median(gap[joined]))) if joined.sum() >= 5 else usual
            is_jump = np.hypot(*np.diff(xy[own], axis=0).T) > TOP_SPEED * gap + NOISE
            jumps += int(is_jump.sum())
            joined &= ~is_jump
        if (number := int(vehicle[own.start])) in stops:
            joined &= ~np.isin(time[own][:-1], stops[number])
        joined &= gap <= (silence or min(max(3 * step, least), most))
        legs.extend(own.start + np.flatnonzero(joined))
    if jumps > max(MOST_JUMPS * len(time), 2) or (jumps and not legs.count):
        raise InputError(
            f"{fixes.path}: {jumps} of {len(time)} positions would need over {TOP_SPEED:g} m/s to reach. "
            "Are several vehicles read as one (name the id in mobility.columns), "
            "or has a spreadsheet saved the times as day numbers (format them as dates)?"
        )
    if not legs.count:
        raise InputError(
            f"{fixes.path}: no vehicle is ever on the road, as positions are {usual:g} s apart. "
            "Raise mobility.silence to join them."
        )
    return legs.array
