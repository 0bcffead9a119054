"""How a plain table's columns become numbers. Saved models depend on this: a change needs a new format."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from learning.arrays import Array
from learning.parts import require_room
from learning.tables import Table
from learning.tabular.labels import places

MOST_DEVIATIONS = 10
"""A column that hardly varies among the validation records would otherwise give inputs that derail SGD."""


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Number(Stored):
    kind: Literal["number"] = "number"
    name: str
    mean: float
    deviation: float = Field(gt=0)

    @property
    def width(self) -> int:
        return 1

    def standardised(self, values: Array) -> Array:
        return (values - self.mean) / self.deviation


class Category(Stored):
    kind: Literal["category"] = "category"
    name: str
    labels: list[str] = Field(min_length=1)

    @property
    def width(self) -> int:
        return len(self.labels)


Column = Annotated[Number | Category, Field(discriminator="kind")]


def read_numbers(table: Table, names: Sequence[str]) -> dict[str, Array]:
    """Read together, so that one column's 12.5 settles what another's 1,250 means."""
    if not names:
        return {}
    return dict(zip(names, table.numbers(*map(table.column, names), gaps=True).T, strict=True))


def as_float32(table: Table, column: str, lines: Array, values: Array) -> Array:
    """Targets on the model's scale, one for each line."""
    if not (fits := np.abs(values) <= np.finfo(np.float32).max).all():
        problem = "is too far from the other values to be learnt. Leave a missing value empty"
        raise table.error(lines[fits.argmin()], column, problem)
    return values.astype(np.float32)


def inputs(table: Table, features: Sequence[Number | Category], numbers: dict[str, Array]) -> Array:
    """A missing number counts as the mean, and an unknown label as none of the known ones."""
    width = sum(feature.width for feature in features)
    require_room(str(table.path), len(table.cells), 4 * width, "Name fewer columns in data.features.")
    parts = []
    for feature in features:
        if isinstance(feature, Number):
            values = np.nan_to_num(feature.standardised(numbers[feature.name]))
            parts.append(values.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS).astype(np.float32))
        else:
            place = places(table.cells[table.column(feature.name)], feature.labels)
            parts.append(place[:, None] == np.arange(feature.width))
    return np.column_stack(parts).astype(np.float32, copy=False)
