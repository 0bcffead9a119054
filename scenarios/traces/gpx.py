"""The timed track points of a GPX file, streamed."""

from pathlib import Path
from xml.parsers import expat

import numpy as np
import pandas as pd

from learning.errors import InputError
from learning.files import open_bytes
from learning.tables import PART_ROWS
from scenarios.traces import markup
from scenarios.traces.fixes import Fixes, vehicle_name

EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


def read_gpx(path: Path, fixes: Fixes, is_one_vehicle: bool) -> None:
    """Otherwise each track is a vehicle."""
    parser, before = expat.ParserCreate(), fixes.count
    inside: list[str] = []
    text: list[str] = []
    points: list[tuple[int, str, int, float, float]] = []
    stem, tracks, place = vehicle_name(path), 0, (0.0, 0.0)
    fixes.units.add("degrees")

    def start(tag: str, attributes: markup.Attributes) -> None:
        nonlocal tracks, place
        inside.append(tag.rpartition(":")[2])
        text.clear()
        tracks += inside[-1] == "trk"
        if inside[-1] == "trkpt":
            place = float(attributes["lon"]), float(attributes["lat"])
            if not (abs(place[0]) <= 180 and abs(place[1]) <= 90):
                raise ValueError(f"latitude {place[1]}, longitude {place[0]} is not on Earth")

    def end() -> None:
        if inside[-2:] == ["trkpt", "time"] and (stamp := "".join(text).strip()) and any(place):
            name = stem + ("" if is_one_vehicle or tracks == 1 else f"-{tracks}")
            points.append((parser.CurrentLineNumber, stamp, fixes.number(name), *place))
            if len(points) == PART_ROWS:
                hand_over()
        inside.pop()

    def hand_over() -> None:
        if points:
            lines, stamps, vehicle, *degrees = zip(*points, strict=True)
            times = pd.to_datetime(list(stamps), format="ISO8601", utc=True, errors="coerce")
            if times.hasnans:
                bad = int(times.isna().argmax())
                raise InputError(
                    f'{path}, line {lines[bad]}: time "{stamps[bad]}" is not like 2024-01-31T17:00:00Z.'
                )
            fixes.extend(
                np.array(vehicle), (times - EPOCH).total_seconds().to_numpy(), np.column_stack(degrees)
            )
            points.clear()

    parser.CharacterDataHandler = text.append
    with open_bytes(path) as file:
        markup.parse(parser, file, path, "GPX", start, end)
    hand_over()
    if fixes.count == before:
        raise InputError(f"{path} has no track point with a time. Export a recorded track, not a route.")
