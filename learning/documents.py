"""TOML and JSON files, which are read whole."""

import json
from pathlib import Path
from typing import Any

import tomli

from learning.errors import InputError
from learning.text import read_text

MAX_TOML_BYTES = 2**20
MAX_DEPTH = 32
"""Of tables and lists, or of XML's elements. Far more would overflow the stack of whatever walks them."""


def read_toml(path: Path, source: object = None) -> dict[str, Any]:
    """`source` is what messages call the file, if not its path."""
    return parse_toml(read_text(path, MAX_TOML_BYTES), source or path)


def parse_toml(text: str, source: object) -> dict[str, Any]:
    try:
        values = tomli.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid TOML: {error}") from error
    _require_shallow(values, source)
    return values


def read_json(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not whole JSON: {error}.") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} holds no JSON object.")
    _require_shallow(values, path)
    return values


def _require_shallow(values: dict[str, Any], source: object) -> None:
    level: list[Any] = [values]
    for _ in range(MAX_DEPTH):
        inside = (own.values() if isinstance(own, dict) else own for own in level)
        if not (level := [value for own in inside for value in own if isinstance(value, dict | list)]):
            return
    raise InputError(f"{source} is nested deeper than the limit of {MAX_DEPTH} levels. Check its brackets.")
