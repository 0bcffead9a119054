"""The `[mobility]` and `[radio]` sections of a scenario."""

from typing import Annotated

from pydantic import Field, model_validator

from broker.codec import MAX_CHUNK_BYTES
from learning.section import FilePath, Section, name_or_plugin


class MobilitySettings(Section, title="mobility"):
    kind: Annotated[str, name_or_plugin("parked", "grid", "trace")] = Field(
        default="grid",
        description="`parked` (spread evenly over the RSUs), `grid`, `trace` or `file.py:name`.",
    )
    path: FilePath | None = Field(
        default=None, description="The trace: SUMO FCD in metres, plain or gzipped."
    )
    duration: float | None = Field(
        default=None,
        gt=0,
        le=1e8,
        description="Seconds until the world ends. Unset, 3600; a trace has its own, and `parked` none.",
    )
    blocks: int = Field(default=6, ge=1, le=1000, description="Blocks along each side of the grid.")
    block_length: float = Field(
        default=200.0, ge=1, le=1e5, description="Metres between the grid's junctions."
    )
    speed: float = Field(
        default=10.0,
        ge=0.01,
        le=200,
        description="Mean speed on the grid in m/s. Each vehicle's is within 30% of it.",
    )

    @model_validator(mode="after")
    def _path_goes_with_trace(self) -> "MobilitySettings":
        if self.kind == "trace" and self.path is None:
            raise ValueError('mobility.kind = "trace" needs mobility.path.')
        if self.kind != "trace" and self.path is not None:
            raise ValueError(f'mobility.path is only read with mobility.kind = "trace", not "{self.kind}".')
        return self


class RadioSettings(Section, title="radio"):
    kind: Annotated[str, name_or_plugin("ideal", "disc")] = Field(
        default="disc", description="`disc`, `ideal` (always in range, and no delay) or `file.py:name`."
    )
    range: float = Field(default=150.0, gt=0, le=1e6, description="The disc's radius in metres.")
    rate_mbps: float = Field(
        default=6.0,
        ge=1e-4,
        le=1e6,
        description="The disc's rate in Mbit/s, shared by all of an RSU's transfers.",
    )
    chunk_bytes: int | None = Field(
        default=None,
        ge=256,
        le=MAX_CHUNK_BYTES,
        description="Unset, 256 KiB, halved (down to 4 KiB) until a chunk takes at most 1 s at a full RSU.",
    )
