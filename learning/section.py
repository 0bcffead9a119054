"""What the sections of a scenario file share: validation, and values that name a file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    WrapValidator,
    field_validator,
)

from learning.errors import nearest
from learning.given import PREFIX, Given


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        """A choice may be in any letter case. No setting is a switch, and true must not pass for 1."""
        if isinstance(value, bool):
            raise ValueError("should not be true or false")
        kind = cls.model_fields[str(info.field_name)].annotation
        is_choice = Literal in map(get_origin, (kind, *get_args(kind)))
        return value.lower() if is_choice and isinstance(value, str) else value


def _absolute(path: str, info: ValidationInfo) -> str:
    """Anchor a path. The context's `folder_of(key)` knows where the value was written."""
    folder_of: Callable[[str], Path] = (info.context or {}).get("folder_of", lambda _: Path.cwd())
    key = f"{(info.config or {}).get('title')}.{info.field_name}"
    return str((folder_of(key) / os.path.expanduser(path)).resolve())  # noqa: PTH111 (pathlib raises on ~nobody)


FilePath = Annotated[str, AfterValidator(_absolute)]


def name_or_path(*names: str) -> WrapValidator:
    def resolve(value: str, info: ValidationInfo) -> str:
        path = _absolute(value, info)
        # "MNIST" is the data set's name unless there is a folder called so, as torchvision makes.
        is_name = value in names or (value.lower() in names and not Path(path).exists())
        return value.lower() if is_name else path

    return _or_object(resolve, lambda value: not isinstance(value, int | float))


def columns_called(*names: str) -> BeforeValidator:
    """For a table from these names to a file's headings, or to its column numbers."""
    short = {"lat": "latitude", "lon": "longitude", "lng": "longitude"}

    def resolve(value: Any) -> dict[str, str | int]:
        if not isinstance(value, dict):
            raise ValueError(f'should be a table, such as {{ {names[0]} = "heading", {names[1]} = 2 }}')
        columns: dict[str, str | int] = {}
        for key, given in value.items():
            name, column = short.get(key.lower(), key.lower()), str(given).strip()
            if name not in names:
                raise ValueError(f'has the unknown key "{key}". Choose from {", ".join(names)}')
            is_number = column.isdecimal() and int(column) > 0
            if not (is_number or (isinstance(given, str) and column and not column.isdecimal())):
                raise ValueError(f"should give {key} a heading, or a column number from 1")
            columns[name] = int(column) if is_number else column
        if len(set(columns.values())) < len(columns):
            raise ValueError("gives one column two meanings")
        return columns

    return BeforeValidator(resolve)


def name_or_plugin(*names: str) -> WrapValidator:
    def resolve(value: str, info: ValidationInfo) -> str:
        file, _, attribute = value.rpartition(":")
        if file.endswith(".py") and attribute.isidentifier():
            return f"{_absolute(file, info)}:{attribute}"
        if value.lower() not in names:
            raise ValueError(
                f'is not known. {nearest(value, names)} Your own is named "file.py:name".'
                if names
                else 'should be "file.py:name"'
            )
        return value.lower()

    return _or_object(resolve, lambda value: callable(value) or hasattr(value, "loss"))


def _or_object(resolve: Callable[[str, ValidationInfo], str], fits: Callable[[Any], bool]) -> WrapValidator:
    def validate(value: Any, as_text: Callable[[Any], str], info: ValidationInfo) -> str:
        if isinstance(value, Given):
            return value
        if not isinstance(value, str) and fits(value):
            return Given.of(value)
        if (text := as_text(value)).startswith(PREFIX):
            raise ValueError("was a Python object. Pass it again, in the overrides of Scenario.load")
        return resolve(text, info)

    return WrapValidator(validate)
