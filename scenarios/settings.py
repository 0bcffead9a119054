"""The `[mobility]` and `[radio]` sections of a scenario."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from broker.codec import MAX_CHUNK_BYTES
from learning.section import FilePath, Section, columns_called, name_or_plugin

TRACE_ONLY = ("path", "columns", "units", "dates", "silence", "network", "activity")
Columns = Annotated[
    dict[str, str | int], columns_called("id", "time", "date", "x", "y", "latitude", "longitude")
]


class MobilitySettings(Section, title="mobility"):
    kind: Annotated[str, name_or_plugin("parked", "grid", "highway", "trace")] = Field(
        default="grid",
        description="`parked` (spread evenly over the RSUs), `grid`, `highway`, `trace` or `file.py:name`.",
    )
    path: FilePath | None = Field(
        default=None, description="The [trace](traces.md): a file, or a folder with a file for each vehicle."
    )
    columns: Columns | None = Field(
        default=None, description="The headings or numbers of a trace's [columns](traces.md#tables)."
    )
    units: Literal["metres", "degrees"] | None = Field(
        default=None, description="`metres` or `degrees`, where a trace could be in either."
    )
    dates: Literal["day-first", "month-first"] | None = Field(
        default=None, description="`day-first` or `month-first`, where a trace's dates could be either."
    )
    silence: float | None = Field(
        default=None,
        gt=0,
        description="Seconds without a position that put a vehicle [off the road](traces.md#off-the-road).",
    )
    network: FilePath | None = Field(
        default=None, description="The SUMO network whose projection ties a trace's metres to degrees."
    )
    activity: FilePath | None = Field(
        default=None, description="An ns-2 trace's activity file. Unset, the one named like the trace."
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
    length: float = Field(default=5000.0, ge=10, le=1e7, description="The highway's length in metres.")
    lanes: int = Field(default=3, ge=1, le=20, description="The highway's lanes in each direction.")
    density: float | None = Field(
        default=None,
        gt=0,
        le=200,
        description="Vehicles on a kilometre of lane, on the grid or the highway. It sizes the fleet.",
    )
    speed: float | None = Field(
        default=None,
        ge=0.01,
        le=200,
        description="Mean speed in m/s. Unset, 10 on the grid and 30 on the highway.",
    )

    @model_validator(mode="after")
    def _settings_go_with_kind(self) -> "MobilitySettings":
        if self.kind == "trace" and self.path is None:
            raise ValueError('mobility.kind = "trace" needs mobility.path.')
        for name in TRACE_ONLY:
            if self.kind != "trace" and getattr(self, name) is not None:
                raise ValueError(
                    f'mobility.{name} is only read with mobility.kind = "trace", not "{self.kind}".'
                )
        if self.density and self.kind not in ("grid", "highway"):
            raise ValueError(f'mobility.density is only read on the grid or the highway, not "{self.kind}".')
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
