"""The rows of a delimited text, as columns of stripped cells."""

import _csv
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
from learning.headings import Layout, Opening

DELIMITERS = ",;\t| "
HEADER_WITHIN = 50
MAX_COLUMNS = 20_000
BATCH_ROWS, BATCH_CELLS = 600, 100_000
"""Under the 700 new lists that would start Python's garbage collector, which then takes half of the time."""

Batch = tuple[Array, Array]
"""Some rows' line numbers and cells."""


def openings_of(path: Path, head: str) -> list[Opening]:
    """Each row that could be the header, with its delimiter and line."""
    found: list[Opening] = []
    failure = None
    for delimiter in DELIMITERS:
        try:
            with _rows(path, io.StringIO(head), delimiter) as rows:
                for row in itertools.islice(rows, HEADER_WITHIN):
                    found.append((delimiter, rows.line_num, row))
        except InputError as error:
            # To another table's delimiter, a long row is one cell that is too long.
            failure = error
    if failure and not found:
        raise failure
    for _, line, row in found:
        if len(row) > MAX_COLUMNS:
            raise InputError(
                f"{path}, line {line} has {len(row)} columns; the limit is {MAX_COLUMNS}. "
                "Save so wide a table as an .npz."
            )
    return [(mark, line, cells) for mark, line, row in found if (cells := _as_headings(row, mark))]


def _as_headings(row: list[str], delimiter: str) -> list[str] | None:
    cells = list(map(str.strip, row))
    if not any(cells) or (delimiter == " " and re.search(r"[^\W\d][,;\t|]\S", " ".join(cells))):
        return None
    return [" ".join(cell.strip("#\ufeff").split()) for cell in cells]


def batches(path: Path, lines: Iterable[str], layout: Layout, most: int) -> Iterator[Batch]:
    """Up to `most` rows at a time, with the cells in the layout's places."""
    with _rows(path, lines, layout.delimiter) as rows:
        first = list(map(str.strip, next(row for row in rows if rows.line_num >= layout.line)))
        header, width, places = first if layout.headings else None, len(first), list(layout.places.values())
        batch, ends = [first], np.array([rows.line_num])
        while batch:
            kept = _mended(path, batch, ends, header, width, max(places) + 1)
            if count := int(kept.sum()):
                batch = batch if count == len(batch) else list(itertools.compress(batch, kept))
                cells = itertools.chain.from_iterable(map(itemgetter(place), batch) for place in places)
                stripped = np.fromiter(map(str.strip, cells), object, count * len(places))
                yield ends[kept], stripped.reshape(-1, count).T
            before, batch = (
                rows.line_num,
                list(itertools.islice(rows, min(most, BATCH_ROWS, BATCH_CELLS // width))),
            )
            ends = before + np.arange(1, len(batch) + 1)
            if rows.line_num > before + len(batch):
                ends += np.cumsum(["".join(row).count("\n") for row in batch])


def _mended(
    path: Path, rows: list[list[str]], lines: Array, header: list[str] | None, width: int, needed: int
) -> Array:
    """Which rows hold data. Short ones are filled up. Only those of an odd length or start are looked at."""
    lengths = np.fromiter(map(len, rows), int, len(rows))
    kept = lengths > 0
    starts = list(map(str.strip, map(itemgetter(0), filter(None, rows))))
    is_odd = kept & (lengths != width)
    if "" in starts or (header and header[0] in starts) or "#" in "".join(starts):
        is_odd[kept] |= [start[:1] in "#" or (header is not None and start == header[0]) for start in starts]
    for at in np.flatnonzero(is_odd).tolist():
        row = list(map(str.strip, rows[at]))
        if not any(row) or row == header or (row[0].startswith("#") and not (header and any(row[1:]))):
            kept[at] = False
        elif any(row[width:]):
            raise InputError(
                f"{path}, line {lines[at]}: {len(row)} cells under {width} "
                f"{'headings' if header else 'columns'}. Quote any value that holds the delimiter."
            )
        else:
            rows[at] += [""] * (needed - len(row))
    return kept


@contextmanager
def _rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator["_csv.Reader"]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        yield rows
    except csv.Error as error:
        raise InputError(
            f"{path}, line {rows.line_num} is not part of a CSV table: {error}. Is a quote left open?"
        ) from error
