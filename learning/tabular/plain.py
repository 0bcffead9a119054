"""A plain table as records: one for each row that has a target."""

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
from learning.records import DataSet, Groups, Records
from learning.settings import DataSettings
from learning.streams import stream
from learning.tables import Table
from learning.tabular.columns import Category, Number, as_float32, inputs, read_numbers
from learning.tabular.labels import distinct, places, read_groups
from learning.tabular.recipe import Recipe, Rows
from learning.tabular.shares import test_count, validation_count

MOST_LABELS = 100
OTHER = "(other)"


def plain_data(
    table: Table, target: str, group: str | None, settings: DataSettings, seed: int, private: bool
) -> DataSet:
    table = Table(table.path, table.cells[~table.gaps(target)], table.delimiter)
    names = _feature_names(table, target, group, settings)
    group_names, groups = read_groups(table, group)
    held, validation, test = _split(table, groups, settings, seed)
    regression = settings.task == "regression" if settings.task else table.is_numeric(target)
    numbers = read_numbers(table, [*filter(table.is_numeric, names), *([target] if regression else [])])
    features = [
        _number(name, numbers[name][validation])
        if name in numbers
        else _category(table, name, validation, "Leave it out of data.features, or name it as data.time")
        for name in names
    ]
    x = inputs(table, features, numbers)
    answer: Number | Category
    if regression:
        answer = _number(target, numbers[target][validation])
        lines = table.cells.index.to_numpy()
        as_float32(table, target, lines, numbers[target])  # Errors are scaled back in float32.
        y = as_float32(table, target, lines, answer.standardised(numbers[target]))
        records = Records(x, y, np.full(len(y), answer.deviation, np.float32))
    else:
        answer, y = _classes(table, target, validation, private)
        records = Records(x, y)
    train = np.concatenate([held, validation])
    recipe = Recipe(format_version=1, layout=Rows(features=features, target=answer))
    return DataSet(
        records.subset(train),
        records.subset(test),
        recipe.outputs,
        validation=np.arange(len(held), len(train)),
        groups=Groups(group_names, groups[train], groups[test]) if group else None,
        recipe=recipe.model_dump_json(indent=2),
    )


def _feature_names(table: Table, target: str, group: str | None, settings: DataSettings) -> list[str]:
    if settings.features:
        names = list(dict.fromkeys(map(table.column, settings.features)))
        if target in names:
            raise InputError(f"data.features holds {target}, which is the column to predict. Take it out.")
        return names
    names = [name for name in map(str, table.cells) if name not in (target, group)]
    if not names:
        raise InputError(f"{table.path} has no column to predict {target} from.")
    return names


def _split(table: Table, groups: Array, settings: DataSettings, seed: int) -> tuple[Array, Array, Array]:
    """The holders', validation and test rows. One row of each group is sure to be a holder's."""
    tests = test_count(table, len(groups))
    checks = validation_count(table, settings, len(groups) - tests)
    if checks < 2:
        raise InputError(
            "A plain table is scaled by its validation records. Set data.validation to 2 or more."
        )
    rows = stream(seed, "table").permutation(len(groups))
    free = np.delete(rows, np.unique(groups[rows], return_index=True)[1])
    if len(free) < tests + checks:
        raise InputError(
            f"{table.path}: most values of data.group have one row, which leaves too few to test."
        )
    held = np.delete(np.arange(len(rows)), free[: tests + checks])
    return held, free[tests : tests + checks], np.sort(free[:tests])


def _number(name: str, values: Array) -> Number:
    known = values[np.isfinite(values)]
    if not len(known) or known.min() == known.max() or not known.std():
        return Number(name=name, mean=known[0] if len(known) else 0, deviation=1)
    return Number(name=name, mean=known.mean(), deviation=known.std())


def _category(table: Table, name: str, validation: Array, advice: str) -> Category:
    cells = table.cells[name].iloc[validation].where(~table.gaps(name)[validation], "")
    labels = distinct(cells)
    if len(labels) > MOST_LABELS or 10 <= len(labels) > 0.8 * len(cells):
        problem = f"is one of {len(labels)} different labels in {len(cells)} validation records: too many"
        raise table.error(cells.index.min(), name, f"{problem}. {advice}")
    return Category(name=name, labels=labels)


def _classes(table: Table, target: str, validation: Array, private: bool) -> tuple[Category, Array]:
    known = _category(table, target, validation, "Mend it if it is a number, or raise data.validation").labels
    y = places(table.cells[target], known)
    if y.min() == y.max():
        raise InputError(f"{table.path}: every row has the same {target}, so there is nothing to learn.")
    # Whether a holder has a class that the cloud has not seen is private too.
    labels = [*known, OTHER] if private or y.min() < 0 else known
    return Category(name=target, labels=labels), np.where(y < 0, len(known), y)
