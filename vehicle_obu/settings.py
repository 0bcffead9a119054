"""The `[fleet]` section of a scenario, and the device profiles that set how long training takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from learning.errors import nearest
from learning.section import Section, name_or_path
from vehicle_obu.calibrated import read_calibration

MAX_VEHICLES = 1_000_000


@dataclass(frozen=True)
class Profile:
    flops_per_second: float
    seconds_per_step: float
    """The framework's cost of one SGD step, which outweighs the arithmetic of a small model."""
    seconds_per_epoch: float = 0.0
    """An epoch's share of the work around the steps: loading the model, and making the update of it."""

    def seconds(self, flops: float, steps: int) -> float:
        """Of one epoch."""
        return flops / self.flops_per_second + steps * self.seconds_per_step + self.seconds_per_epoch


# Estimates, not measurements. The Nano's rate follows from ResNet-18 training at about 90 ms a sample.
PROFILES = {
    "jetson-nano": Profile(120e9, 0.010),
    "jetson-orin": Profile(1000e9, 0.003),
    "raspberry-pi-4": Profile(8e9, 0.005),
}


def profile_of(name: str) -> Profile:
    """A built-in profile, or the one in a file from `roadfed calibrate`."""
    if name in PROFILES:
        return PROFILES[name]
    device = read_calibration(Path(name)).device
    return Profile(device.gflops_per_second * 1e9, device.seconds_per_step, device.seconds_per_epoch)


def is_profile_file(name: str, folder: Path) -> bool:
    """A path need not exist: a board that is sent the scenario has no use for the file."""
    return name.lower() not in PROFILES and (
        Path(name).name != name or "." in name or (folder / name).is_file()
    )


def undotted(shares: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads the bare key `board.toml` as a table `board` with the key `toml`."""
    flat: dict[str, Any] = {}
    for name, share in shares.items():
        is_dotted = isinstance(share, Mapping)
        flat |= {f"{name}.{end}": own for end, own in undotted(share).items()} if is_dotted else {name: share}
    return flat


def _name_or_file(name: Any, info: ValidationInfo) -> Any:
    folder_of = (info.context or {}).get("folder_of", lambda _: Path.cwd())
    if not isinstance(name, str) or is_profile_file(name, folder_of(f"fleet.{info.field_name}")):
        return name
    if name.lower() not in PROFILES:
        raise ValueError(f"is neither a built-in profile nor a file. {nearest(name, PROFILES)}")
    return name.lower()


Name = Annotated[str, BeforeValidator(_name_or_file), name_or_path(*PROFILES)]


class FleetSettings(Section, title="fleet"):
    vehicles: int | None = Field(
        default=None,
        ge=1,
        le=MAX_VEHICLES,
        description="How many carry an OBU. Unset, 200, or all those of a trace.",
    )
    profile: Name = Field(
        default="jetson-nano",
        description="`jetson-nano`, `jetson-orin`, `raspberry-pi-4` or a [measured](calibration.md) file. "
        "Sets the virtual training time.",
    )
    mix: dict[Name, Annotated[float, Field(ge=0, le=1e9)]] | None = Field(
        default=None, description="In place of one profile, the share of the fleet that has each."
    )

    @field_validator("mix", mode="before")
    @classmethod
    def _with_whole_names(cls, mix: Any) -> Any:
        return undotted(mix) if isinstance(mix, Mapping) else mix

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
