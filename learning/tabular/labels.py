"""Columns of names: groups, categories and classes."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from learning.arrays import Array
from learning.headings import folded
from learning.tables import Table


def _key(label: str) -> str:
    """Spreadsheets and pandas turn the label 3 into 3.0."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", folded(label))


def distinct(labels: Iterable[str]) -> list[str]:
    """One spelling of each label, in the order that puts 2 before 10."""
    spellings = {_key(label): label for label in sorted(set(labels), reverse=True)}
    order = sorted(spellings, key=lambda key: (re.sub(r"\d+", lambda run: run[0].zfill(20), key), key))
    return [spellings[key] for key in order]


def places(labels: "pd.Series[str]", known: Sequence[str]) -> Array:
    """Each label's place among `known`, or -1."""
    place = {_key(label): number for number, label in enumerate(known)}
    codes, spellings = pd.factorize(labels)
    return np.array([place.get(_key(label), -1) for label in spellings], np.int64)[codes]


def read_groups(table: Table, column: str | None) -> tuple[list[str], Array]:
    """The groups' names, and each row's place among them. With no column, all rows are one group."""
    if column is None:
        return [""], np.zeros(len(table.cells), np.int64)
    labels = table.cells[column]
    if (empty := labels == "").any():
        raise table.error(labels.index[empty][0], column, "is empty. Say on every row whose it is")
    names = distinct(labels)
    return names, places(labels, names)
