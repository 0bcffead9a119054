"""When each vehicle is in range of each RSU, worked out exactly and ahead of the run."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from learning.arrays import Array
from scenarios.tracks import Tracks

BLOCK = 100_000
SEAM = 1e-6
"""Seconds. Stretches closer than this are one contact, and a shorter contact is none."""


@dataclass(frozen=True)
class Contacts:
    vehicle: Array
    rsu: Array
    start: Array
    end: Array

    @property
    def vehicle_seconds(self) -> float:
        """Time in range of at least one RSU, summed over the fleet."""
        times, steps = np.concatenate([self.start, self.end]), np.repeat([1, -1], len(self.start))
        order = np.lexsort((times, np.tile(self.vehicle, 2)))
        return float(np.diff(times[order])[np.cumsum(steps[order])[:-1] > 0].sum())


def find_contacts(tracks: Tracks, sites: Array, reach: float) -> Contacts:
    index = KDTree(sites)
    if np.isinf(reach):
        # Nothing ever breaks a link, so a vehicle stays with the RSU nearest to where it first appears.
        vehicle, legs = tracks.vehicle[tracks.legs], tracks.legs
        nearest = np.asarray(index.query(tracks.xy[tracks.first_sample[:-1]])[1])
        return _merged(Contacts(vehicle, nearest[vehicle], tracks.time[legs], tracks.time[legs + 1]))
    length = np.linalg.norm(tracks.xy[tracks.legs + 1] - tracks.xy[tracks.legs], axis=1)
    # Legs of like length are searched together, so that one long leg does not widen every search.
    by_length = tracks.legs[np.argsort(length, kind="stable")]
    parts = [
        _crossings(tracks, by_length[at : at + BLOCK], index, reach) for at in range(0, len(length), BLOCK)
    ]
    return _merged(Contacts(*(np.concatenate(column) for column in zip(*parts, strict=True))))


def _crossings(tracks: Tracks, legs: Array, index: KDTree, reach: float) -> tuple[Array, Array, Array, Array]:
    """The stretch of each leg that lies within each RSU's disc."""
    origin, step = tracks.xy[legs], tracks.xy[legs + 1] - tracks.xy[legs]
    middles = KDTree(origin + step / 2, balanced_tree=False, compact_nodes=False)
    near = middles.sparse_distance_matrix(index, reach + np.hypot(*step.T).max() / 2, output_type="ndarray")
    leg, rsu, offset, step = (
        legs[near["i"]],
        near["j"],
        origin[near["i"]] - index.data[near["j"]],
        step[near["i"]],
    )
    # |offset + share * step| = reach, a quadratic in the share of the leg.
    a, b, c = (step**2).sum(1), (offset * step).sum(1), (offset**2).sum(1) - reach**2
    root, standing = np.sqrt(np.maximum(b * b - a * c, 0)), a == 0
    a[standing] = 1
    enter = np.where(standing, 0, np.clip((-b - root) / a, 0, 1))
    leave = np.where(standing, c <= 0, np.clip((-b + root) / a, 0, 1))
    inside = leave > enter
    leg, began = leg[inside], tracks.time[leg[inside]]
    seconds = tracks.time[leg + 1] - began
    return tracks.vehicle[leg], rsu[inside], began + enter[inside] * seconds, began + leave[inside] * seconds


def _merged(parts: Contacts) -> Contacts:
    order = np.lexsort((parts.start, parts.rsu, parts.vehicle))
    vehicle, rsu, start, end = parts.vehicle[order], parts.rsu[order], parts.start[order], parts.end[order]
    first = np.ones(len(order), bool)
    first[1:] = (np.diff(vehicle) != 0) | (np.diff(rsu) != 0) | (start[1:] - end[:-1] > SEAM)
    vehicle, rsu, start, end = vehicle[first], rsu[first], start[first], end[np.roll(first, -1)]
    lasting = end - start > SEAM
    return Contacts(vehicle[lasting], rsu[lasting], start[lasting], end[lasting])
