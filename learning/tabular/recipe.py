"""What a run keeps of its table, so that the model can answer for other tables of the same layout."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError

from learning.arrays import Array
from learning.dates import Order
from learning.errors import InputError
from learning.tables import read_columns
from learning.tabular.columns import Column, Number, Stored, inputs, read_numbers
from learning.tabular.readings import WEEK, read_readings, span
from learning.tabular.windows import CALENDAR_FEATURES, encode, usable


@dataclass(frozen=True)
class Questions:
    x: Array
    about: pd.DataFrame
    """What each row of `x` stands for."""
    decode: Callable[[Array], Array]

    def answers(self, outputs: Array) -> pd.DataFrame:
        return self.about.assign(prediction=self.decode(outputs))


class Series(Stored):
    kind: Literal["series"] = "series"
    target: str
    time: str
    group: str | None
    dates: Order | None
    step_ms: int = Field(ge=1, le=2 * WEEK)
    lags: list[Annotated[int, Field(ge=1, le=2 * WEEK)]] = Field(min_length=1)

    def questions(self, path: Path) -> Questions:
        table = read_columns(path, [name for name in (self.target, self.time, self.group) if name])
        time, group = table.column(self.time), table.column(self.group) if self.group else None
        readings = read_readings(table, table.column(self.target), time, group, self.dates, self.step_ms)
        last = np.flatnonzero(np.diff(readings.group, append=-1))
        slot = readings.slot[last] + 1
        windows = readings.before(readings.group[last], slot, self.lags)
        if len(short := last[~usable(windows)]):
            least, most = (
                span(lag * self.step_ms) for lag in (self.lags[len(self.lags) // 2], self.lags[-1])
            )
            raise table.error(
                readings.line[short[0]],
                time,
                f"ends a series with too few readings before it. Give one every {span(self.step_ms)} "
                f"for the last {least}, or better, {most}",
            )
        when = pd.to_datetime(readings.times.ms[last] + self.step_ms, unit="ms", utc=readings.times.utc)
        about = pd.DataFrame({"group": np.array(readings.names)[readings.group[last]], "time": when})
        encoded = encode(windows, slot, self.step_ms, self.lags)
        return Questions(
            encoded.x,
            about if group else about[["time"]],
            lambda outputs: encoded.origin + encoded.scale * outputs[:, 0],
        )


class Rows(Stored):
    kind: Literal["rows"] = "rows"
    features: list[Column] = Field(min_length=1)
    target: Column

    def questions(self, path: Path) -> Questions:
        table = read_columns(path, [feature.name for feature in self.features])
        numbers = read_numbers(table, [column.name for column in self.features if isinstance(column, Number)])
        about = pd.DataFrame({"line": table.cells.index})
        return Questions(inputs(table, self.features, numbers), about, self._decode)

    def _decode(self, outputs: Array) -> Array:
        if isinstance(self.target, Number):
            return np.asarray(self.target.mean + self.target.deviation * outputs[:, 0].astype(float))
        return np.array([self.target.labels[best] for best in outputs[:, : self.target.width].argmax(axis=1)])


class Recipe(Stored):
    """Holders' records may be private, so nothing here is computed from them."""

    format_version: Literal[1]
    layout: Series | Rows = Field(discriminator="kind")

    @classmethod
    def parse(cls, text: str) -> "Recipe":
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            for problem in error.errors():
                if problem["loc"] == ("format_version",) and isinstance(version := problem["input"], int):
                    raise InputError(f"The table's recipe has format {version}. Upgrade roadfed.") from error
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "JSON"
            raise InputError(f"The table's recipe is damaged: {place}: {first['msg']}.") from error

    @property
    def input_shape(self) -> tuple[int, ...]:
        if isinstance(self.layout, Series):
            return (len(self.layout.lags) + CALENDAR_FEATURES,)
        return (sum(feature.width for feature in self.layout.features),)

    @property
    def outputs(self) -> int:
        return 1 if isinstance(self.layout, Series) else self.layout.target.width

    def questions(self, path: Path) -> Questions:
        return self.layout.questions(path)
