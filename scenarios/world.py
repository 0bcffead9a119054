"""The world of a scenario: tracks, sites and radio, and the changes of who hears whom."""

from dataclasses import dataclass, field

import numpy as np

from broker.contract import Moved, Seconds
from broker.topics import address
from learning.arrays import Array
from learning.errors import InputError
from learning.streams import stream
from scenarios import mobility
from scenarios.contacts import find_contacts
from scenarios.radio import Radio, build_radio
from scenarios.schema import Scenario
from scenarios.sites import DEFAULT_COUNT, Sites, for_coverage, lattice, read_sites
from scenarios.tracks import Tracks


class World:
    """Fixed for a run. `Traffic` holds how far a run has got."""

    def __init__(self, tracks: Tracks, sites: Sites, radio: Radio) -> None:
        self.tracks, self.sites, self.radio = tracks, sites, radio
        self.vehicles = [address("vehicle", name) for name in tracks.names]
        self.rsus = [address("rsu", name) for name in sites.names]
        self._numbers = {node: n for nodes in (self.vehicles, self.rsus) for n, node in enumerate(nodes)}
        self.contacts = contacts = find_contacts(tracks, sites.xy, radio.range)
        time = np.concatenate([contacts.start, contacts.end])
        vehicle, rsu = np.tile(contacts.vehicle, 2), np.tile(contacts.rsu, 2)
        order = np.lexsort((vehicle, time))
        self.changes = time[order], vehicle[order], rsu[order]
        """Time, vehicle and RSU of each entry into range and each exit, in order."""
        self.last_contact = np.zeros(len(self.vehicles))
        np.maximum.at(self.last_contact, contacts.vehicle, contacts.end)

    def rate(self, vehicle: str, rsu: str, now: Seconds) -> float:
        if len(self.radio.rates) == 1:
            return self.radio.rates[0]
        return self.radio.rate(self.distances(self._numbers[vehicle], [self._numbers[rsu]], now)[0])

    def distances(self, vehicle: int, rsus: list[int], now: Seconds) -> Array:
        return np.asarray(np.hypot(*(self.sites.xy[rsus] - self.tracks.position(vehicle, now)).T))


@dataclass
class Traffic:
    cursor: int = 0
    in_range: dict[int, set[int]] = field(default_factory=dict)

    def next_time(self, world: World) -> Seconds | None:
        times = world.changes[0]
        return float(times[self.cursor]) if self.cursor < len(times) else None

    def advance(self, world: World) -> tuple[str, Moved, bool]:
        """The next vehicle whose RSUs change, what it hears now, and whether it is gone for good."""
        times, vehicles, rsus = world.changes
        now, vehicle = float(times[self.cursor]), int(vehicles[self.cursor])
        heard = self.in_range.pop(vehicle, set())
        while self.cursor < len(times) and times[self.cursor] == now and vehicles[self.cursor] == vehicle:
            heard ^= {int(rsus[self.cursor])}
            self.cursor += 1
        nearest = sorted(heard)
        if heard:
            self.in_range[vehicle] = heard
        if len(heard) > 1:
            nearest = [nearest[n] for n in np.argsort(world.distances(vehicle, nearest, now), kind="stable")]
        moved = Moved(tuple(world.rsus[rsu] for rsu in nearest))
        return world.vehicles[vehicle], moved, bool(now >= world.last_contact[vehicle])


def build_world(scenario: Scenario) -> World:
    radio, vehicles = build_radio(scenario.radio), scenario.fleet.vehicles
    reach = scenario.radio.range if radio.is_ideal else radio.range
    count = scenario.rsus.count or DEFAULT_COUNT
    rsus, kind = scenario.rsus, scenario.mobility.kind
    if kind == "parked":
        sites = read_sites(rsus) if rsus.positions else lattice(count, reach)
        tracks = mobility.parked(scenario.mobility, vehicles, sites.xy, reach)
    else:
        tracks = mobility.moving(scenario.mobility, vehicles, scenario.seed)
        if not len(tracks.legs):
            raise InputError("No vehicle is ever on the road: none has two positions in a row.")
        if rsus.positions:
            sites = read_sites(rsus, tracks, is_made_up=kind in ("grid", "highway"))
        else:
            sites = for_coverage(count, reach, tracks, stream(scenario.seed, "sites"))
    world = World(tracks, sites, radio)
    if not len(world.contacts.start):
        raise InputError(
            f"No vehicle ever comes within {radio.range:g} m of an RSU. "
            f"The vehicles drive in {_box(tracks.xy)} and the RSUs stand in {_box(sites.xy)}. "
            "Are both of the same place, and if in metres, from the same origin?"
        )
    return world


def _box(xy: Array) -> str:
    (left, bottom), (right, top) = xy.min(axis=0), xy.max(axis=0)
    return f"x {left:.0f}..{right:.0f}, y {bottom:.0f}..{top:.0f}"
