"""A tuned agent as a file: what `roadfed tune` writes and `privacy.policy` reads."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from cloud.agent import MOVES, SITUATIONS, Agent
from learning.errors import InputError
from learning.text import read_text

Positive = Annotated[float, Field(gt=0)]


class Policy(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: Literal[1] = 1
    tuned_for: dict[str, str | int]
    """The settings that the usual losses depend on."""
    levels: list[Positive] = Field(min_length=2)
    start: int = Field(ge=0)
    """The level that the first move starts from."""
    values: list[list[list[float]]]
    usual: list[list[tuple[float, Positive]]]
    threshold: float
    rewards: list[float]
    """The cumulative reward of each episode of the tuning."""

    @model_validator(mode="after")
    def _tables_fit(self) -> "Policy":
        count = len(self.levels)
        if (np.shape(self.values), np.shape(self.usual)) != (
            (SITUATIONS, count, len(MOVES)),
            (SITUATIONS, count, 2),
        ):
            raise ValueError("its tables do not fit its levels")
        if self.levels != sorted(self.levels) or self.start >= count:
            raise ValueError("its levels must rise, and hold its start")
        return self

    @classmethod
    def load(cls, path: Path) -> "Policy":
        try:
            return cls.model_validate_json(read_text(path))
        except ValidationError as error:
            first = error.errors()[0]
            if first["loc"] == ("format_version",) and isinstance(first["input"], int):
                raise InputError(f"{path} has format {first['input']}. Upgrade roadfed.") from error
            problem = f"{'.'.join(map(str, first['loc'][:1]))} {first['msg']}".strip()
            raise InputError(f"{path} is not a policy from `roadfed tune` ({problem}).") from error

    def agent(self, cap: float) -> Agent:
        if not (levels := tuple(level for level in self.levels if level <= cap)):
            raise InputError(
                f"The policy's lowest level is {self.levels[0]:g}, above privacy.epsilon = {cap:g}."
            )
        tables = np.array(self.values), np.array(self.usual)
        return Agent(levels, *tables, self.threshold, min(self.start, len(levels) - 1), earned=self.rewards)
