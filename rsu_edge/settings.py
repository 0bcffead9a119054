"""The `[rsus]` section of a scenario."""

from pydantic import Field, model_validator

from learning.section import FilePath, Section

MAX_RSUS = 5000


class RsuSettings(Section, title="rsus"):
    count: int | None = Field(
        default=None,
        ge=1,
        le=MAX_RSUS,
        description="How many to place for coverage. Unset, 20, unless `positions` is set.",
    )
    positions: FilePath | None = Field(
        default=None, description="A CSV of sites: `x`, `y` and optionally `id`."
    )
    capacity: int = Field(default=10, ge=1, description="Vehicles that an RSU serves at once.")

    @model_validator(mode="after")
    def _count_or_positions(self) -> "RsuSettings":
        if self.count is not None and self.positions is not None:
            raise ValueError("rsus.count and rsus.positions are both set. Keep one of them.")
        return self
