"""How a varied value reads in a table."""

import functools
import json
import os
from collections import defaultdict
from typing import Any

from learning.given import Given
from roadfed.fingerprint import Fingerprints


class Labels:
    """Objects with one name are numbered from the second on: `python:build`, `python:build #2`."""

    def __init__(self, objects: Fingerprints) -> None:
        self._objects = objects
        self._namesakes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)

    def of(self, key: str, value: Any, validated: Any = None) -> Any:
        if isinstance(validated, Given):
            return self._object(key, validated)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if getattr(value, "ndim", None) == 0:
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, dict | list | tuple):
            return json.dumps(value, default=lambda part: self.of(key, part), ensure_ascii=False)
        return self._object(key, Given.of(value))

    def _object(self, key: str, given: Given) -> str:
        name = str(given)
        if isinstance(given.value, functools.partial):
            keywords = given.value.keywords.items()
            if short := [f"{word}={own}" for word, own in keywords if isinstance(own, str | int | float)]:
                name += f"({', '.join(short)})"
        namesakes, fingerprint = self._namesakes[key, name], self._objects.of(given.value)
        if fingerprint not in namesakes:
            namesakes.append(fingerprint)
        number = namesakes.index(fingerprint) + 1
        return name if number == 1 else f"{name} #{number}"
