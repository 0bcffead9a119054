"""The world of a scenario: tracks, sites, radio, backhaul and outages. It is fixed for a run."""

import bisect
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from broker.contract import Seconds
from broker.topics import address
from learning.arrays import Array
from learning.errors import InputError
from learning.streams import stream
from scenarios import mobility
from scenarios.casting import Casting
from scenarios.contacts import find_contacts
from scenarios.outages import Outages, outages_of
from scenarios.radios.choice import DISC_RANGE, build_radio
from scenarios.radios.radio import BYTES_PER_MEGABIT, Radio, Spot
from scenarios.schema import Scenario
from scenarios.sites import DEFAULT_COUNT, Sites, for_coverage, lattice, read_sites
from scenarios.tracks import FOREVER, Tracks

BACKHAUL_MBPS, BACKHAUL_LATENCY = 100.0, 0.005
DAY: Seconds = 86_400.0
RATE_SAMPLES = 400


@dataclass(frozen=True)
class Backhaul:
    rate: float
    """Bytes a second in each direction, for each RSU."""
    latency: Seconds
    outages: Outages


class World:
    def __init__(
        self, tracks: Tracks, sites: Sites, radio: Radio, backhaul: Backhaul, outages: Outages
    ) -> None:
        self.tracks, self.sites, self.radio, self.backhaul = tracks, sites, radio, backhaul
        self.outages = outages
        """Of the RSUs themselves."""
        self.vehicles = [address("vehicle", name) for name in tracks.names]
        self.rsus = [address("rsu", name) for name in sites.names]
        self.numbers = {node: n for nodes in (self.vehicles, self.rsus) for n, node in enumerate(nodes)}
        self.contacts = find_contacts(tracks, sites.xy, radio.range, radio.nearer, outages)

    def release(self, names: frozenset[str]) -> None:
        """These vehicles are in the real world, so this one knows nothing of their contacts."""
        self.contacts = self.contacts.only(
            ~np.array([name in names for name in self.tracks.names])[self.contacts.vehicle]
        )

    def next_failures(self, now: Seconds) -> Array:
        """When each RSU, or its backhaul, next fails. For one that is down, that has passed."""
        rsus, time = np.arange(len(self.rsus)), np.full(len(self.rsus), now)
        return np.minimum(self.outages.next(rsus, time)[0], self.backhaul.outages.next(rsus, time)[0])

    def motion(self, vehicle: int, rsu: int, now: Seconds) -> tuple[complex, complex, Seconds]:
        """Where a vehicle is as seen from an RSU, its velocity, and until when it keeps that."""
        tracks = self.tracks
        first, end = tracks.first_sample[vehicle : vehicle + 2].tolist()
        at = bisect.bisect(tracks.time, now, first + 1, end - 1) - 1
        (start, until), ends = tracks.time[at : at + 2].tolist(), tracks.xy[at : at + 2].tolist()
        origin, goal, site = complex(*ends[0]), complex(*ends[1]), complex(*self.sites.xy[rsu].tolist())
        velocity = (goal - origin) / (until - start) if until > start else 0j
        return origin + velocity * (now - start) - site, velocity, until

    def rate(self, vehicle: int, rsu: int, upward: bool, now: Seconds) -> float:
        """Bytes a second, with the channel to oneself."""
        offset = self.motion(vehicle, rsu, now)[0] if self.radio.rates else 0j
        return self.radio.rate(Spot(vehicle, rsu, offset.real, offset.imag, now), upward)

    @cached_property
    def typical_rates(self) -> tuple[float, float]:
        """Down and up: the medians over the time that vehicles are attached, leaving out dead moments."""
        if not len((contacts := self.contacts).start):
            return self.radio.rate(Spot(0, 0, 1, 0, 0), False), self.radio.rate(Spot(0, 0, 1, 0, 0), True)
        total = np.cumsum(contacts.end - contacts.start)
        marks = (np.arange(RATE_SAMPLES) + np.random.default_rng(0).random(RATE_SAMPLES)) / RATE_SAMPLES
        at = np.searchsorted(total, marks * total[-1])
        moments = contacts.end[at] - (total[at] - marks * total[-1])
        spots = list(
            zip(contacts.vehicle[at].tolist(), contacts.rsu[at].tolist(), moments.tolist(), strict=True)
        )
        down, up = (
            float(
                np.median([rate for v, r, now in spots if (rate := self.rate(v, r, upward, now)) > 0] or [1])
            )
            for upward in (False, True)
        )
        return down, up


