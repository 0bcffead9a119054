"""What a run folder's JSON and settings must hold, for those who read them. Other keys are let be."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from learning.errors import InputError
from learning.parts import MAX_CLASSES
from roadfed.folder import read_summary

Count = Annotated[int, Field(ge=0, lt=2**63)]
Side = Annotated[int, Field(ge=1, lt=2**31)]


class Stored(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


S = TypeVar("S", bound=Stored)


class Progress(Stored):
    """The summary of a run that is under way."""

    host: str | None = None
    pid: Side | None = None
    mode: str = ""
    ending: str = ""
    message: str = ""
    rounds: Count | None = None
    alarms: Count | None = None
    handovers: Count | None = None
    vehicles_seen: Count | None = None
    bytes_up: Count | None = None
    bytes_down: Count | None = None
    updates_accepted: Count | None = None
    updates_lost: Count | None = None
    updates_lost_by_fate: dict[str, Count] | None = None
    accuracy: float | None = None
    loss: float | None = None
    mae: float | None = None
    metric: float | None = None
    attack_success_rate: float | None = None
    public_accuracy: float | None = None
    epsilon: float | None = None
    delta: float | None = None
    simulated_seconds: float | None = None
    coverage: float | None = None
    median_contact_seconds: float | None = None

    @model_validator(mode="after")
    def _figures_come_in_pairs(self) -> "Progress":
        for one, other in (
            ("bytes_up", "bytes_down"),
            ("updates_lost", "updates_lost_by_fate"),
            ("host", "pid"),
        ):
            if getattr(self, one) is not None and getattr(self, other) is None:
                raise ValueError(f"it has {one} without {other}")
        return self


class Summary(Progress):
    model_config = ConfigDict(allow_inf_nan=False)

    message: str = Field()
    mae: float | None = Field()
    input_shape: Annotated[list[Side], Field(min_length=1, max_length=8)] | None
    outputs: Annotated[int, Field(ge=1, le=MAX_CLASSES)] | None


class Settings(Stored):
    rounds: Count = Field(default=0, alias="training.rounds")
    epsilon: float | None = Field(default=None, alias="privacy.epsilon")
    model: str = Field(default="", alias="model.name")
    seed: Count = 0


class Sites(Stored):
    names: list[str]
    xy: list[list[float]]


class Frames(Stored):
    share: float


class Histogram(Stored):
    seconds: list[float]
    counts: list[Count]


class Occupancy(Stored):
    seconds: list[float]
    rsus: list[str]
    counts: Annotated[list[Annotated[list[Count], Field(min_length=1)]], Field(min_length=1)]


class Map(Stored):
    vehicles: Count
    box: list[float]
    roads: str
    rsus: Sites
    range: float | None
    transfers: bool
    frames: Frames
    # Each may be absent, but not null.
    occupancy: Occupancy = Field(default_factory=lambda: Occupancy(seconds=[], rsus=[], counts=[[0]]))
    contacts: Histogram = Field(default_factory=lambda: Histogram(seconds=[], counts=[]))
    handovers: Histogram = Field(default_factory=lambda: Histogram(seconds=[], counts=[]))


def checked(kind: type[S], values: Mapping[str, Any], path: Path) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        place = ".".join(map(str, first["loc"]))
        raise damaged(path, f"{place} {'is missing' if first['type'] == 'missing' else problem}") from None


def finished_summary(folder: Path) -> dict[str, Any]:
    checked(Summary, summary := read_summary(folder), folder / "summary.json")
    return summary


def by_dotted_key(sections: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Not as a `Scenario`, since a value may have stood for a Python object."""
    flat: dict[str, Any] = {}
    for name, own in sections.items():
        flat |= {f"{name}.{k}": v for k, v in own.items()} if isinstance(own, Mapping) else {name: own}
    checked(Settings, flat, path)
    return flat


def damaged(path: Path, problem: object) -> InputError:
    return InputError(f"{path} is not as the run wrote it: {str(problem).strip().rstrip('.')}.")
