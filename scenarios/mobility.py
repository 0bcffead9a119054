"""The kinds of mobility, each of which makes tracks."""

import math

import numpy as np
import pandas as pd

from learning import plugins
from learning.arrays import Array
from learning.errors import InputError
from learning.streams import stream
from scenarios.settings import MobilitySettings
from scenarios.traces.load import load_trace
from scenarios.tracks import FOREVER, MAX_POSITIONS, Tracks
from vehicle_obu.settings import MAX_VEHICLES

DEFAULT_VEHICLES = 200
DEFAULT_DURATION = 3600.0
GRID_SPEED, HIGHWAY_SPEED = 10.0, 30.0
LANE_WIDTH = 4.0
HEADINGS = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


def moving(settings: MobilitySettings, vehicles: int | None, seed: int) -> Tracks:
    rng = stream(seed, "mobility")
    if settings.path:
        tracks = load_trace(settings)
        if settings.duration and settings.duration < tracks.duration:
            early = tracks.vehicle[tracks.time < settings.duration]
            tracks = tracks.only(np.unique(early)).until(settings.duration)
        return _equipped(tracks, vehicles, rng) if vehicles else tracks
    count, duration = _fleet(settings, vehicles), settings.duration or DEFAULT_DURATION
    if settings.kind == "grid":
        return _grid(settings, count, duration, rng).until(duration)
    if settings.kind == "highway":
        return _highway(settings, count, duration, rng).until(duration)
    return _scripted(settings.kind, count, duration, rng).until(duration)


def parked(settings: MobilitySettings, vehicles: int | None, sites: Array, reach: float) -> Tracks:
    """Vehicle i stands by RSU i modulo their number, and nearer to it than to any other."""
    count = vehicles or DEFAULT_VEHICLES
    spacing = np.array([np.partition([*np.hypot(*(sites - site).T), np.inf], 1)[1] for site in sites])
    turn, rsu = np.divmod(np.arange(count), len(sites))
    radius = 0.4 * np.minimum(spacing[rsu], min(reach, 100)) * np.sqrt((turn + 1) / (turn.max() + 1))
    xy = sites[rsu] + radius[:, None] * np.stack([np.cos(2.4 * turn), np.sin(2.4 * turn)], axis=1)
    time = np.tile([0.0, settings.duration or FOREVER], count)
    return Tracks.from_samples(
        _numbered(count), np.repeat(np.arange(count), 2), time, np.repeat(xy, 2, axis=0)
    )


def routes(tracks: Tracks, seconds: float, points: int = 16) -> Array:
    """Where each vehicle is over its first `seconds` on the road, as `[vehicle, moment, axis]`."""
    first, driven = tracks.first_sample, np.concatenate([[0], np.cumsum(tracks.leg_seconds)])
    own = np.searchsorted(tracks.legs, first)
    lengths = np.minimum(np.diff(driven[own]), seconds)
    marks = driven[own[:-1], None] + lengths[:, None] * (np.arange(points) + 0.5) / points
    at = np.minimum(np.searchsorted(driven, marks.ravel(), side="right"), len(tracks.legs)) - 1
    xy = tracks.along(tracks.legs[at], tracks.time[tracks.legs[at]] + marks.ravel() - driven[at])
    standing = tracks.xy[np.minimum(first[:-1], len(tracks.xy) - 1), None]
    return np.where(lengths[:, None, None] > 0, xy.reshape(-1, points, 2), standing)


def _numbered(count: int) -> list[str]:
    return [f"v{number:0{len(str(count - 1))}}" for number in range(count)]


def _fleet(settings: MobilitySettings, vehicles: int | None) -> int:
    """Vehicles take no notice of each other, so those without an OBU need no track."""
    if not settings.density:
        return vehicles or DEFAULT_VEHICLES
    streets = 2 * settings.blocks * (settings.blocks + 1) * settings.block_length
    each_way = streets if settings.kind == "grid" else settings.lanes * settings.length
    traffic = round(settings.density * 2 * each_way / 1000)
    makes = f"mobility.density = {settings.density:g} puts {traffic} vehicles on the road"
    if vehicles and vehicles > traffic:
        raise InputError(f"fleet.vehicles = {vehicles}, but {makes}. Unset one of them.")
    if not 1 <= (vehicles or traffic) <= MAX_VEHICLES:
        raise InputError(f"{makes}; a fleet has from 1 to {MAX_VEHICLES}.")
    return vehicles or traffic


