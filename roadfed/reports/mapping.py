"""`map.json`: all that a report needs of the world, in a size that neither fleet nor duration can swell."""

import base64
import json
import math
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from broker.contract import Seconds
from learning.arrays import Array
from scenarios.tracks import FOREVER
from scenarios.world import World

MAP_FILE = "map.json"
FEWEST_FRAMES, MOST_FRAMES, FRAMES_A_SECOND = 30, 300, 4
MOST_POSITIONS, MOST_A_FRAME, MOST_NAMES = 200_000, 1000, 20_000
MOST_LEGS, MOST_ROADS, FINEST_CELLS = 150_000, 10_000, 300
MOMENTS, BINS, MOST_RSUS = 120, 40, 150
OUT_OF_RANGE, ATTACHED, DOWNLOADING, UPLOADING = range(4)


class MapMaker:
    def __init__(self, world: World, trackless: Collection[str] = ()) -> None:
        """The `trackless` vehicles are in the real world, where this one cannot see them."""
        self._world, self._trackless = world, trackless

    def file(self, transfers: pd.DataFrame, until: Seconds) -> bytes:
        world, until = self._world, self._end(until)
        transfers = transfers[transfers["link"] == "road"]
        content = {
            "vehicles": len(world.vehicles),
            "box": self._box.ravel().tolist(),
            "roads": self._roads,
            "rsus": {"names": list(world.sites.names), "xy": world.sites.xy.round(1).tolist()},
            "range": world.radio.range if math.isfinite(world.radio.range) else None,
            "transfers": bool(len(transfers)),
            "frames": self._frames(transfers, until),
            **_contact_counts(world, until),
        }
        return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()

    def shown(self, transfers: pd.DataFrame, until: Seconds) -> pd.DataFrame:
        """Enough of them to make the same file: those that a frame catches, and the first on the road."""
        times, road = _times(self._end(until)), transfers[transfers["link"] == "road"]
        rows, _ = _moments(times, road["start"].to_numpy(float), road["end"].to_numpy(float))
        return road.iloc[np.union1d(rows, np.arange(min(len(road), 1)))]

    def _end(self, until: Seconds) -> Seconds:
        return max(min(until, self._world.tracks.duration), 1e-3)

    @cached_property
    def _box(self) -> Array:
        """The lower left corner, and the upper right."""
        columns = list(zip(self._world.tracks.xy.T, self._world.sites.xy.T, strict=True))
        low = [math.floor(min(driven.min(), sited.min())) for driven, sited in columns]
        high = [math.floor(max(driven.max(), sited.max())) + 1 for driven, sited in columns]
        return np.array([low, high])

    def _packed(self, xy: Array) -> str:
        low, high = self._box
        return _text(((xy - low) / (high - low) * 65535).round().clip(0, 65535), "<u2")

    @cached_property
    def _roads(self) -> str:
        """Legs that join the same two cells are one piece of road, between the cells' mean positions."""
        tracks, (low, high) = self._world.tracks, self._box
        legs = tracks.legs[:: len(tracks.legs) // MOST_LEGS + 1]
        ends, across = np.concatenate([tracks.xy[legs], tracks.xy[legs + 1]]), FINEST_CELLS
        while True:
            column, row = ((ends - low) * (across / (high - low).max())).astype(int).T
            cell, cells = column * (across + 1) + row, (across + 1) ** 2
            start, end = cell.reshape(2, -1)
            pieces = np.unique((np.minimum(start, end) * cells + np.maximum(start, end))[start != end])
            if len(pieces) <= MOST_ROADS:
                break
            across = across * 3 // 4
        joined = np.stack(np.divmod(pieces, cells), axis=1).ravel()
        means = [np.bincount(cell, own)[joined] / np.bincount(cell)[joined] for own in ends.T]
        return self._packed(np.stack(means, axis=1))

    def _frames(self, transfers: pd.DataFrame, until: Seconds) -> dict[str, Any]:
        tracks, contacts = self._world.tracks, self._world.contacts
        times = _times(until)
        count = len(times)
        legs = tracks.legs[tracks.time[tracks.legs] < until]
        shown, share = self._sample(legs, times)
        legs = legs[shown[tracks.vehicle[legs]]]
        row, frame = _moments(times, tracks.time[legs], tracks.time[legs + 1])
        order = np.argsort(frame, kind="stable")
        legs, frame = legs[row[order]], frame[order]
        vehicle, state = tracks.vehicle[legs].astype(int), np.full(len(legs), OUT_OF_RANGE)

        def mark(doing: int, who: Array, start: Array, end: Array) -> None:
            own = (who >= 0) & shown[who]
            rows, frames = _moments(times, start[own], end[own])
            state[np.isin(vehicle * count + frame, who[own][rows].astype(int) * count + frames)] = doing

        mark(ATTACHED, contacts.vehicle, contacts.start, contacts.end)
        for doing, direction, party in ((DOWNLOADING, "down", "receiver"), (UPLOADING, "up", "sender")):
            if len(own := transfers[transfers["direction"] == direction]):
                who = pd.Index(tracks.names).get_indexer(pd.Index(own[party]))
                mark(doing, who, own["start"].to_numpy(float), own["end"].to_numpy(float))
        present, number = np.unique(vehicle, return_inverse=True)
        return {
            "share": share,
            "seconds": times.round(4).tolist(),
            "first": np.searchsorted(frame, np.arange(count + 1)).tolist(),
            "names": [tracks.names[own] for own in present],
            "vehicle": _text(number, "<u2"),
            "xy": self._packed(tracks.along(legs, times[frame])),
            "state": _text(state, "u1"),
        }

    def _sample(self, legs: Array, times: Array) -> tuple[Array, float]:
        """Which vehicles are shown, and their share. They are the same in every frame."""
        tracks = self._world.tracks
        begun, ended = (
            np.bincount(np.searchsorted(times, tracks.time[at]), minlength=len(times) + 1)
            for at in (legs, legs + 1)
        )
        on_road, fleet = np.cumsum(begun - ended), len(tracks.names)
        driving = np.count_nonzero(np.bincount(tracks.vehicle[legs]))
        excess = max(1, on_road.sum() / MOST_POSITIONS, on_road.max() / MOST_A_FRAME, driving / MOST_NAMES)
        # Shuffled, since lanes and parking places are dealt out in turn.
        shown = np.random.default_rng(0).permutation(fleet) < fleet / excess
        if self._trackless:
            shown &= [name not in self._trackless for name in tracks.names]
        return shown, round(float(shown.mean()), 4)


def _times(until: Seconds) -> Array:
    count = min(max(round(until * FRAMES_A_SECOND), FEWEST_FRAMES), MOST_FRAMES)
    # A leg and a contact stop just short of their ends, and many end with the world.
    return np.linspace(0, until * (1 - 1e-9), count)


def _moments(times: Array, start: Array, end: Array) -> tuple[Array, Array]:
    """Each pair of a span and a time within it, as places in their arrays."""
    first = np.searchsorted(times, start)
    counts = np.maximum(np.searchsorted(times, end) - first, 0)
    row = np.repeat(np.arange(len(first)), counts)
    return row, first[row] + np.arange(len(row)) - (np.cumsum(counts) - counts)[row]


def _text(values: Array, kind: str) -> str:
    return base64.b64encode(values.astype(kind).tobytes()).decode()


def _contact_counts(world: World, until: Seconds) -> dict[str, Any]:
    contacts = world.contacts
    begun = contacts.start < until
    lengths, handovers = (contacts.end - contacts.start)[begun], contacts.start[contacts.handovers & begun]
    counts: dict[str, Any] = {"occupancy": _occupancy(world, until)} if len(lengths) else {}
    if len(lengths) and np.median(lengths) < FOREVER:
        top = float(np.quantile(lengths, 0.99))
        counts["contacts"] = _histogram(np.minimum(lengths, top), top)
    if len(handovers):
        counts["handovers"] = _histogram(handovers, until)
    return counts


def _histogram(values: Array, top: float) -> dict[str, Any]:
    counts, edges = np.histogram(values, BINS, (0, max(top, 1e-3)))
    return {"seconds": ((edges[:-1] + edges[1:]) / 2).round(4).tolist(), "counts": counts.tolist()}


def _occupancy(world: World, until: Seconds) -> dict[str, Any]:
    """Of the busiest RSUs, if there are many."""
    contacts, moments = world.contacts, (np.arange(MOMENTS) + 0.5) * until / MOMENTS
    shape = len(world.rsus), MOMENTS + 1

    def passed(times: Array) -> Array:
        cells = contacts.rsu.astype(int) * shape[1] + np.searchsorted(moments, times)
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).cumsum(axis=1)[:, :-1]

    counts = passed(contacts.start) - passed(contacts.end)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MOST_RSUS])
    names = [world.sites.names[rsu] for rsu in shown]
    return {"seconds": moments.round(4).tolist(), "rsus": names, "counts": counts[shown].tolist()}
