"""The map projection between degrees and a world's metres."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyproj

from learning.arrays import Array


@dataclass(frozen=True)
class Frame:
    projection: str
    """In PROJ's notation."""
    east: float = 0.0
    north: float = 0.0
    is_ours: bool = False
    """Whether we chose the origin, so that no file of the user's can be in these metres."""

    @classmethod
    def around(cls, degrees: Array) -> "Frame":
        """Centred on the median, which stray fixes do not move."""
        longitude, latitude = np.quantile(degrees, 0.5, axis=0, method="lower")
        return cls(f"+proj=aeqd +lon_0={longitude:.2f} +lat_0={latitude:.2f} +ellps=WGS84", is_ours=True)

    @cached_property
    def project(self) -> pyproj.Proj:
        return pyproj.Proj(self.projection)

    def metres(self, degrees: Array) -> Array:
        """From rows of longitude and latitude."""
        # Lists, because pyproj takes an array of one number for a scalar.
        x, y = self.project(*degrees.T.tolist())
        return np.asarray(np.column_stack([x, y]) + np.array([self.east, self.north]))
