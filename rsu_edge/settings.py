"""The `[rsus]` and `[edge]` sections of a scenario."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from learning.section import FilePath, Section, columns_called

MAX_RSUS = 5000


class RsuSettings(Section, title="rsus"):
    count: int | None = Field(
        default=None,
        ge=1,
        le=MAX_RSUS,
        description="How many to place for coverage. Unset, 20, unless `positions` is set.",
    )
    positions: FilePath | None = Field(
        default=None, description="A [table of sites](traces.md#rsu-sites), in metres or degrees."
    )
    columns: (
        Annotated[dict[str, str | int], columns_called("id", "x", "y", "latitude", "longitude")] | None
    ) = Field(
        default=None, description="The headings or numbers of that table's columns, where they are unusual."
    )
    units: Literal["metres", "degrees"] | None = Field(
        default=None, description="`metres` or `degrees`, where the sites could be in either."
    )
    capacity: int = Field(default=10, ge=1, description="Vehicles that an RSU serves at once.")

    @model_validator(mode="after")
    def _count_or_positions(self) -> "RsuSettings":
        if self.count is not None and self.positions is not None:
            raise ValueError("rsus.count and rsus.positions are both set. Keep one of them.")
        if self.positions is None and (self.columns or self.units):
            raise ValueError("rsus.columns and rsus.units are only read with rsus.positions.")
        return self


class EdgeSettings(Section, title="edge"):
    mode: Literal["relay", "train"] = Field(
        default="relay", description="`relay` vehicles' updates, or `train` as the [edge service](edge.md)."
    )
    interval: float = Field(
        default=10.0, ge=0.001, le=1e7, description="The time rule: call in the models after these seconds."
    )
    new_records: int | None = Field(
        default=None, ge=1, description="The data rule: call them in once the RSUs have so many new records."
    )
    drop: float | None = Field(
        default=None, gt=0, description="The drop rule: call them in when accuracy falls by this (0 to 1)."
    )
    history: float = Field(
        default=1.0, ge=0, le=1, description="The share of an RSU's data that is there at the start."
    )
    stream_seconds: float = Field(
        default=60.0, ge=0.001, le=1e9, description="How long the rest of the data takes to arrive."
    )
    request_every: float = Field(
        default=10.0, ge=0.001, le=1e9, description="Seconds between a vehicle's requests for a prediction."
    )
    serve_after: float = Field(
        default=0.0, ge=0, le=1e8, description="Seconds that the RSUs go on answering after the last round."
    )

    @model_validator(mode="after")
    def _rules_can_be_met(self) -> "EdgeSettings":
        if self.model_fields_set and "mode" not in self.model_fields_set:
            raise ValueError(f'edge.{min(self.model_fields_set)} is only read with edge.mode = "train".')
        if (self.new_records or self.drop) and self.history == 1:
            raise ValueError("edge.new_records and edge.drop need records to arrive: lower edge.history.")
        return self

    def seconds_until(self, moment: float) -> float:
        """When the sensor data has got so far."""
        return (
            self.stream_seconds * (moment - self.history) / (1 - self.history)
            if moment > self.history
            else 0.0
        )

    def arrived(self, now: float) -> float:
        """How far the sensor data has got, from 0 to 1."""
        return min(self.history + (1 - self.history) * now / self.stream_seconds, 1.0)
