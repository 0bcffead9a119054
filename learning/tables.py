"""Tables as people save them: any usual delimiter, decimal commas, blank rows, a title above the header."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from learning.arrays import Array
from learning.errors import InputError, nearest
from learning.headings import NUMBER, Layout, Opening, Wanted, folded
from learning.text import open_text, read_text

DELIMITERS = ",;\t| "
HEADER_WITHIN = 50
HEAD_CHARACTERS = 100_000
PART_ROWS = 50_000
GAPS = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "na", "n/a", "#n/a", "nan", "null", "\\n")
SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?")
NUMBER_LIKE = r"[-+\u2212(]?[$€£]?\s?[-+]?[.,]?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?\s?[%$€£)]?"


class NoRowsError(InputError):
    """A header and nothing else."""


@dataclass(frozen=True)
class Table:
    path: Path
    cells: pd.DataFrame
    """Stripped text, under our column names, indexed by line number."""
    delimiter: str
    headings: dict[str, str] = field(default_factory=dict)
    """The file's own heading for each of our column names."""
    decimals: dict[tuple[str, ...], str] = field(default_factory=dict)
    """The decimal mark of columns, once a cell has settled it. The parts of a file share this."""

    def only(self, rows: Array) -> "Table":
        return replace(self, cells=self.cells[rows])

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
        settled = self.decimals.get(columns)
        if settled == ".":
            with suppress(ValueError):
                if np.isfinite(plain := cells.astype(float)).all():
                    return plain.reshape(-1, len(columns))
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
        if not settled and point.notna().all() and comma.notna().all():
            if (has_comma := text.str.contains(",", regex=False)).any():
                raise refuse(has_comma, "could have a decimal or a thousands comma. Use only decimal points")
            if self.delimiter == ";" and (point != comma).any():
                raise refuse(point != comma, "could have a decimal or a thousands point. Add a digit")
        if not settled and (lead := comma.notna().sum() - point.notna().sum()):
            settled = self.decimals[columns] = "," if lead > 0 else "."
        values = comma if settled == "," else point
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


def read_table(path: Path, wanted: Wanted) -> Table:
    """Read the wanted columns, under our names for them."""
    text = read_text(path)
    [table] = _parts(path, io.StringIO(text), wanted.find(path, list(_openings(path, text))))
    return table


def read_parts(path: Path, wanted: Wanted) -> Iterator[Table]:
    """The same for a table of any size, plain or gzipped, some rows at a time."""
    with open_text(path) as file:
        head = _head(file)
        layout = wanted.find(path, list(_openings(path, head)))
        yield from _parts(path, itertools.chain(io.StringIO(head), file), layout, PART_ROWS)


def bare_width(path: Path) -> int | None:
    """How many columns a table of nothing but numbers has. None for one with a header or other text."""
    with open_text(path) as file:
        openings = list(_openings(path, _head(file)))
    for *_, row in openings:
        while row and not row[-1]:
            row.pop()
    rows = [opening for opening in openings if opening[2] and all(map(NUMBER.fullmatch, opening[2]))]
    if not rows:
        return None
    # Commas and spaces also occur inside cells, so the other delimiters come first.
    delimiter, first, cells = min(rows, key=lambda row: (len(row[2]) == 1, row[1], row[0] in ", "))
    above = [row for mark, line, row in openings if mark == delimiter and line < first]
    # A title has fewer cells than a header, except over a single column, where it has several words.
    is_headed = above and len(above[-1]) >= len(cells) and (len(cells) > 1 or " " not in above[-1][0])
    return None if is_headed else len(cells)


def _head(file: IO[str]) -> str:
    return file.read(HEAD_CHARACTERS) + file.readline(HEAD_CHARACTERS)


def read_columns(path: Path, required: Collection[str]) -> Table:
    """Read every column that has a heading, under that heading."""
    text, wanted = read_text(path), set(map(folded, required))

    def fit(opening: Opening) -> tuple[bool, bool, int, int]:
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
    places = {heading: place for place, heading in enumerate(header) if heading}
    if twice := [heading for heading in places if header.count(heading) > 1]:
        raise InputError(f"{path}: more than one column could be the {twice[0]}. Rename all but one.")
    [table] = _parts(path, io.StringIO(text), Layout(delimiter, line, places, header))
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


def _rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            yield rows.line_num, list(map(str.strip, row))
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}.") from error


def _headings(row: list[str]) -> list[str]:
    return [" ".join(cell.strip("#\ufeff").split()) for cell in row]


def _openings(path: Path, text: str) -> Iterator[Opening]:
    """Each row that could be the header, with its delimiter and line."""
    for delimiter in DELIMITERS:
        for line, row in itertools.islice(_rows(path, io.StringIO(text), delimiter), HEADER_WITHIN):
            if any(row) and not (delimiter == " " and re.search(r"[^\W\d][,;\t|]\S", " ".join(row))):
                yield delimiter, line, _headings(row)


def _parts(path: Path, lines: Iterable[str], layout: Layout, most: int | None = None) -> Iterator[Table]:
    places, body = layout.places, _body(path, lines, layout)
    headings = {name: layout.headings[place] for name, place in places.items()} if layout.headings else {}
    decimals: dict[tuple[str, ...], str] = {}
    if not (rows := dict(itertools.islice(body, most))):
        raise NoRowsError(f"{path} has a header but no rows.")
    while rows:
        cells = pd.DataFrame(list(rows.values()), index=list(rows), columns=list(places))
        yield Table(path, cells, layout.delimiter, headings, decimals)
        rows = dict(itertools.islice(body, most))


def _body(path: Path, lines: Iterable[str], layout: Layout) -> Iterator[tuple[int, tuple[str, ...]]]:
    rows = itertools.dropwhile(lambda row: row[0] < layout.line, _rows(path, lines, layout.delimiter))
    first, places = next(rows), list(layout.places.values())
    header, width = first[1] if layout.headings else None, len(first[1])
    for line, row in itertools.chain([first], rows):
        if not any(row) or row == header or (row[0].startswith("#") and not (header and any(row[1:]))):
            continue
        if any(row[width:]):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under {width} {'headings' if header else 'columns'}. "
                "Quote any value that holds the delimiter."
            )
        row += [""] * (width - len(row))
        yield line, tuple([row[place] for place in places])
