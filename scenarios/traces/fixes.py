"""Positions as a trace states them, in the file's own order, clock and units."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
from scenarios.traces.spill import Column
from scenarios.tracks import MAX_POSITIONS
from vehicle_obu.settings import MAX_VEHICLES

BATCH = 4096


@dataclass
class Fixes:
    path: Path
    origin: Literal["measured", "sumo", "waypoints"] = "measured"
    """A receiver errs and drops out. SUMO reports each step. Waypoints are joined however far apart."""
    units: set[str | None] = field(default_factory=set)
    """What its files say that they are in. None for one that does not say."""
    numbers: dict[str, int] = field(default_factory=dict)
    stops: dict[str, list[float]] = field(default_factory=dict)
    """When each vehicle is said to leave the road."""
    _vehicle: Column = field(default_factory=lambda: Column(np.int32))
    _time: Column = field(default_factory=lambda: Column(float))
    _xy: Column = field(default_factory=lambda: Column(float, (2,)))
    _batch: list[float] = field(default_factory=list)
    """Vehicle, time, x and y of each fix that is not yet in the columns."""

    @property
    def count(self) -> int:
        return self._time.count + len(self._batch) // 4

    def number(self, name: str) -> int:
        return self.numbers.setdefault(name, len(self.numbers))

    def add(self, name: str, time: float, x: float, y: float) -> None:
        self._batch += self.number(name), time, x, y
        if len(self._batch) == 4 * BATCH:
            self._flush()

    def extend(self, vehicle: Array, time: Array, xy: Array) -> None:
        self._flush()
        self._vehicle.extend(vehicle)
        self._time.extend(time)
        self._xy.extend(xy)
        if self.count > MAX_POSITIONS:
            raise InputError(f"{self.path} has more than the limit of {MAX_POSITIONS} positions.")
        if len(self.numbers) > MAX_VEHICLES:
            raise InputError(f"{self.path} has more than the limit of {MAX_VEHICLES} vehicles.")

    def views(self) -> tuple[Array, Array, Array]:
        """Vehicle, time and position, to be changed in place once the last fix is in."""
        self._flush()
        return self._vehicle.array, self._time.array, self._xy.array

    def _flush(self) -> None:
        if self._batch:
            rows, self._batch = np.array(self._batch).reshape(-1, 4), []
            self.extend(rows[:, 0], rows[:, 1], rows[:, 2:])


def vehicle_name(path: Path) -> str:
    """Of the vehicle that has a file to itself."""
    return Path(path.name.removesuffix(".gz")).stem
