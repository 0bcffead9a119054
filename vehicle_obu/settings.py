"""The `[fleet]` section of a scenario, and the device profiles that set how long training takes."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, model_validator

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


def profile_of(name: str) -> Profile:
    return PROFILES[name]


Name = Literal["jetson-nano", "jetson-orin", "raspberry-pi-4"]


class FleetSettings(Section, title="fleet"):
    vehicles: int | None = Field(
        default=None,
        ge=1,
        le=MAX_VEHICLES,
        description="How many carry an OBU. Unset, 200, or all those of a trace.",
    )
    profile: Name = Field(
        default="jetson-nano",
        description="`jetson-nano`, `jetson-orin` or `raspberry-pi-4`. Sets the virtual training time.",
    )
    mix: dict[Name, Annotated[float, Field(ge=0, le=1e9)]] | None = Field(
        default=None, description="In place of one profile, the share of the fleet that has each."
    )

    @model_validator(mode="after")
    def _someone_has_a_profile(self) -> "FleetSettings":
        if self.mix is not None and not any(self.mix.values()):
            raise ValueError(
                "fleet.mix gives no profile a share. Write it as { jetson-nano = 0.7, jetson-orin = 0.3 }."
            )
        return self

    def deal(self, count: int, rng: np.random.Generator) -> list[str]:
        """A profile for each of so many devices, as near to the shares as whole numbers allow."""
        mix = dict(sorted((self.mix or {self.profile: 1.0}).items()))
        ends = np.rint(np.cumsum(list(mix.values())) / sum(mix.values()) * count)
        names: list[str] = np.array(list(mix))[
            np.searchsorted(ends, rng.permutation(count), side="right")
        ].tolist()
        return names
