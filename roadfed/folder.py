"""The run folder. A run writes only into a folder that it found empty."""

import io
import itertools
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from learning.errors import InputError
from roadfed.durable import write_durably
from roadfed.result import EXTRA_TABLES, FORMAT_VERSION, TABLES, Result
from scenarios.schema import Scenario

RECIPE_FILE = "table.json"
# A cell that starts so is a formula to a spreadsheet, unless it is just a number.
FORMULA = re.compile(r"^(?![+-]?\d+(?:\.\d+)?$)(?=[=+\-@\t\r])")


class RunFolder:
    def __init__(
        self, path: Path, numbered: bool = False, report: bool = True, progress: bool = True
    ) -> None:
        """With `numbered`, the folder is the first free one of PATH-1, PATH-2 and so on.

        Without `report` it gets no report.html, which `roadfed report` can still make from it.
        Without `progress` the run leaves nothing for `roadfed watch` until it ends.
        """
        self.path, self._numbered, self._report = path, numbered, report
        self.shows_progress = progress
        if not numbered and os.path.lexists(path) and not (path.is_dir() and not any(path.glob("*"))):
            raise InputError(
                f"{path} already exists and is not an empty folder. Name a new one for this run."
            )

    def claim(self, scenario: Scenario) -> None:
        """Make the folder this run's, even against another that starts at the same moment."""
        try:
            if self._numbered:
                self.path = _first_free(self.path)
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / "scenario.toml").open("x", encoding="utf-8") as file:
                file.write(scenario.toml())
        except OSError as error:
            raise InputError(f"Cannot write the run folder {self.path}: {error.strerror}.") from error

    def write(self, name: str, data: bytes) -> None:
        write_durably(self.path / name, data)

    def complete(self, result: Result, files: Mapping[str, bytes], page: Callable[[Path], str]) -> None:
        """`page` makes the report from the other files."""
        for name, data in files.items():
            if not (self.path / name).exists():
                self.write(name, data)
        for name in TABLES + EXTRA_TABLES:
            table = getattr(result, name)
            if len(table.columns if name in TABLES else table):
                self.write(f"{name}.csv", csv_of(table))
        self.write("summary.json", json.dumps(result.summary, indent=2, allow_nan=False).encode() + b"\n")
        if self._report:
            self.write("report.html", page(self.path).encode())


def read_summary(folder: Path) -> dict[str, Any]:
    try:
        summary: dict[str, Any] = json.loads((folder / "summary.json").read_bytes())
        version = summary["format_version"]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{folder} is not the folder of a finished run: it has no whole summary.json."
        ) from error
    if version != FORMAT_VERSION:
        raise InputError(f"{folder} has format {version}. Upgrade roadfed.")
    return summary


def _first_free(stem: Path) -> Path:
    stem.parent.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count(1)
    while True:
        path = stem.with_name(f"{stem.name}-{next(numbers)}")
        try:
            path.mkdir()
        except FileExistsError:
            continue
        return path


def csv_of(table: pd.DataFrame) -> bytes:
    def as_text(cell: object) -> object:
        return FORMULA.sub("'", cell) if isinstance(cell, str) else cell

    text, file = table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]), io.BytesIO()
    safe = table.assign(**{str(name): text[name].map(as_text, na_action="ignore") for name in text})
    safe.to_csv(file, index=False, lineterminator="\n", date_format="%Y-%m-%d %H:%M:%S%z")
    return file.getvalue()
