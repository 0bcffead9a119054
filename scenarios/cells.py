"""Legs cut into stretches, in each of which one working RSU is the nearest and is in range."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from learning.arrays import Array
from scenarios.outages import Outages


@dataclass(frozen=True)
class Stretches:
    """Places and velocities are complex numbers."""

    vehicle: Array
    start: Array
    end: Array
    place: Array
    """At `start`."""
    velocity: Array
    down: Array
    """For each, the nearer RSUs that are out of service."""
    rsu: Array

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Array) -> "Stretches":
        return Stretches(*(column[rows] for column in vars(self).values()))

    def at(self, time: Array) -> Array:
        return np.asarray(self.place + self.velocity * (time - self.start))

    def between(self, start: Array, end: Array) -> "Stretches":
        """The part of each that lies between two times, where there is one."""
        start, end = np.maximum(start, self.start), np.minimum(end, self.end)
        kept = np.flatnonzero(end > start)
        part = self[kept]
        return replace(part, start=start[kept], end=end[kept], place=part.at(start[kept]))


def joined(parts: list[Stretches]) -> Stretches:
    return Stretches(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def dot(a: Array, b: Array) -> Array:
    return np.asarray(a.real * b.real + a.imag * b.imag)


def negative(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """From when until when a t² + 2 b t + c is below zero, for a ≥ 0. If never, from infinity."""
    discriminant = b * b - a * c
    with np.errstate(all="ignore"):
        q = -b - np.copysign(np.sqrt(discriminant), b)
        first, second = q / a, c / q
    always, crosses = (a == 0) & (b == 0) & (c < 0), discriminant > 0
    return (
        np.where(crosses, np.minimum(first, second), np.where(always, -np.inf, np.inf)),
        np.where(crosses, np.maximum(first, second), np.where(always, np.inf, -np.inf)),
    )


def within(offset: Array, velocity: Array, radius: float) -> tuple[Array, Array]:
    """After how long a vehicle at `offset` from a centre enters the disc around it, and leaves it."""
    return negative(dot(velocity, velocity), dot(offset, velocity), dot(offset, offset) - radius**2)


class Cells:
    def __init__(self, sites: Array, reach: float, outages: Outages) -> None:
        self.sites, self.reach, self.outages = sites[:, 0] + 1j * sites[:, 1], reach, outages
        self._index = KDTree(sites)

    def cut(self, legs: Stretches) -> Stretches:
        """In order of vehicle and time. Where the nearest RSU is down, the search goes on without it."""
        served = [legs[np.zeros(0, int)]]
        while len(legs) and legs.down.shape[1] < len(self.sites):
            near = self._by_nearest(legs)
            enter, leave = within(near.place - self.sites[near.rsu], near.velocity, self.reach)
            near = near.between(near.start + enter, near.start + leave)
            unserved = [near[np.zeros(0, int)]]
            while len(near):
                fails, is_back = self.outages.next(near.rsu, near.start)
                working = near.between(near.start, fails)
                served.append(replace(working, down=working.down[:, :0]))
                unserved.append(near.between(fails, is_back))
                near = near.between(is_back, near.end)
            legs = joined(unserved)
            legs = replace(legs, down=np.column_stack([legs.down, legs.rsu]))
        whole = joined(served)
        return whole[np.lexsort((whole.start, whole.vehicle))]

    def _by_nearest(self, legs: Stretches) -> Stretches:
        """An RSU's cell is convex, so a leg that starts and ends in it never leaves it."""
        legs, last = replace(legs, rsu=self._nearest(legs, legs.start)), self._nearest(legs, legs.end)
        parts = []
        while len(legs):
            parts.append(legs[legs.rsu == last])
            legs, last = legs[legs.rsu != last], last[legs.rsu != last]
            first, other = self.sites[legs.rsu], self.sites[last]
            with np.errstate(all="ignore"):
                after = dot((first + other) / 2 - legs.place, other - first) / dot(
                    legs.velocity, other - first
                )
            border = np.clip(legs.start + np.nan_to_num(after), legs.start, legs.end)
            third, place = self._nearest(legs, border), legs.at(border)
            nearest_two = np.minimum(abs(place - first), abs(place - other))
            is_between = abs(place - self.sites[third]) < nearest_two - 1e-6
            before = replace(legs, end=border)
            beyond = replace(legs, start=border, place=place, rsu=np.where(is_between, third, last))
            legs, last = (
                joined([before, beyond]),
                np.concatenate([np.where(is_between, third, legs.rsu), last]),
            )
        return joined(parts)

    def _nearest(self, legs: Stretches, time: Array) -> Array:
        xy = legs.at(time).view(float).reshape(-1, 2)
        found = np.asarray(self._index.query(xy, legs.down.shape[1] + 1)[1]).reshape(
            len(xy), legs.down.shape[1] + 1
        )
        works = (found[:, :, None] != legs.down[:, None]).all(axis=2)
        return np.asarray(found[np.arange(len(found)), works.argmax(axis=1)])
