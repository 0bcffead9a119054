"""Python objects as the values of settings."""

from typing import Any

PREFIX = "python:"


class Given(str):
    """It reads as the object's name, which is all that a scenario file or a table can keep of it."""

    value: Any

    @classmethod
    def of(cls, value: Any) -> "Given":
        name = getattr(getattr(value, "func", value), "__name__", type(value).__name__)
        given = cls(PREFIX + name)
        given.value = value
        return given
