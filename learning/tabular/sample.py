"""A synthetic table of hourly counts at four junctions."""

from pathlib import Path

import numpy as np
import pandas as pd

from learning.arrays import Array
from learning.streams import stream
from learning.tables import Table

NAME = "traffic-sample"
ROLES = {"target": "Vehicles", "time": "DateTime", "group": "Junction"}
WEEKS = 26
# Vehicles an hour by day, the hours of the morning and evening peaks, and the weekend's share.
JUNCTIONS = ((400, 8.0, 17.5, 0.6), (150, 7.5, 16.5, 0.5), (60, 9.0, 18.5, 1.1), (20, 8.5, 17.0, 0.8))


def traffic_sample() -> Table:
    rng, hours = stream(0, NAME), np.arange(WEEKS * 168)
    times = np.datetime_as_string(np.datetime64("2024-01-01T00:00") + 60 * hours)
    weekend = hours // 24 % 7 >= 5

    def peak(at: float, width: float) -> Array:
        return np.asarray(np.exp((np.cos((hours - at) * np.pi / 12) - 1) / (width * np.pi / 12) ** 2))

    parts = []
    for number, (level, morning, evening, weekend_share) in enumerate(JUNCTIONS, 1):
        rush = 0.9 * peak(morning, 1.2) + peak(evening, 1.6)
        shape = (
            0.08 + peak(13.5, 4) * np.where(weekend, weekend_share, 0.8) + np.where(weekend, 0.1, 1) * rush
        )
        drift = np.exp(np.cumsum(rng.normal(0, 0.006, len(hours))))
        counts = rng.poisson(level * shape * drift).astype(str)
        parts.append(pd.DataFrame({"DateTime": times, "Junction": str(number), "Vehicles": counts}))
    return Table(Path(NAME), pd.concat(parts, ignore_index=True), ",")
