"""Gives the world's parts to a testbed's vehicles and RSUs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from learning.errors import InputError
from scenarios.mobility import DEFAULT_VEHICLES
from scenarios.schema import Scenario
from scenarios.sites import DEFAULT_COUNT, Sites
from scenarios.tracks import Tracks


@dataclass(frozen=True)
class Casting:
    """Each takes the track or the site of its own name, or else the first that is free."""

    vehicles: Sequence[str] = ()
    rsus: Sequence[str] = ()
    are_all: bool = False
    """Otherwise the scenario's other vehicles and RSUs are emulated beside them."""
    self_locating: frozenset[str] = frozenset()
    """The vehicles that find their RSU for themselves, and so follow no track."""

    def sized(self, scenario: Scenario) -> Scenario:
        fleet, rsus, mobility = scenario.fleet, scenario.rsus, scenario.mobility
        if self.vehicles and not (mobility.kind == "trace" or (mobility.density and not self.are_all)):
            emulated = 0 if self.are_all else fleet.vehicles or DEFAULT_VEHICLES
            count = {"vehicles": max(emulated, len(self.vehicles))}
            scenario = scenario.changed(fleet=count, mobility={"density": None})
        if self.rsus and not rsus.positions:
            emulated = 0 if self.are_all else rsus.count or DEFAULT_COUNT
            scenario = scenario.changed(rsus={"count": max(emulated, len(self.rsus))})
        return scenario

    def tracks(self, tracks: Tracks) -> Tracks:
        if not self.vehicles:
            return tracks
        first = tracks.time[np.minimum(tracks.first_sample[:-1], len(tracks.time) - 1)]
        names, taken = _renamed(
            tracks.names, self.vehicles, np.argsort(first, kind="stable").tolist(), "vehicles"
        )
        tracks = replace(tracks, names=names)
        return tracks.only(np.array(taken)) if self.are_all else tracks

    def sites(self, sites: Sites) -> Sites:
        names, taken = _renamed(sites.names, self.rsus, range(len(sites.names)), "RSUs")
        return Sites([names[at] for at in taken], sites.xy[taken]) if self.are_all else Sites(names, sites.xy)


def _renamed(
    parts: Sequence[str], players: Sequence[str], order: Sequence[int], noun: str
) -> tuple[list[str], list[int]]:
    """The parts' new names, and which of them are taken."""
    if len(players) > len(parts):
        raise InputError(
            f"The testbed has {len(players)} {noun}, and the scenario's world only {len(parts)}."
        )
    names, real, known = list(parts), set(players), set(parts)
    free = (at for at in order if parts[at] not in real)
    for player in players:
        if player not in known:
            names[next(free)] = player
    return names, [at for at, name in enumerate(names) if name in real]