def build_world(scenario: Scenario, casting: Casting | None = None) -> World:
    casting = casting or Casting()
    settings, vehicles, rsus, outages = (
        scenario.mobility,
        scenario.fleet.vehicles,
        scenario.rsus,
        scenario.outages,
    )
    count, is_parked = rsus.count or DEFAULT_COUNT, settings.kind == "parked"
    if is_parked:
        radio = build_radio(scenario, vehicles or mobility.DEFAULT_VEHICLES)
        sites = casting.sites(read_sites(rsus) if rsus.positions else lattice(count, _reach(radio)))
        if not settings.duration and (outages.are_any or scenario.training.algorithm == "none"):
            settings = settings.model_copy(update={"duration": DAY})
        tracks = casting.tracks(mobility.parked(settings, vehicles, sites.xy, _reach(radio)))
    else:
        tracks = casting.tracks(mobility.moving(settings, vehicles, scenario.seed))
        if not len(tracks.legs):
            raise InputError("No vehicle is ever on the road: none has two positions in a row.")
        radio = build_radio(scenario, len(tracks.names))
        if rsus.positions:
            sites = read_sites(rsus, tracks, is_made_up=settings.kind in ("grid", "highway"))
        else:
            sites = for_coverage(count, _reach(radio), tracks, stream(scenario.seed, "sites"))
        sites = casting.sites(sites)
    mbps, latency = (BACKHAUL_MBPS, BACKHAUL_LATENCY) if radio.is_real else (math.inf, 0.0)
    backhaul = Backhaul(
        (scenario.backhaul.rate_mbps or mbps) * BYTES_PER_MEGABIT,
        latency if scenario.backhaul.latency is None else scenario.backhaul.latency,
        outages_of("backhaul", outages, sites.names, tracks.duration, scenario.seed),
    )
    down = outages_of("rsus", outages, sites.names, tracks.duration, scenario.seed)
    world = World(tracks, sites, radio, backhaul, down)
    if casting.self_locating:
        world.release(casting.self_locating)
    elif not len(world.contacts.start):
        raise InputError(
            f"No vehicle ever comes within {radio.range:g} m of an RSU{' that works' * bool(len(down.rsu))}. "
            f"The vehicles drive in {_box(tracks.xy)} and the RSUs stand in {_box(sites.xy)}. "
            "Are both of the same place, and if in metres, from the same origin?"
        )
    return world


def resolved(scenario: Scenario, world: World) -> Scenario:
    """The scenario with the values that the world's unset keys came to have."""
    found: dict[str, dict[str, object]] = (
        {} if scenario.rsus.positions else {"rsus": {"count": len(world.rsus)}}
    )
    # A script is asked for a fleet and a duration, and may return others.
    if ":" not in scenario.mobility.kind:
        found["fleet"] = {"vehicles": len(world.vehicles)}
        found["mobility"] = {"duration": world.tracks.duration} if world.tracks.duration < FOREVER else {}
    return scenario.changed(**found)


def _reach(radio: Radio) -> float:
    """What RSUs are placed for."""
    return DISC_RANGE if math.isinf(radio.range) else radio.range


def _box(xy: Array) -> str:
    (left, bottom), (right, top) = xy.min(axis=0), xy.max(axis=0)
    return f"x {left:.0f}..{right:.0f}, y {bottom:.0f}..{top:.0f}"
