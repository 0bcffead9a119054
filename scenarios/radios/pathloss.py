"""Path loss in dB, from 3GPP TR 37.885 and TR 38.901. Distances are metres, and frequencies GHz."""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, log10

MAST, ROOF = 5.0, 1.5
"""The heights of an RSU's antenna and a vehicle's."""
CELL_MAST = 10.0
BEHIND_A_LORRY = 9.0


def breakpoint_of(mast: float, f: float) -> float:
    """Beyond it, the ray from the ground cancels the direct one."""
    return 4 * (mast - 1) * (ROOF - 1) * f / 0.3


def _beyond(d: float, mast: float, f: float, slope: float) -> float:
    """What turns a loss of `slope` dB a decade into one of 40, from the breakpoint on."""
    return (40 - slope) * log10(max(d / breakpoint_of(mast, f), 1))


def highway(d: float, f: float) -> float:
    return 32.4 + 20 * log10(d) + 20 * log10(f) + _beyond(d, MAST, f, 20)


def highway_blocked(d: float, f: float) -> float:
    return highway(d, f) + BEHIND_A_LORRY + max(15 * log10(d) - 41, 0)


def highway_sight(d: float) -> float:
    return min(2.1013e-6 * d * d - 0.002 * d + 1.0193, 1) if d <= 475 else max(0.54 - 0.001 * (d - 475), 0)


def urban(d: float, f: float) -> float:
    return 38.77 + 16.7 * log10(d) + 18.2 * log10(f)


def urban_blocked(d: float, f: float) -> float:
    return max(urban(d, f), 36.85 + 30 * log10(d) + 18.9 * log10(f))


def urban_sight(d: float) -> float:
    return min(1.05 * exp(-0.0114 * d), 1)


def microcell(d: float, f: float) -> float:
    return 32.4 + 21 * log10(d) + 20 * log10(f) + _beyond(d, CELL_MAST, f, 21)


def microcell_blocked(d: float, f: float) -> float:
    return max(microcell(d, f), 22.4 + 35.3 * log10(d) + 21.3 * log10(f))


def microcell_sight(d: float) -> float:
    return 1.0 if d <= 18 else 18 / d + exp(-d / 36) * (1 - 18 / d)


@dataclass(frozen=True)
class Path:
    loss: Callable[[float, float], float]
    shadowing: float
    """Its standard deviation in dB."""


@dataclass(frozen=True)
class Surroundings:
    clear: Path
    blocked: Path
    sight: Callable[[float], float]
    """The chance of a line of sight at a distance."""


HIGHWAY = Surroundings(Path(highway, 3), Path(highway_blocked, 4), highway_sight)
URBAN = Surroundings(Path(urban, 3), Path(urban_blocked, 4), urban_sight)
MICROCELL = Surroundings(Path(microcell, 4), Path(microcell_blocked, 7.82), microcell_sight)
