"""What the sections of a scenario file share: strictness, and values that name a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo

from learning.errors import nearest


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def _absolute(path: str, info: ValidationInfo) -> str:
    """Anchor a path. The context's `folder_of(key)` knows where the value was written."""
    folder_of: Callable[[str], Path] = (info.context or {}).get("folder_of", lambda _: Path.cwd())
    key = f"{(info.config or {}).get('title')}.{info.field_name}"
    return str((folder_of(key) / Path(path).expanduser()).resolve())


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, BeforeValidator(_whole)]
"""An integer, which may be written 1e3 or 10.0."""

FilePath = Annotated[str, AfterValidator(_absolute)]


def name_or_path(*names: str) -> AfterValidator:
    def resolve(value: str, info: ValidationInfo) -> str:
        return value if value in names else _absolute(value, info)

    return AfterValidator(resolve)


def name_or_plugin(*names: str) -> AfterValidator:
    def resolve(value: str, info: ValidationInfo) -> str:
        file, _, attribute = value.rpartition(":")
        if file.endswith(".py") and attribute.isidentifier():
            return f"{_absolute(file, info)}:{attribute}"
        if value not in names:
            raise ValueError(f'is not known. {nearest(value, names)} Your own is named "file.py:name".')
        return value

    return AfterValidator(resolve)
