"""Tables as people save them: any usual delimiter, decimal commas, blank rows, a title above the header."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from learning.arrays import Array
from learning.errors import InputError
from learning.text import read_text

DELIMITERS = ",;\t| "
HEADER_WITHIN = 50
UNIT = re.compile(r"\s*[(\[](m|metres|meters)[)\]]$")


@dataclass(frozen=True)
class Table:
    path: Path
    cells: pd.DataFrame
    """Stripped text, under our column names, indexed by line number."""
    delimiter: str

    def numbers(self, *columns: str) -> Array:
        """Columns that share a number format, as an array of one row per table row."""
        text = self.cells[list(columns)].stack().astype(str)
        text = text.str.replace("\N{MINUS SIGN}", "-").str.replace(r"(?<=\d)[\s'](?=\d{3})", "", regex=True)
        # Each reading is tried on every cell; one cell such as 12.5 or 1.234,5 settles the rest.
        point, comma = _read(text, decimal=".", group=","), _read(text, decimal=",", group=".")
        has_comma = text.str.contains(",", regex=False)
        if point.notna().all() and comma.notna().all() and has_comma.any():
            raise self._error(text[has_comma], "could have a decimal or a thousands comma. Use a point")
        if point.notna().all() and comma.notna().all() and self.delimiter == ";" and (point != comma).any():
            raise self._error(text[point != comma], "could have a decimal or a thousands point. Add a digit")
        values = comma if comma.notna().sum() > point.notna().sum() else point
        if not np.isfinite(values).all():
            raise self._error(text[~np.isfinite(values)], "is not a number")
        return values.to_numpy(float).reshape(-1, len(columns))

    def _error(self, cells: "pd.Series[str]", problem: str) -> InputError:
        line, column = cells.index[0]
        return InputError(f'{self.path}, line {line}: {column} "{cells.iloc[0]}" {problem}.')


def _read(text: "pd.Series[str]", decimal: str, group: str) -> "pd.Series[float]":
    d, g = re.escape(decimal), re.escape(group)
    fits = text.str.fullmatch(rf"[+-]?(\d*|[1-9]\d{{0,2}}({g}\d{{3}})+)({d}\d*)?([eE][+-]?\d+)?")
    plain = text.str.replace(group, "", regex=False).str.replace(decimal, ".", regex=False)
    return pd.to_numeric(plain.where(fits), errors="coerce").astype(float)


def read_table(path: Path, spellings: Mapping[str, Collection[str]], required: Collection[str]) -> Table:
    """Read the columns that `spellings` lists (our name: the lower-case headings that mean it)."""
    text = read_text(path)
    meaning = {heading: name for name, headings in spellings.items() for heading in headings}
    try:
        for delimiter in DELIMITERS:
            rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for header in itertools.islice(rows, HEADER_WITHIN):
                names = [meaning.get(UNIT.sub("", cell.strip("# \t\xa0").lower())) for cell in header]
                if all(name in names for name in required):
                    body = [(rows.line_num, [cell.strip() for cell in row]) for row in rows]
                    return Table(path, _cells(path, names, body), delimiter)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}.") from error
    raise InputError(f"{path}: found no header row with the columns {' and '.join(required)}.")


def _cells(path: Path, names: list[str | None], body: list[tuple[int, list[str]]]) -> pd.DataFrame:
    columns = {name: place for place, name in enumerate(names) if name}
    for name in columns:
        if names.count(name) > 1:
            raise InputError(f"{path}: more than one column could be the {name}. Rename all but one.")
    rows = {}
    for line, row in body:
        if not any(row) or (row[0].startswith("#") and not any(row[1:])):
            continue
        if any(row[len(names) :]):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under {len(names)} headings. "
                "Quote any value that holds the delimiter."
            )
        rows[line] = [row[place] if place < len(row) else "" for place in columns.values()]
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=list(columns))
