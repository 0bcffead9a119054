"""The world's changes in order of time, for a runner to act on."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from broker.contract import Moved, Seconds
from scenarios.changes import Move, Switch
from scenarios.world import World
from vehicle_obu.outlook import stay

GLANCE: Seconds = 5.0
"""A vehicle looks at its position and velocity no more often than this."""


class Timetable:
    def __init__(self, world: World, glances: bool) -> None:
        """With `glances`, vehicles keep their estimates of how long they will stay up to date."""
        self.world, self.glances = world, glances and math.isfinite(world.radio.range)
        self.arrivals = np.argsort(world.contacts.start, kind="stable")
        self.switches = sorted(
            (time, works, is_backhaul, rsu)
            for is_backhaul, outages in enumerate((world.outages, world.backhaul.outages))
            for works, times in enumerate((outages.start, outages.end))
            for time, rsu in zip(times.tolist(), outages.rsu.tolist(), strict=True)
            if time < world.tracks.duration
        )

    def changes(self) -> Iterator[tuple[Seconds, Move | Switch]]:
        traffic = Traffic()
        while (due := traffic.next_time(self)) is not None:
            yield due, traffic.advance(self)


@dataclass
class Traffic:
    """How far a run has got in its timetable."""

    arrived: int = 0
    switched: int = 0
    due: list[tuple[Seconds, int]] = field(default_factory=list)
    """A heap of when each running contact ends, or its vehicle next glances."""

    def next_time(self, table: Timetable) -> Seconds | None:
        return time if (time := min(self._times(table))) < math.inf else None

    def advance(self, table: Timetable) -> Move | Switch:
        times, world = self._times(table), table.world
        now, contacts = min(times), world.contacts
        if times[0] == now:
            _, works, is_backhaul, rsu = table.switches[self.switched]
            self.switched += 1
            return Switch(world.rsus[rsu], bool(is_backhaul), bool(works))
        if times[1] == now:
            contact = heapq.heappop(self.due)[1]
            if now >= contacts.end[contact]:
                vehicle, breaks = contacts.vehicle[contact], bool(contacts.breaks[contact])
                is_last = contact + 1 == len(contacts.vehicle) or contacts.vehicle[contact + 1] != vehicle
                return Move(world.vehicles[vehicle], Moved(None), breaks, bool(is_last))
        else:
            contact = int(table.arrivals[self.arrived])
            self.arrived += 1
        vehicle, rsu, end = (
            int(contacts.vehicle[contact]),
            int(contacts.rsu[contact]),
            float(contacts.end[contact]),
        )
        expected, glance = math.inf, math.inf
        if table.glances:
            offset, velocity, steady_until = world.motion(vehicle, rsu, now)
            # A glance in the meantime would change nothing.
            expected, glance = stay(offset, velocity, world.radio.range), max(steady_until, now + GLANCE)
        heapq.heappush(self.due, (min(glance, end), contact))
        return Move(world.vehicles[vehicle], Moved(world.rsus[rsu], expected))

    def _times(self, table: Timetable) -> tuple[Seconds, Seconds, Seconds]:
        """Of the next switch, the next that is due, and the next arrival. Ties go in this order."""
        starts, arrivals = table.world.contacts.start, table.arrivals
        return (
            table.switches[self.switched][0] if self.switched < len(table.switches) else math.inf,
            self.due[0][0] if self.due else math.inf,
            float(starts[arrivals[self.arrived]]) if self.arrived < len(arrivals) else math.inf,
        )
