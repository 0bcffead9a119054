"""The `[fleet]` section of a scenario, and the device profiles that set how long training takes."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from learning.section import Section

MAX_VEHICLES = 1_000_000


@dataclass(frozen=True)
class Profile:
    flops_per_second: float
    seconds_per_step: float
    """The framework's cost of one SGD step, which outweighs the arithmetic of a small model."""

    def seconds(self, flops: float, steps: int) -> float:
        return flops / self.flops_per_second + steps * self.seconds_per_step


# Estimates, not measurements. The Nano's rate follows from ResNet-18 training at about 90 ms a sample.
PROFILES = {
    "jetson-nano": Profile(120e9, 0.010),
    "jetson-orin": Profile(1000e9, 0.003),
    "raspberry-pi-4": Profile(8e9, 0.005),
}


class FleetSettings(Section, title="fleet"):
    vehicles: int | None = Field(
        default=None,
        ge=1,
        le=MAX_VEHICLES,
        description="How many carry an OBU. Unset, 200, or all those of a trace.",
    )
    profile: Literal["jetson-nano", "jetson-orin", "raspberry-pi-4"] = Field(
        default="jetson-nano",
        description="`jetson-nano`, `jetson-orin` or `raspberry-pi-4`. Sets the virtual training time.",
    )
