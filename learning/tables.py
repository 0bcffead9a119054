"""Tables as people save them: any usual delimiter, decimal commas, blank rows, a title above the header."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from learning.arrays import Array
from learning.errors import InputError, nearest
from learning.headings import NUMBER, Layout, Opening, Wanted, folded
from learning.rows import Batch, batches, openings_of
from learning.text import Text, open_text

MAX_TABLE_BYTES, MAX_CELLS = 256 * 2**20, 50_000_000
"""Of a table that is read whole."""
LARGEST_NUMBER = 1e100
"""Sums of squares stay finite."""
PART_ROWS = 50_000
JUDGED_CELLS = 1000
LONGEST_QUOTED = 80
GAPS = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "na", "n/a", "#n/a", "nan", "null", "\\n")
GAP_SPELLINGS = {
    "".join(letters) for gap in GAPS for letters in itertools.product(*({c, c.upper()} for c in gap))
}
SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean):?")
NUMBER_LIKE = re.compile(r"[-+\u2212(]?[$€£]?\s?[-+]?[.,]?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?\s?[%$€£)]?")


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
        return name if name in self.cells else _heading(self.path, list(self.cells.columns), name)

    def gaps(self, column: str) -> Array:
        """Which rows have no value there."""
        return _are_gaps(self.cells[column].to_numpy())

    def is_numeric(self, column: str) -> bool:
        """Judged by the majority, so that a slip in one cell is reported and does not make a text column."""
        cells = self.cells[column].to_numpy()
        values = cells[~_are_gaps(cells)]
        if len(values) > JUDGED_CELLS:
            values = np.random.default_rng(0).choice(values, JUDGED_CELLS)
        return 2 * sum(map(bool, map(NUMBER_LIKE.fullmatch, values))) >= len(values)

    def numbers(self, *columns: str, gaps: bool = False) -> Array:
        """Columns that share a number format, with a row per table row. With `gaps`, a missing one is NaN."""
        cells = self.cells[list(columns)].to_numpy().ravel()
        values = self._plain(columns, cells)
        if values is None and gaps:
            missing = _are_gaps(cells)
            if (plain := self._plain(columns, cells[~missing])) is not None:
                values = np.full(len(cells), np.nan)
                values[~missing] = plain
        if values is None:
            values = self._spelt(columns, cells, gaps)
        return values.reshape(-1, len(columns))

    def _plain(self, columns: tuple[str, ...], cells: Array) -> Array | None:
        """Numbers as programs write them, which need no second reading. None for any others."""
        try:
            values = cells.astype(float)
        except ValueError:
            return None
        text = "".join(cells)
        # Python also takes 1_000, and the digits of other scripts.
        if "_" in text or not text.isascii() or not (np.abs(values) <= LARGEST_NUMBER).all():
            return None
        if "." not in text or self.decimals.get(columns) == ".":
            return values
        with_comma = re.compile(_form(decimal=",", group="."))
        if columns in self.decimals or all(with_comma.fullmatch(cell) for cell in cells if "." in cell):
            return None
        self.decimals[columns] = "."
        return values

    def _spelt(self, columns: tuple[str, ...], cells: Array, gaps: bool) -> Array:
        settled = self.decimals.get(columns)
        codes, distinct = pd.factorize(cells)
        text = pd.Series(distinct, dtype=str)
        if gaps:
            text = text[~_are_gaps(distinct)]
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
        if (bad := values.isna()).any():
            raise refuse(bad, "is not a number")
        if (bad := values.abs() > LARGEST_NUMBER).any():
            raise refuse(bad, f"is beyond the limit of {LARGEST_NUMBER:g}. Leave a missing value empty")
        return values.reindex(codes).to_numpy(float)

    def error(self, line: int, column: str, problem: str) -> InputError:
        cell = str(self.cells.at[line, column])
        quoted = cell[:LONGEST_QUOTED] + "..." * (len(cell) > LONGEST_QUOTED)
        return InputError(f'{self.path}, line {line}: {column} "{quoted}" {problem}.')


def _are_gaps(cells: Array) -> Array:
    if GAP_SPELLINGS.isdisjoint(cells):
        return np.zeros(len(cells), bool)
    return np.fromiter(map(GAP_SPELLINGS.__contains__, cells), bool, len(cells))


def _form(decimal: str, group: str) -> str:
    d, g = re.escape(decimal), re.escape(group)
    whole = rf"([0-9]*|[1-9][0-9]{{0,2}}({g}[0-9]{{3}})+)"
    return rf"[+-]?(?={d}?[0-9]){whole}({d}[0-9]*)?([eE][+-]?[0-9]+)?"


def _read(text: "pd.Series[str]", decimal: str, group: str) -> "pd.Series[float]":
    fits = re.compile(_form(decimal, group)).fullmatch
    values = [
        float(cell.replace(group, "").replace(decimal, ".")) if fits(cell) else np.nan
        for cell in text.to_numpy()
    ]
    return pd.Series(values, text.index, float)


def read_table(path: Path, wanted: Wanted) -> Table:
    """The wanted columns, under our names. Any row can settle the order of dates or the decimal mark."""
    with open_text(path, MAX_TABLE_BYTES) as text:
        [table] = _parts(path, text, wanted.find(path, openings_of(path, text.head)))
    return table


def read_parts(path: Path, wanted: Wanted) -> Iterator[Table]:
    """The same for a table that need not fit in memory, some rows at a time."""
    with open_text(path) as text:
        yield from _parts(path, text, wanted.find(path, openings_of(path, text.head)), PART_ROWS)


def bare_width(path: Path) -> int | None:
    """How many columns a table of nothing but numbers has. None for one with a header or other text."""
    with open_text(path) as text:
        openings = openings_of(path, text.head)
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


def read_columns(path: Path, required: Collection[str]) -> Table:
    """Read every column that has a heading, under that heading."""
    with open_text(path, MAX_TABLE_BYTES) as text:
        [table] = _parts(path, text, _headed_layout(path, openings_of(path, text.head), required))
    last = table.cells.iloc[-1]
    for column, cell in last[last != ""].iloc[:1].items():
        if SUMMARY.fullmatch(folded(cell)) and (table.cells[column] == cell).sum() == 1:
            raise table.error(table.cells.index[-1], str(column), "sums up the table. Delete the row")
    return table


def _headed_layout(path: Path, openings: list[Opening], required: Collection[str]) -> Layout:
    wanted = set(map(folded, required))

    def fit(opening: Opening) -> tuple[bool, bool, int, int]:
        delimiter, _, row = opening
        words = [folded(cell) for cell in row if re.match(r"\W*[^\W\d]", cell) or folded(cell) in wanted]
        # A title can hold a column's name too, but is one cell, or is split only by spaces.
        return len(words) > 1 and delimiter != " ", len(words) > 1, len(wanted & set(words)), len(words)

    whole = [opening for opening in openings if wanted and wanted <= set(map(folded, opening[2]))]
    if not openings:
        raise InputError(f"{path} is empty.")
    delimiter, line, header = max(whole or openings, key=fit)
    places = {heading: place for place, heading in enumerate(header) if heading}
    if not places:
        raise InputError(f"{path} has no headings. Name each column in its first row.")
    for name in required:
        if name not in places:
            _heading(path, list(places), name)
    if twice := [heading for heading, count in Counter(header).items() if heading and count > 1]:
        raise InputError(f"{path}: more than one column could be the {twice[0]}. Rename all but one.")
    return Layout(delimiter, line, places, header)


def _heading(path: Path, headings: list[str], name: str) -> str:
    known = {folded(heading): heading for heading in headings}
    if folded(name) not in known:
        listing = f"Its columns are {', '.join(headings)}."
        advice = nearest(name, known, otherwise=listing) if len(known) > 1 else listing
        raise InputError(f'{path} has no column "{name}". {advice}')
    return known[folded(name)]


def _parts(path: Path, text: Text, layout: Layout, most: int | None = None) -> Iterator[Table]:
    places, is_empty = layout.places, True
    headings = {name: layout.headings[place] for name, place in places.items()} if layout.headings else {}
    decimals: dict[tuple[str, ...], str] = {}
    for held in _gathered(path, batches(path, text.lines, layout, most or MAX_CELLS), most):
        lines, cells = map(np.concatenate, zip(*held, strict=True))
        held.clear()
        frame = pd.DataFrame(cells, lines, list(places), dtype=object, copy=False)
        yield Table(path, frame, layout.delimiter, headings, decimals)
        is_empty = False
    if is_empty:
        raise NoRowsError(f"{path} has a header but no rows.")


def _gathered(path: Path, found: Iterator[Batch], most: int | None) -> Iterator[list[Batch]]:
    """Until they have `most` rows."""
    held, rows = [], 0
    for lines, cells in found:
        held.append((lines, cells))
        if (rows := rows + len(lines)) * cells.shape[1] > MAX_CELLS:
            raise InputError(
                f"{path} has more than the limit of {MAX_CELLS} cells. Drop rows or columns, or save an .npz."
            )
        if most and rows >= most:
            yield held
            held, rows = [], 0
    if held:
        yield held
