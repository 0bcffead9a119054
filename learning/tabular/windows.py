"""Windows of earlier readings: which ones a record holds, and how they become a model's input."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learning.arrays import Array
from learning.tabular.readings import DAY, WEEK

CALENDAR_FEATURES = 7


@dataclass(frozen=True)
class Encoded:
    """A reading is `origin + scale * output`."""

    x: Array
    origin: Array
    scale: Array


def choose_lags(step: int, readings: int) -> list[int]:
    """The last few steps, and those around a day and a week ago, within a quarter of the longest series."""
    lags = {1, 2, 3, 4}
    for period in (DAY, WEEK, 2 * WEEK) if step == DAY else (DAY, WEEK):
        if period % step == 0:
            lags |= {period // step + beside for beside in (-1, 0, 1)}
    return sorted(lag for lag in lags if 1 <= lag <= max(1, readings // 4))


def private_period(step: int, lags: Sequence[int]) -> int:
    """Windows whose targets are multiples of this share no slot, and visit every time of day and week."""
    week = WEEK // math.gcd(WEEK, step)
    return next(
        period
        for period in itertools.count(len(lags) + 1)
        if len({lag % period for lag in (0, *lags)}) > len(lags) and math.gcd(period, week) == 1
    )


def usable(windows: Array) -> Array:
    enough: Array = 2 * np.isfinite(windows).sum(axis=1) >= windows.shape[1]
    return enough


def encode(windows: Array, slot: Array, step: int, lags: Sequence[int]) -> Encoded:
    """Each window is scaled by itself alone. Saved models depend on this: a change needs a new format."""
    filled = _filled(windows, step, lags)
    size = np.abs(filled).mean(axis=1)
    scale, origin = np.where(size > 0, size, 1), filled[:, 0]
    shape = filled / scale[:, None] - np.sign(filled.mean(axis=1, keepdims=True))
    return Encoded(np.hstack([shape, _calendar(slot * step)]).astype(np.float32), origin, scale)


def _filled(windows: Array, step: int, lags: Sequence[int]) -> Array:
    """A missing reading takes the window's nearest in time of day: last week's takes a later day's."""
    filled = windows.copy()
    for place, lag in enumerate(lags):
        apart = np.abs(np.array(lags) - lag) * step
        donors = np.lexsort((apart, np.minimum(apart % DAY, -apart % DAY)))
        rows = np.flatnonzero(np.isnan(windows[:, place]))
        offered = windows[rows][:, donors]
        filled[rows, place] = offered[np.arange(len(rows)), np.isfinite(offered).argmax(axis=1)]
    return filled


def _calendar(ms: Array) -> Array:
    turn = 2 * np.pi * (ms % DAY) / DAY
    weekday = (ms // DAY + 3) % 7  # 1970 began on a Thursday.
    waves = [wave(turns * turn) for turns in (1, 2) for wave in (np.sin, np.cos)]
    # Halved, to vary about as much as the readings do: one learning rate has to suit both.
    halved: Array = 0.5 * np.stack([*waves, weekday == 0, weekday == 5, weekday == 6], axis=1)
    return halved
