"""How long a vehicle expects to stay in range, from what its own receiver tells it. It knows no route."""

import math

from broker.contract import Seconds

FAR_OFF: Seconds = 60.0


def stay(offset: complex, velocity: complex, reach: float) -> Seconds:
    """If it keeps its speed and heading, at `offset` from the RSU."""
    if not velocity or math.isinf(reach):
        return math.inf
    along = offset * velocity.conjugate() / abs(velocity)
    return max(math.sqrt(max(reach**2 - along.imag**2, 0)) - along.real, 0) / abs(velocity)


def is_news(told: Seconds, expected: Seconds) -> bool:
    """Whether the RSU, which was told of a stay that has so long to go, should hear of the new estimate."""
    shorter, longer = sorted((max(told, 0), expected))
    return shorter < FAR_OFF and longer > 1.5 * shorter + 1
