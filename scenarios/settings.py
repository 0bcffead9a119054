"""The sections of a scenario that make its world."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from broker.chunks import SHORTEST
from broker.codec import MAX_CHUNK_BYTES
from learning.section import FilePath, Section, columns_called, name_or_plugin

TRACE_ONLY = ("path", "columns", "units", "dates", "silence", "network", "activity")
RADIOS = ("802.11p", "c-v2x", "lte", "5g", "trace", "measured", "disc", "ideal")
READ_BY = {
    "path": ("trace", "measured"),
    "behind": ("measured",),
    **dict.fromkeys(("upload_path", "columns", "units", "dates"), ("trace",)),
}
"""The settings that only some kinds of radio have."""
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
    kind: Annotated[str, name_or_plugin(*RADIOS)] = Field(
        default="802.11p",
        description="`802.11p`, `c-v2x`, `lte`, `5g`, `trace`, `measured`, `disc`, `ideal` "
        "or `file.py:name`.",
    )
    surroundings: Literal["urban", "highway"] | None = Field(
        default=None, description="`urban` or `highway`, for `802.11p` and `c-v2x`. Unset, by the mobility."
    )
    range: float | None = Field(
        default=None, gt=0, le=1e6, description="The disc's radius (unset, 150), or a cap on another's range."
    )
    rate_mbps: float | None = Field(
        default=None,
        ge=1e-4,
        le=1e6,
        description="The disc's rate in Mbit/s (unset, 6), or a cap on another's. Transfers share it.",
    )
    latency: float | None = Field(
        default=None, ge=0, le=1e3, description="Seconds one way. Unset, the [radio's own](road.md#radios)."
    )
    loss: float | None = Field(
        default=None, ge=0, lt=1, description="A share of packets lost and sent again, beyond the signal's."
    )
    handover: float | None = Field(
        default=None, ge=0, le=1e3, description="Seconds that it takes to attach. Unset, the radio's own."
    )
    hysteresis: float | None = Field(
        default=None,
        ge=0,
        le=200,
        description="How many dB stronger another RSU must be for a [handover](road.md#contacts).",
    )
    path: FilePath | None = Field(
        default=None,
        description="The [throughput](traces.md#throughput) that `trace` replays, "
        "or the [profile](calibration.md) of a `measured` link.",
    )
    behind: Literal["vehicles", "all"] | None = Field(
        default=None,
        description="Who is [behind](calibration.md#who-is-behind-the-link) a `measured` link: "
        "`vehicles` (unset) or `all` nodes.",
    )
    upload_path: FilePath | None = Field(default=None, description="A second recording, for the uplink.")
    columns: Annotated[dict[str, str | int], columns_called("time", "down", "up")] | None = Field(
        default=None, description="The headings or numbers of a recording's `time`, `down` and `up`."
    )
    units: Literal["bit/s", "kbit/s", "mbit/s", "byte/s", "kbyte/s", "mbyte/s"] | None = Field(
        default=None, description="Of a recording's rates, such as `kbit/s` or `byte/s`, where it names none."
    )
    dates: Literal["day-first", "month-first"] | None = Field(
        default=None, description="`day-first` or `month-first`, where a recording's dates could be either."
    )
    chunk_bytes: int | None = Field(
        default=None,
        ge=SHORTEST,
        le=MAX_CHUNK_BYTES,
        description="Unset, 1 s's worth at a full RSU, up to 256 KiB; more on an `ideal` or fast real link.",
    )

    @model_validator(mode="after")
    def _settings_go_with_kind(self) -> "RadioSettings":
        if self.kind in READ_BY["path"] and self.path is None:
            raise ValueError(f'radio.kind = "{self.kind}" needs radio.path.')
        for name, kinds in READ_BY.items():
            if self.kind not in kinds and getattr(self, name) is not None:
                readers = " or ".join(f'"{kind}"' for kind in kinds)
                raise ValueError(f'radio.{name} is only read with radio.kind = {readers}, not "{self.kind}".')
        if self.surroundings and self.kind not in ("802.11p", "c-v2x"):
            raise ValueError(f'radio.surroundings is only read by "802.11p" and "c-v2x", not "{self.kind}".')
        return self


class BackhaulSettings(Section, title="backhaul"):
    rate_mbps: float | None = Field(
        default=None,
        ge=1e-4,
        le=1e6,
        description="Each RSU's, in each direction. Unset, 100, or no limit under a simple radio.",
    )
    latency: float | None = Field(
        default=None, ge=0, le=1e3, description="Seconds one way. Unset, 0.005, or 0 under a simple radio."
    )


class Outage(Section):
    rsu: str | None = None
    start: float = Field(default=0.0, ge=0)
    end: float | None = None

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> "Outage":
        if self.end is not None and self.end <= self.start:
            raise ValueError(f"ends at {self.end:g} s, which is not after its start")
        return self


class OutageSettings(Section, title="outages"):
    rsus: list[Outage] | None = Field(
        default=None, description="Scripted [outages](road.md#outages) of RSUs: `rsu`, `start` and `end`."
    )
    backhaul: list[Outage] | None = Field(default=None, description="The same, of their backhauls.")
    rsu_every: float | None = Field(
        default=None, gt=0, le=1e9, description="The mean seconds that an RSU works between random outages."
    )
    backhaul_every: float | None = Field(
        default=None, gt=0, le=1e9, description="The same, for its backhaul."
    )
    length: float = Field(default=30.0, gt=0, le=1e9, description="The mean seconds of a random outage.")

    @property
    def are_any(self) -> bool:
        return bool(self.rsus or self.backhaul or self.rsu_every or self.backhaul_every)
