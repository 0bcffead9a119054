"""ns-2 movement files, as SUMO's traceExporter, BonnMotion and setdest write them."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from learning.errors import InputError
from learning.text import open_text
from scenarios.traces.fixes import Fixes
from scenarios.tracks import MAX_POSITIONS
from vehicle_obu.settings import MAX_VEHICLES

COMMAND = re.compile(
    r"""\s*(?:\$ns_?\s+at\s+(?P<time>\S+)\s+["{]\s*)?\\?\$\w+\((?P<node>\d{1,18})\)\s+"""
    r"""(?P<verb>setdest|set\s+[XY]_|start|stop)\b(?P<values>[^"};#]*)(?:.*SUMO-ID:(?P<name>.*))?"""
)
ARITY = {"setdest": 3, "X_": 1, "Y_": 1, "start": 0, "stop": 0}


@dataclass
class Node:
    name: str
    place: dict[str, float] = field(default_factory=dict)
    moves: "array[float]" = field(default_factory=lambda: array("d"))
    """Time, x, y and speed of each. A jump has no speed, and only one of x and y."""
    switches: list[tuple[float, bool]] = field(default_factory=list)

    def spells(self, end: float) -> Iterator[tuple[float, float]]:
        """When it is on the road."""
        switches = sorted(self.switches)
        since = None if switches and switches[0][1] else 0.0
        for time, is_on in [*switches, (end, False)]:
            if is_on and since is None:
                since = time
            elif not is_on and since is not None:
                yield since, time
                since = None


def activity_beside(path: Path) -> Path | None:
    beside = path.with_name("activity".join(path.name.rsplit("mobility", 1)))
    return beside if beside != path and beside.is_file() else None


def read_ns2(path: Path, activity: Path | None, fixes: Fixes) -> None:
    nodes: dict[int, Node] = {}
    _read(path, nodes)
    if not any(node.moves or node.place for node in nodes.values()):
        raise InputError(f"{path} places no node. Set mobility.path to the file with the setdest commands.")
    if activity:
        _read(activity, nodes)
        if not any(node.switches for node in nodes.values()):
            raise InputError(f"{activity} starts and stops no node, so it is not an activity file.")
    for number, node in nodes.items():
        if len(node.place) < 2:
            raise InputError(f'{path}: node {number} has no first position ("$node_({number}) set X_ ...").')
    fixes.units.add("metres")
    if _is_sampled(list(nodes.values())):
        fixes.origin = "sumo"
        for number in list(nodes):
            _add_samples(nodes.pop(number), fixes)
        return
    fixes.origin = "waypoints"
    routes = [(node, np.array(_route(node))) for node in nodes.values()]
    end = max(max([route[-1, 0], *(time for time, _ in node.switches)]) for node, route in routes)
    for node, route in routes:
        times, *axes = np.ascontiguousarray(route.T)
        for start, stop in node.spells(end):
            edges = [[t, *(np.interp(t, times, axis) for axis in axes)] for t in (start, stop)]
            inside = slice(*np.searchsorted(times, [start, stop], side="right"))
            rows = np.vstack([edges[0], route[inside], edges[1]])
            fixes.extend(np.full(len(rows), fixes.number(node.name)), rows[:, 0], rows[:, 1:])
        starts = {start for start, _ in node.spells(end)}
        fixes.stops[node.name] = [stop for _, stop in node.spells(end) if stop not in starts]


def _read(path: Path, nodes: dict[int, Node]) -> None:
    with open_text(path) as file:
        for line, text in enumerate(file.lines, 1):
            if not (found := COMMAND.match(text)):
                if "node_(" in text and "setdest" in text and not text.lstrip().startswith("#"):
                    raise InputError(f"{path}, line {line} is not a plain setdest command.")
                continue
            verb, number = found["verb"].split()[-1], int(found["node"])
            try:
                time, *values = map(float, [found["time"] or "0", *found["values"].split()])
            except ValueError as error:
                raise InputError(f"{path}, line {line}: {error}.") from error
            if len(values) != ARITY[verb] or not math.isfinite(time + sum(values)):
                raise InputError(f"{path}, line {line}: {verb} takes {ARITY[verb]} finite numbers.")
            if min([time, *values[2:]]) < 0:
                raise InputError(f"{path}, line {line}: a time or a speed is negative.")
            if line > MAX_POSITIONS:
                raise InputError(f"{path} has more than the limit of {MAX_POSITIONS} lines.")
            node = nodes.get(number) or nodes.setdefault(number, Node(str(number)))
            if len(nodes) > MAX_VEHICLES:
                raise InputError(f"{path} has more than the limit of {MAX_VEHICLES} vehicles.")
            node.name = (found["name"] or "").strip() or node.name
            if verb == "setdest":
                node.moves.extend((time, *values))
            elif not values:
                node.switches.append((time, verb == "start"))
            elif not time or verb not in node.place:
                node.place[verb] = values[0]
            else:
                x, y = (values[0], math.nan) if verb == "X_" else (math.nan, values[0])
                node.moves.extend((time, x, y, math.nan))


def _is_sampled(nodes: list[Node]) -> bool:
    """SUMO writes, at each step, where a vehicle is, and not where it is bound. So it starts on the spot."""
    steps: Counter[float] = Counter()
    for node in nodes:
        moves = np.frombuffer(node.moves).reshape(-1, 4)
        if not len(moves) or np.isnan(moves).any():
            return False
        if moves[moves[:, 0].argmin(), 1:3].tolist() != [node.place["X_"], node.place["Y_"]]:
            return False
        steps.update(np.diff(np.sort(moves[:, 0])[:100]).round(3).tolist())
    return steps.total() > 1 and max(steps.values()) > 0.9 * steps.total()


def _add_samples(node: Node, fixes: Fixes) -> None:
    moves = np.frombuffer(node.moves).reshape(-1, 4)
    moves = moves[np.argsort(moves[:, 0], kind="stable")]
    times = moves[:, 0].copy()
    for start, stop in node.spells(math.inf):
        if len(rows := moves[np.searchsorted(times, start) : np.searchsorted(times, stop, side="right")]):
            fixes.extend(np.full(len(rows), fixes.number(node.name)), rows[:, 0], rows[:, 1:3])


def _route(node: Node) -> list[tuple[float, float, float]]:
    """Time, x and y of each corner. A node heads for its destination until it arrives or is given another."""
    route = [(0.0, node.place["X_"], node.place["Y_"])]
    moves = np.frombuffer(node.moves).reshape(-1, 4)
    for time, x, y, speed in moves[np.argsort(moves[:, 0], kind="stable")].tolist():
        arrival, at_x, at_y = route[-1]
        if arrival > time:
            route.pop()
            began, from_x, from_y = route[-1]
            share = (time - began) / (arrival - began)
            at_x, at_y = from_x + share * (at_x - from_x), from_y + share * (at_y - from_y)
        route.append((time, at_x, at_y))
        if math.isnan(speed):
            route.append((time, at_x if math.isnan(x) else x, at_y if math.isnan(y) else y))
        elif speed:
            route.append((time + math.hypot(x - at_x, y - at_y) / speed, x, y))
    return route
