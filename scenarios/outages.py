"""When RSUs, or their backhauls, are down: as scripted, and at random."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from learning.arrays import Array
from learning.errors import InputError, nearest
from learning.streams import stream
from scenarios.settings import OutageSettings

MAX_OUTAGES = 1_000_000


@dataclass(frozen=True)
class Outages:
    """In order of RSU and time. No two of an RSU's touch."""

    rsu: Array
    start: Array
    end: Array

    @classmethod
    def of(cls, spells: Sequence[tuple[int, float, float]]) -> "Outages":
        merged: list[tuple[int, float, float]] = []
        for rsu, start, end in sorted(spells):
            if merged and merged[-1][0] == rsu and start <= merged[-1][2]:
                merged[-1] = rsu, merged[-1][1], max(end, merged[-1][2])
            else:
                merged.append((rsu, start, end))
        rsus, starts, ends = np.array(merged, float).reshape(-1, 3).T
        return cls(rsus.astype(int), starts, ends)

    def next(self, rsu: Array, time: Array) -> tuple[Array, Array]:
        """The start and end of each RSU's first outage that is not over by that time, or infinity."""
        if not len(self.rsu):
            return np.full(len(rsu), math.inf), np.full(len(rsu), math.inf)
        at = np.searchsorted(self._keys, rsu + 1j * time, side="right")
        found = np.minimum(at, len(self.rsu) - 1)
        none = (at > found) | (self.rsu[found] != rsu)
        return np.where(none, math.inf, self.start[found]), np.where(none, math.inf, self.end[found])

    @cached_property
    def _keys(self) -> Array:
        """Complex numbers sort by their real part first."""
        return np.asarray(self.rsu + 1j * self.end)


def outages_of(
    what: Literal["rsus", "backhaul"], settings: OutageSettings, names: list[str], duration: float, seed: int
) -> Outages:
    spells, numbers = list[tuple[int, float, float]](), {name: n for n, name in enumerate(names)}
    for outage in getattr(settings, what) or ():
        if outage.rsu is not None and outage.rsu not in numbers:
            hint = nearest(outage.rsu, names, otherwise=f"The first are {', '.join(names[:5])}.")
            raise InputError(f'outages.{what} names the RSU "{outage.rsu}", and there is none. {hint}')
        hit = range(len(names)) if outage.rsu is None else [numbers[outage.rsu]]
        spells += [(rsu, outage.start, min(outage.end or duration, duration)) for rsu in hit]
    if every := settings.rsu_every if what == "rsus" else settings.backhaul_every:
        if len(names) * duration / (every + settings.length) > MAX_OUTAGES:
            raise InputError(
                f"There would be over {MAX_OUTAGES} outages. Make them rarer, or lower mobility.duration."
            )
        for rsu, name in enumerate(names):
            rng, end = stream(seed, "outages", what, name), 0.0
            while (start := end + rng.exponential(every)) < duration:
                end = min(start + rng.exponential(settings.length), duration)
                spells.append((rsu, start, end))
    return Outages.of([spell for spell in spells if spell[1] < spell[2]])
