"""Which RSU each vehicle is attached to, and when: worked out exactly and ahead of the run.

A vehicle takes the nearest working RSU in range. It keeps that one until it is out of range or down, or until
it is over half the range away and another is enough nearer.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from learning.arrays import Array
from scenarios.cells import Cells, Stretches, dot, negative, within
from scenarios.outages import Outages
from scenarios.tracks import Tracks

BLOCK = 300_000
"""Vehicles are taken so many legs at a time, with a long leg counted once for each 50 m."""
SEAM = 1e-6
"""Seconds. Stretches closer than this are one contact, and a shorter contact is none."""
ENDLESS = 1e9


@dataclass(frozen=True)
class Contacts:
    """In order of vehicle and time."""

    vehicle: Array
    rsu: Array
    start: Array
    end: Array
    breaks: Array
    """Whether it ends with the link's loss, and not with a goodbye."""

    @property
    def vehicle_seconds(self) -> float:
        return float((self.end - self.start).sum())

    @cached_property
    def handovers(self) -> Array:
        """Which contacts are with another RSU than their vehicle's last."""
        return np.concatenate([[False], (np.diff(self.vehicle) == 0) & (np.diff(self.rsu) != 0)])[
            : len(self.rsu)
        ]

    def until(self, time: float) -> "Contacts":
        if time >= self.end.max(initial=0):
            return self
        early = self.only(self.start < time)
        return replace(early, end=np.minimum(early.end, time), breaks=early.breaks & (early.end <= time))

    def only(self, rows: Array) -> "Contacts":
        return Contacts(
            self.vehicle[rows], self.rsu[rows], self.start[rows], self.end[rows], self.breaks[rows]
        )


def find_contacts(
    tracks: Tracks, sites: Array, reach: float, nearer: float = 0.0, outages: Outages | None = None
) -> Contacts:
    """Another RSU is enough nearer within the share `nearer` of the present one's distance."""
    cells = Cells(sites, min(reach, ENDLESS), outages or Outages.of([]))
    first_legs = np.searchsorted(tracks.legs, tracks.first_sample)
    driven = np.cumsum(1 + np.hypot(*(tracks.xy[tracks.legs + 1] - tracks.xy[tracks.legs]).T) / 50)
    block = np.concatenate([[0], driven // BLOCK])[first_legs]
    edges = np.unique([0, *first_legs[1:][np.diff(block) > 0], len(tracks.legs)])
    parts = [
        _follow(cells, cells.cut(_stretches(tracks, tracks.legs[first:last])), nearer)
        for first, last in itertools.pairwise(edges)
    ]
    return Contacts(*map(np.concatenate, zip(*parts, strict=True)))


def _stretches(tracks: Tracks, legs: Array) -> Stretches:
    start, end = tracks.time[legs], tracks.time[legs + 1]
    origin, goal = (tracks.xy[at, 0] + 1j * tracks.xy[at, 1].astype(float) for at in (legs, legs + 1))
    none = np.zeros((len(legs), 0), int)
    return Stretches(tracks.vehicle[legs], start, end, origin, (goal - origin) / (end - start), none, legs)


def _follow(cells: Cells, near: Stretches, nearer: float) -> tuple[Array, Array, Array, Array, Array]:
    """A *run* is a vehicle's time with one RSU as the nearest. It attaches in some runs and skips others."""
    goes_on = np.zeros(len(near) + 1, bool)
    goes_on[1:-1] = (np.diff(near.vehicle) == 0) & (near.start[1:] - near.end[:-1] <= SEAM)
    is_head = ~goes_on
    is_head[1:-1] |= np.diff(near.rsu) != 0
    heads = np.flatnonzero(is_head)
    end, breaks, left_in = _leaving(cells, near, nearer, goes_on, heads)
    following, taken, run = (np.cumsum(is_head) - 1)[left_in].tolist(), [], 0
    while run < len(following):
        taken.append(run)
        run = following[run]
    head, end, breaks = near[heads[:-1][taken]], end[taken], breaks[taken]
    same_vehicle = np.diff(head.vehicle, prepend=-1) == 0
    start = np.where(same_vehicle, np.maximum(head.start, np.roll(end, 1)), head.start)
    is_joined = same_vehicle & (start - np.roll(end, 1) <= SEAM)
    start = np.where(is_joined, np.roll(end, 1), start)
    first = ~is_joined | (head.rsu != np.roll(head.rsu, 1))
    last = np.roll(first, -1)
    lasting = end[last] - start[first] > SEAM
    return (
        head.vehicle[first][lasting].astype(np.int32),
        head.rsu[first][lasting].astype(np.int16),
        start[first][lasting],
        end[last][lasting],
        breaks[last][lasting],
    )


def _leaving(
    cells: Cells, near: Stretches, nearer: float, goes_on: Array, heads: Array
) -> tuple[Array, Array, Array]:
    """For a vehicle that attaches in each run: when it leaves, whether the link breaks, and in which stretch.

    If its RSU becomes the nearest again first, it is said to leave there, and that run takes over.
    """
    rsu, at = near.rsu[heads[:-1]], heads[1:].copy()
    end, breaks, pending = np.zeros(len(rsu)), np.ones(len(rsu), bool), np.arange(len(rsu))
    while len(pending):
        end[pending] = near.end[at[pending] - 1]
        pending = pending[goes_on[at[pending]]]
        pending = pending[near.rsu[at[pending]] != rsu[pending]]
        ahead = near[at[pending]]
        own, other = ahead.place - cells.sites[rsu[pending]], ahead.place - cells.sites[ahead.rsu]
        enter, leave = within(own, ahead.velocity, cells.reach)
        lost = ahead.start + np.where(enter > SEAM, 0, leave)
        lost = np.maximum(
            np.minimum(lost, cells.outages.next(rsu[pending], ahead.start - SEAM)[0]), ahead.start
        )
        change = ahead.start + _better(
            own, other, ahead.velocity, nearer, cells.reach / 2 * (cells.reach < ENDLESS)
        )
        end[pending], breaks[pending] = np.minimum(lost, change), lost <= change
        pending = pending[end[pending] >= ahead.end]
        breaks[pending] = True
        at[pending] += 1
    return end, breaks, at


def _better(own: Array, other: Array, velocity: Array, nearer: float, content: float) -> Array:
    """How long until the other RSU is enough nearer, with the vehicle's own beyond `content`."""
    if not nearer:  # Or rounding would hand over a vehicle that drives right under the other.
        return np.full(len(own), np.inf)
    k = nearer**2
    first, last = negative(
        (1 - k) * dot(velocity, velocity),
        dot(other - k * own, velocity),
        dot(other, other) - k * dot(own, own),
    )
    first = np.maximum(first, 0)
    enter, leave = within(own, velocity, content)
    first = np.where((enter <= first) & (first < leave), leave, first)
    return np.where(first < last, first, np.inf)
