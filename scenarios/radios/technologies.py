"""Each technology's link budget, and its modes: the rate that a signal level allows."""

import math
from dataclasses import dataclass

import numpy as np

from broker.contract import Seconds
from learning.arrays import Array

# u-blox VERA-P1 under fading: the sensitivity in dBm at each rate in Mbit/s.
SENSITIVITIES = {3: -95, 4.5: -92, 6: -88, 9: -86, 12: -85, 18: -82}
# In a 10 MHz channel: AIFS, the mean backoff, the preamble, SIFS and the link's acknowledgement.
FRAME_GAP: Seconds = (110 + 97.5 + 40 + 32 + 64) * 1e-6
PACKET_BYTES, FRAME_BYTES = 1500, 38
# TS 36.213's bits a symbol for CQI 1 to 15, which need about -7 to 20 dB over the noise.
EFFICIENCIES = (0.15, 0.23, 0.38, 0.60, 0.88, 1.18, 1.48, 1.91, 2.41, 2.73, 3.32, 3.90, 4.52, 5.12, 5.55)
DATA_SHARE = 0.7
"""Of a 3GPP channel's symbols, after guard bands, control and pilots."""
INTERFERENCE = 3.0
"""dB. A fixed margin stands in for the other cells."""


@dataclass(frozen=True)
class Direction:
    power: float
    """In dBm, with the gains of both antennas."""
    sensitivities: Array
    """For each mode, the signal in dBm at which a tenth of the packets are lost."""
    mbps: Array
    """For each mode, the rate of IP packets."""

    def goodput(self, signal: Array) -> Array:
        """Mbit/s in the mode that does best. The odds of losing a packet fall tenfold with each 2 dB."""
        odds = 10 ** ((self.sensitivities - signal[:, None]) / 2) / 9
        return np.asarray((self.mbps / (1 + odds)).max(axis=1))


@dataclass(frozen=True)
class Technology:
    frequency: float
    down: Direction
    up: Direction
    latency: Seconds
    handover: Seconds
    is_cellular: bool = False


def _ieee() -> Direction:
    rates = np.array(list(SENSITIVITIES))
    # TCP answers every second packet, so each takes one and a half frames.
    seconds = 8e-6 * (PACKET_BYTES + 1.5 * FRAME_BYTES) / rates + 1.5 * FRAME_GAP
    return Direction(23 + 9, np.array(list(SENSITIVITIES.values())), 8e-6 * PACKET_BYTES / seconds)


def _3gpp(power: float, mhz: float, noise_figure: float, modes: int = 15, share: float = 1.0) -> Direction:
    """`share` is the direction's part of the time, times its spatial streams."""
    noise = -174 + 10 * math.log10(0.9e6 * mhz) + noise_figure + INTERFERENCE
    mbps = np.array(EFFICIENCIES) * mhz * DATA_SHARE * share
    return Direction(power, (noise + np.linspace(-7, 20, 15))[:modes], mbps[:modes])


_SIDELINK = _3gpp(23 + 9, 10, 9, modes=9)
TECHNOLOGIES = {
    "802.11p": Technology(5.9, _ieee(), _ieee(), latency=0.002, handover=0.1),
    "c-v2x": Technology(5.9, _SIDELINK, _SIDELINK, latency=0.02, handover=0.2),
    "lte": Technology(1.8, _3gpp(44 + 11, 20, 9), _3gpp(23 + 11, 20, 5, modes=11), 0.025, 0.2, True),
    "5g": Technology(
        3.5, _3gpp(44 + 20, 100, 9, share=2 * 0.74), _3gpp(23 + 20, 100, 5, share=0.23), 0.01, 0.13, True
    ),
}
