"""Positions as a trace states them, in the file's own order, clock and units."""

from array import array
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
from scenarios.tracks import MAX_POSITIONS
from vehicle_obu.settings import MAX_VEHICLES


@dataclass
class Fixes:
    """The columns are `array`s, which grow in place, where NumPy's would be copied."""

    path: Path
    origin: Literal["measured", "sumo", "waypoints"] = "measured"
    """A receiver errs and drops out. SUMO reports each step. Waypoints are joined however far apart."""
    units: set[str | None] = field(default_factory=set)
    """What its files say that they are in. None for one that does not say."""
    numbers: dict[str, int] = field(default_factory=dict)
    vehicle: "array[int]" = field(default_factory=lambda: array("i"))
    time: "array[float]" = field(default_factory=lambda: array("d"))
    xy: "array[float]" = field(default_factory=lambda: array("d"))
    stops: dict[str, list[float]] = field(default_factory=dict)
    """When each vehicle is said to leave the road."""

    def number(self, name: str) -> int:
        return self.numbers.setdefault(name, len(self.numbers))

    def add(self, name: str, time: float, x: float, y: float) -> None:
        self.vehicle.append(self.number(name))
        self.time.append(time)
        self.xy.extend((x, y))
        if not len(self.time) % 4096:
            self.check_limits()

    def extend(self, vehicle: Array, time: Array, xy: Array) -> None:
        self.vehicle.frombytes(vehicle.astype(np.intc).tobytes())
        self.time.frombytes(time.astype(float).tobytes())
        self.xy.frombytes(xy.astype(float).tobytes())
        self.check_limits()

    def check_limits(self) -> None:
        if len(self.time) > MAX_POSITIONS:
            raise InputError(f"{self.path} has more than the limit of {MAX_POSITIONS} positions.")
        if len(self.numbers) > MAX_VEHICLES:
            raise InputError(f"{self.path} has more than the limit of {MAX_VEHICLES} vehicles.")

    def views(self) -> tuple[Array, Array, Array]:
        """Vehicle, time and position, in the same memory."""
        vehicle = np.frombuffer(self.vehicle, np.intc)
        return vehicle, np.frombuffer(self.time), np.frombuffer(self.xy).reshape(-1, 2)


def vehicle_name(path: Path) -> str:
    """Of the vehicle that has a file to itself."""
    return Path(path.name.removesuffix(".gz")).stem
