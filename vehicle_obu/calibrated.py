"""The file that `roadfed calibrate` writes: how fast a board trains, and what its link carries."""

from pathlib import Path
from typing import Any, Literal

import tomlkit
from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from learning.documents import read_toml
from learning.errors import InputError, nearest
from learning.section import Section

FORMAT_VERSION = 1
REMEDY = "`roadfed calibrate --out FILE` writes one."


class Device(Section):
    gflops_per_second: float = Field(ge=1e-9, le=1e9)
    seconds_per_step: float = Field(default=0.0, ge=0, le=1e6)
    seconds_per_epoch: float = Field(default=0.0, ge=0, le=1e6)
    measured_with: str | None = None
    """For the reader alone."""


class Link(Section):
    """Rates are of payload. A burst is what passes at once after a silence, as through a token bucket.

    A queue is the seconds that a message waits behind another connection's transfer.
    """

    up_mbps: float = Field(ge=1e-4, le=1e6)
    down_mbps: float = Field(ge=1e-4, le=1e6)
    latency: float = Field(default=0.0, ge=0, le=1e3)
    up_burst_bytes: int = Field(default=0, ge=0, le=10**12)
    down_burst_bytes: int = Field(default=0, ge=0, le=10**12)
    up_queue: float = Field(default=0.0, ge=0, le=1e3)
    down_queue: float = Field(default=0.0, ge=0, le=1e3)
    duplex: Literal["full", "half"] = "full"
    capacity_per: Literal["link", "rsu", "connection"] = "link"


class Calibration(Section):
    format_version: int = FORMAT_VERSION
    device: Device
    link: Link | None = None

    def toml(self) -> str:
        return tomlkit.dumps(self.model_dump(exclude_none=True))


def read_calibration(path: Path) -> Calibration:
    values = read_toml(path)
    version = values.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, and this is {FORMAT_VERSION}. Upgrade roadfed.")
    if version not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        raise InputError(f"{path} is no profile: it lacks format_version = {FORMAT_VERSION}. {REMEDY}")
    try:
        return Calibration.model_validate(values)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{path}: {_explain(first)}") from None


def read_link(path: Path) -> Link:
    if link := read_calibration(path).link:
        return link
    raise InputError(f"{path} has no [link]. Measure one with `roadfed calibrate --broker URL`.")


def _explain(error: ErrorDetails) -> str:
    key, value = ".".join(map(str, error["loc"])), error["input"]
    match error["type"]:
        case "extra_forbidden":
            tables: dict[Any, type[Section]] = {("device",): Device, ("link",): Link, (): Calibration}
            known = tables[error["loc"][:-1]].model_fields
            return f"{key} is not part of a profile. {nearest(str(error['loc'][-1]), known)}"
        case "missing":
            return f"{key} is missing."
        case "model_type":
            return f"{key} should be a table, headed [{key}]."
    problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"{key} = {value!r} {problem}."
