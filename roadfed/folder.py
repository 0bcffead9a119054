"""The run folder. A run writes only into a folder that it found empty, or that it resumes."""

import functools
import glob
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from learning.documents import read_json
from learning.errors import InputError
from learning.privacy.ledger import is_ledger_file
from roadfed import locks
from roadfed.checkpoints import CHECKPOINT_FILE
from roadfed.durable import write_durably
from roadfed.result import EXTRA_TABLES, FORMAT_VERSION, TABLES, Result
from scenarios.schema import Scenario

RECIPE_FILE, SCENARIO_FILE = "table.json", "scenario.toml"
# A cell that starts so is a formula to a spreadsheet, unless it is just a number.
FORMULA = re.compile(r"^(?![+-]?\d+(?:\.\d+)?$)(?=[=+\-@\t\r])")


class RunFolder:
    def __init__(self, path: Path, numbered: bool = False, resume: bool = False, bare: bool = False) -> None:
        """With `numbered`, it is the first free one of PATH-1, PATH-2 and so on, or to resume, the last.

        To `resume` a folder that has no run in it yet is to start one.
        A `bare` folder gets no checkpoints, nothing for `roadfed watch` and no report.html.
        """
        if numbered and resume and (last := _last_taken(path)):
            path, numbered = last, False
        self.path, self._numbered, self._bare = path, numbered, bare
        self.shows_progress = self.keeps_checkpoints = not bare
        self.resumes = resume and not numbered and not self._is_free()
        if not (numbered or self.resumes):
            self._require_free()
        elif self.resumes and not (path / CHECKPOINT_FILE).exists():
            raise InputError(f"{path} has no {CHECKPOINT_FILE}, so there is no run to resume in it.")

    def held(self) -> AbstractContextManager[None]:
        return locks.held(self.path, f"Another run is using {self.path}.")

    @contextmanager
    def taken(self) -> Iterator[None]:
        """The folder is this run's, even against another that starts at the same moment."""
        try:
            if self._numbered:
                self.path = _first_free(self.path)
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write the run folder {self.path}: {error.strerror}.") from error
        with self.held():
            self._require_free()
            yield

    def claim(self, scenario: Scenario) -> None:
        """For results that are written all at once."""
        with self.taken():
            self.write(SCENARIO_FILE, scenario.toml().encode())

    def reopen(self, name: str, model: bytes | None) -> None:
        """The run is unfinished again, and its model is the checkpoint's."""
        for stale in ("summary.json", "report.html", *([] if model else [name])):
            (self.path / stale).unlink(missing_ok=True)
        if model:
            self.write(name, model)

    def read(self, name: str) -> bytes | None:
        path = self.path / name
        return path.read_bytes() if path.exists() else None

    def write(self, name: str, data: bytes) -> None:
        write_durably(self.path / name, data)

    def complete(self, result: Result, files: Mapping[str, bytes], page: Callable[[Path], str]) -> None:
        """`page` makes the report from the other files."""
        for name, data in files.items():
            if not (is_ledger_file(name) and (self.path / name).exists()):
                self.write(name, data)
        for name in TABLES + EXTRA_TABLES:
            table = getattr(result, name)
            if len(table.columns if name in TABLES else table):
                self.write(f"{name}.csv", csv_of(table))
        self.write("summary.json", json.dumps(result.summary, indent=2, allow_nan=False).encode() + b"\n")
        if not self._bare:
            self.write("report.html", page(self.path).encode())

    def _is_free(self) -> bool:
        """A run that was killed as it began leaves only these."""
        leftovers = {locks.LOCK_FILE, f".{CHECKPOINT_FILE}.part"}
        if not self.path.is_dir():
            return not os.path.lexists(self.path)
        return all(file.name in leftovers for file in self.path.glob("*"))

    def _require_free(self) -> None:
        if not self._is_free():
            way_on = ", or go on with its run: add --resume" if (self.path / CHECKPOINT_FILE).exists() else ""
            raise InputError(
                f"{self.path} already exists and is not an empty folder. Name a new one for this run{way_on}."
            )


def read_summary(folder: Path) -> dict[str, Any]:
    summary = read_json(path) if (path := folder / "summary.json").is_file() else {}
    if (version := summary.get("format_version")) is None:
        raise InputError(f"{folder} is not the folder of a finished run: it has no whole summary.json.")
    if version != FORMAT_VERSION:
        raise InputError(f"{folder} has format {version}. Upgrade roadfed.")
    return summary


def _last_taken(stem: Path) -> Path | None:
    endings = (
        path.name.removeprefix(f"{stem.name}-") for path in stem.parent.glob(f"{glob.escape(stem.name)}-*")
    )
    last = max((int(ending) for ending in endings if ending.isdecimal()), default=None)
    return None if last is None else stem.with_name(f"{stem.name}-{last}")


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


def csv_of(table: pd.DataFrame, header: bool = True) -> bytes:
    escaped = functools.cache(functools.partial(FORMULA.sub, "'"))

    def as_text(cell: object) -> object:
        return escaped(cell) if isinstance(cell, str) else cell

    text, file = table.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]), io.BytesIO()
    safe = table.assign(**{str(name): text[name].map(as_text, na_action="ignore") for name in text})
    safe.to_csv(file, index=False, header=header, lineterminator="\n", date_format="%Y-%m-%d %H:%M:%S%z")
    return file.getvalue()