def _equipped(tracks: Tracks, vehicles: int, rng: np.random.Generator) -> Tracks:
    if vehicles > len(tracks.names):
        raise InputError(
            f"fleet.vehicles = {vehicles}, but the trace has only {len(tracks.names)} vehicles. "
            "Lower it, or unset it (--set fleet.vehicles=) to take them all."
        )
    if vehicles == len(tracks.names):
        return tracks
    return tracks.only(np.sort(rng.permutation(len(tracks.names))[:vehicles]))


def _grid(settings: MobilitySettings, count: int, duration: float, rng: np.random.Generator) -> Tracks:
    """At each junction a vehicle takes a random street other than the one it came by."""
    speed = settings.speed or GRID_SPEED
    steps = math.ceil(duration * 1.3 * speed / settings.block_length) + 2
    if steps * count > MAX_POSITIONS or steps > 1_000_000:
        raise InputError("The grid would need too many positions. Lower mobility.duration or fleet.vehicles.")
    seconds_per_block = settings.block_length / (speed * rng.uniform(0.7, 1.3, count))
    head_start, heading = rng.random(count), rng.integers(4, size=count)
    junctions = np.empty((steps, count, 2))
    junctions[0] = rng.integers(settings.blocks + 1, size=(count, 2))
    for step in range(1, steps):
        ahead = junctions[step - 1][:, None] + HEADINGS
        is_open = ((ahead >= 0) & (ahead <= settings.blocks)).all(axis=2)
        is_open[np.arange(count), (heading + 2) % 4] = False
        heading = np.argmax(is_open * (1 + rng.random((count, 4))), axis=1)
        junctions[step] = ahead[np.arange(count), heading]
    # Vehicles start part of the way along their first street.
    junctions[0] += head_start[:, None] * (junctions[1] - junctions[0])
    time = np.maximum(np.arange(steps)[:, None] - head_start, 0) * seconds_per_block
    vehicle = np.tile(np.arange(count), steps)
    return Tracks.from_samples(
        _numbered(count), vehicle, time.ravel(), junctions.reshape(-1, 2) * settings.block_length
    )


def _highway(settings: MobilitySettings, count: int, duration: float, rng: np.random.Generator) -> Tracks:
    """A vehicle that leaves at one end enters again at the other, so the density never changes."""
    length, lanes, mean = settings.length, settings.lanes, settings.speed or HIGHWAY_SPEED
    laps = math.ceil(duration * 1.2 * mean / length) + 1
    if 2 * laps * count > MAX_POSITIONS:
        raise InputError(
            "The highway would need too many positions. Lower mobility.duration or fleet.vehicles."
        )
    lane, westward = np.divmod(np.arange(count) % (2 * lanes), 2)
    # All in a lane drive at its speed, so none drives through another. Lane 0 is next to the median.
    speed = mean * (np.linspace(1.2, 0.8, lanes) if lanes > 1 else np.ones(1))[lane]
    along = np.tile([0.0, length], (count, laps))
    along[:, 0] = length * rng.random(count)
    driven = along + np.repeat(np.arange(laps), 2) * length - along[:, :1]
    # Copied, since a rounding error between one lap's end and the next one's start would make a leg.
    driven[:, 2::2] = driven[:, 1:-1:2]
    x = np.where(westward[:, None], length - along, along)
    y = np.repeat((2 * westward - 1) * (lane + 0.5) * LANE_WIDTH, 2 * laps)
    vehicle, time = np.repeat(np.arange(count), 2 * laps), driven / speed[:, None]
    return Tracks.from_samples(_numbered(count), vehicle, time.ravel(), np.stack([x.ravel(), y], axis=1))


def _scripted(spec: str, count: int, duration: float, rng: np.random.Generator) -> Tracks:
    script = plugins.find(spec, {})
    with plugins.blamed_on(spec, "making the tracks"):
        table = pd.DataFrame(script(count, duration, rng))
        if missing := [column for column in ("id", "time", "x", "y") if column not in table]:
            raise InputError(
                f"{spec} must return the columns id, time, x and y. It lacks {', '.join(missing)}."
            )
        values = table[["time", "x", "y"]].to_numpy(float)
    if not len(values) or not np.isfinite(values).all() or values[:, 0].min() < 0:
        raise InputError(f"{spec} must return rows with finite positions, and times from 0.")
    vehicle, names = pd.factorize(table["id"].astype(str))
    return Tracks.from_samples(list(names), vehicle, values[:, 0], values[:, 1:])
