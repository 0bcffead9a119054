"""Real vehicles that find their RSU for themselves: by where gpsd says they are, or by which one answers."""

import asyncio
import cmath
import contextlib
import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from broker.contract import Moved, Seconds
from broker.topics import address
from roadfed.field.bundle import Manifest
from scenarios.changes import Move
from scenarios.stage import Stage
from vehicle_obu.outlook import stay

LOOK_EVERY: Seconds = 0.2
PATIENCE: Seconds = 3.0
"""How long an RSU may stay silent before the next is tried."""
SHUN: Seconds = 15.0
STALE: Seconds = 10.0
METRES_A_DEGREE = 111_195.0


@dataclass(frozen=True)
class Fix:
    latitude: float
    longitude: float
    velocity: complex
    """East and north."""
    taken: Seconds

    def offset(self, latitude: float, longitude: float) -> complex:
        """From a nearby place, in metres."""
        east = ((self.longitude - longitude + 180) % 360 - 180) * math.cos(math.radians(latitude))
        return METRES_A_DEGREE * complex(east, self.latitude - latitude)


class Gpsd:
    def __init__(self, port: int, warn: Callable[[str], None]) -> None:
        self._port, self._warn = port, warn
        self.fix: Fix | None = None

    async def listen(self) -> None:
        while True:
            try:
                reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
                with contextlib.closing(writer):
                    writer.write(b'?WATCH={"enable":true,"json":true}\n')
                    async for line in reader:
                        self._read(json.loads(line))
            except (OSError, ValueError) as error:
                self._warn(f"Cannot read gpsd on port {self._port}: {error}. Is it running?")
            await asyncio.sleep(1)

    def _read(self, report: Any) -> None:
        match report:
            case {"class": "TPV", "mode": 2 | 3, "lat": latitude, "lon": longitude}:
                velocity = cmath.rect(report.get("speed", 0), math.radians(90 - report.get("track", 0)))
                self.fix = Fix(latitude, longitude, velocity, time.monotonic())


@dataclass
class Seeker:
    """One vehicle's choice, by the rule of the emulated ones. An RSU that does not answer counts as down."""

    reach: float
    nearer: float
    rsu: str | None = None
    answered: Seconds = 0.0
    failed: dict[str, Seconds] = field(default_factory=dict)

    def choose(self, distances: Mapping[str, float], hears: bool, now: Seconds) -> str | None:
        if hears:
            self.answered = now
        elif self.rsu and now - self.answered > PATIENCE:
            self.failed[self.rsu], self.answered = now, now
        self.failed = {rsu: when for rsu, when in self.failed.items() if now - when < SHUN}
        in_range = {rsu: distance for rsu, distance in distances.items() if distance <= self.reach}
        best = min(in_range, key=lambda rsu: (self.failed.get(rsu, -math.inf), in_range[rsu]), default=None)
        if best and self.rsu in in_range and self.failed.get(self.rsu) != now:
            own, content = in_range[self.rsu], self.reach / 2 if math.isfinite(self.reach) else 0
            if best in self.failed or own <= content or in_range[best] >= self.nearer * own:
                return self.rsu
        if best != self.rsu:
            self.rsu, self.answered = best, now
        return best


async def locate(
    stage: Stage,
    manifest: Manifest,
    vehicles: Sequence[str],
    rsus: Sequence[str],
    radio: tuple[float, float],
    gpsd: Gpsd | None,
) -> None:
    """`radio` is the scenario's range, and the share of the distance at which another RSU is better."""
    usable = [
        rsu
        for rsu in manifest.limits.reach or rsus
        if rsu in rsus and (not gpsd or rsu in manifest.positions)
    ]
    began, seekers = time.monotonic(), {vehicle: Seeker(*radio) for vehicle in vehicles}
    while True:
        now, fix = time.monotonic(), gpsd.fix if gpsd else None
        if gpsd and not fix and now - began < PATIENCE:
            await asyncio.sleep(LOOK_EVERY)
            continue
        # With no fix, as in a tunnel, whichever answers will do.
        fix = fix if fix and now - fix.taken < STALE else None
        offsets = {address("rsu", rsu): fix.offset(*manifest.positions[rsu]) if fix else 0j for rsu in usable}
        distances = [(rsu, abs(offset)) for rsu, offset in offsets.items()]
        for place, (vehicle, seeker) in enumerate(seekers.items()):
            # Ties go to the first, so each vehicle's list starts elsewhere.
            turn, host = place % max(len(distances), 1), stage.hosts.get(vehicle)
            rsu = seeker.choose(dict(distances[turn:] + distances[:turn]), bool(host and host.hears), now)
            expected = stay(offsets[rsu], fix.velocity, seeker.reach) if rsu and fix else math.inf
            stage.move(Move(vehicle, Moved(rsu, expected)))
        await asyncio.sleep(LOOK_EVERY)
