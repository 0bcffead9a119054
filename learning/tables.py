"""Tables as people save them: any usual delimiter, decimal commas, blank rows, a title above the header."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from learning.arrays import Array
from learning.errors import InputError, nearest
from learning.text import read_text

DELIMITERS = ",;\t| "
HEADER_WITHIN = 50
UNIT = re.compile(r"\s*[(\[](m|metres|meters)[)\]]$")
GAPS = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "na", "n/a", "#n/a", "nan", "null", "\\n")
SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?")
NUMBER_LIKE = r"[-+\u2212(]?[$€£]?\s?[-+]?[.,]?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?\s?[%$€£)]?"


@dataclass(frozen=True)
class Table:
    path: Path
    cells: pd.DataFrame
    """Stripped text, under our column names, indexed by line number."""
    delimiter: str

    def column(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        return _heading(self.path, list(self.cells.columns), name)

    def gaps(self, column: str) -> Array:
        """Which rows have no value there."""
        return self.cells[column].str.lower().isin(GAPS).to_numpy()

    def is_numeric(self, column: str) -> bool:
        """Judged by the majority, so that a slip in one cell is reported and does not make a text column."""
        values = self.cells[column][~self.gaps(column)]
        return bool(2 * values.str.fullmatch(NUMBER_LIKE).sum() >= len(values))

    def numbers(self, *columns: str, gaps: bool = False) -> Array:
        """Columns that share a number format, with a row per table row. With `gaps`, a missing one is NaN."""
        cells = self.cells[list(columns)].to_numpy().ravel()
        codes, distinct = pd.factorize(cells)
        text = pd.Series(distinct, dtype=str)
        if gaps:
            text = text[~text.str.lower().isin(GAPS)]
        text = text.str.replace("\N{MINUS SIGN}", "-")
        text = text.str.replace(r"(?<=\d)[\s'\u2019](?=\d{3})", "", regex=True)

        def refuse(bad: "pd.Series[bool]", problem: str) -> InputError:
            row, place = divmod(int(np.argmax(codes == bad.idxmax())), len(columns))
            return self.error(self.cells.index[row], columns[place], problem)

        # Each reading is tried on every cell; one cell such as 12.5 or 1.234,5 settles the rest.
        point, comma = _read(text, decimal=".", group=","), _read(text, decimal=",", group=".")
        if point.notna().all() and comma.notna().all():
            if (has_comma := text.str.contains(",", regex=False)).any():
                raise refuse(has_comma, "could have a decimal or a thousands comma. Use only decimal points")
            if self.delimiter == ";" and (point != comma).any():
                raise refuse(point != comma, "could have a decimal or a thousands point. Add a digit")
        values = comma if comma.notna().sum() > point.notna().sum() else point
        if not (finite := values.abs() < np.inf).all():
            raise refuse(~finite, "is not a number")
        return values.reindex(codes).to_numpy(float).reshape(-1, len(columns))

    def error(self, line: int, column: str, problem: str) -> InputError:
        return InputError(f'{self.path}, line {line}: {column} "{self.cells.at[line, column]!s}" {problem}.')


def _read(text: "pd.Series[str]", decimal: str, group: str) -> "pd.Series[float]":
    d, g = re.escape(decimal), re.escape(group)
    fits = text.str.fullmatch(rf"[+-]?(\d*|[1-9]\d{{0,2}}({g}\d{{3}})+)({d}\d*)?([eE][+-]?\d+)?")
    plain = text.str.replace(group, "", regex=False).str.replace(decimal, ".", regex=False)
    return pd.to_numeric(plain.where(fits), errors="coerce").astype(float)


def folded(name: str) -> str:
    """What spellings of a name share, whatever their letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def read_table(path: Path, spellings: Mapping[str, Collection[str]], required: Collection[str]) -> Table:
    """Read the columns that `spellings` lists (our name: the lower-case headings that mean it)."""
    meaning = {heading: name for name, headings in spellings.items() for heading in headings}

    def named(heading: str) -> str | None:
        return meaning.get(UNIT.sub("", folded(heading)))

    text = read_text(path)
    for delimiter, line, header in _openings(path, text):
        if set(required) <= set(map(named, header)):
            return _table(path, text, delimiter, line, named)
    raise InputError(f"{path}: found no header row with the columns {' and '.join(required)}.")


def read_columns(path: Path, required: Collection[str]) -> Table:
    """Read every column that has a heading, under that heading."""
    text, wanted = read_text(path), set(map(folded, required))

    def fit(opening: tuple[str, int, list[str]]) -> tuple[bool, bool, int, int]:
        delimiter, _, row = opening
        words = [folded(cell) for cell in row if re.match(r"\W*[^\W\d]", cell) or folded(cell) in wanted]
        # A title can hold a column's name too, but is one cell, or is split only by spaces.
        return len(words) > 1 and delimiter != " ", len(words) > 1, len(wanted & set(words)), len(words)

    openings = list(_openings(path, text))
    whole = [opening for opening in openings if wanted and wanted <= set(map(folded, opening[2]))]
    if not openings:
        raise InputError(f"{path} is empty.")
    delimiter, line, header = max(whole or openings, key=fit)
    for name in required:
        _heading(path, [heading for heading in header if heading], name)
    table = _table(path, text, delimiter, line, lambda heading: heading or None)
    last = table.cells.iloc[-1]
    for column, cell in last[last != ""].iloc[:1].items():
        if SUMMARY.fullmatch(folded(cell)) and (table.cells[column] == cell).sum() == 1:
            raise table.error(table.cells.index[-1], str(column), "sums up the table. Delete the row")
    return table


def _heading(path: Path, headings: list[str], name: str) -> str:
    if name in headings:
        return name
    known = {folded(heading): heading for heading in headings}
    if folded(name) not in known:
        listing = f"Its columns are {', '.join(headings)}."
        advice = nearest(name, known, otherwise=listing) if len(known) > 1 else listing
        raise InputError(f'{path} has no column "{name}". {advice}')
    return known[folded(name)]


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            yield rows.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}.") from error


def _headings(row: list[str]) -> list[str]:
    return [" ".join(cell.strip("#\ufeff").split()) for cell in row]


def _openings(path: Path, text: str) -> Iterator[tuple[str, int, list[str]]]:
    """Each row that could be the header, with its delimiter and line."""
    for delimiter in DELIMITERS:
        for line, row in itertools.islice(_rows(path, text, delimiter), HEADER_WITHIN):
            if any(row) and not (delimiter == " " and re.search(r"[^\W\d][,;\t|]\S", " ".join(row))):
                yield delimiter, line, _headings(row)


def _table(path: Path, text: str, delimiter: str, start: int, named: Callable[[str], str | None]) -> Table:
    body = itertools.dropwhile(lambda row: row[0] < start, _rows(path, text, delimiter))
    header = next(body)[1]
    names = [named(heading) for heading in _headings(header)]
    columns = {name: place for place, name in enumerate(names) if name}
    for name in columns:
        if names.count(name) > 1:
            raise InputError(f"{path}: more than one column could be the {name}. Rename all but one.")
    rows = {}
    for line, row in body:
        if not any(row) or row == header or (row[0].startswith("#") and not any(row[1:])):
            continue
        if any(row[len(names) :]):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under {len(names)} headings. "
                "Quote any value that holds the delimiter."
            )
        rows[line] = [row[place] if place < len(row) else "" for place in columns.values()]
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    return Table(path, pd.DataFrame(list(rows.values()), index=list(rows), columns=list(columns)), delimiter)
