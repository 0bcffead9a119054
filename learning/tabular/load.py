"""A data set from the table that `data.source` names."""

from pathlib import Path

from learning.errors import InputError
from learning.records import DataSet
from learning.settings import DataSettings
from learning.tables import read_columns
from learning.tabular import sample
from learning.tabular.plain import plain_data
from learning.tabular.series import series_data


def load_table(settings: DataSettings, seed: int, private: bool) -> DataSet:
    roles = {"target": settings.target, "time": settings.time, "group": settings.group}
    if settings.source == sample.NAME:
        roles = {role: name or sample.ROLES[role] for role, name in roles.items()}
        table = sample.traffic_sample()
    else:
        table = read_columns(Path(settings.source), [name for name in roles.values() if name])
    columns = {role: table.column(name) for role, name in roles.items() if name}
    if "target" not in columns:
        choices = ", ".join(table.cells.columns)
        raise InputError(f"{table.path}: set data.target to the column to predict, one of {choices}.")
    if len(set(columns.values())) < len(columns):
        raise InputError("data.target, data.time and data.group must name different columns.")
    target, group = columns["target"], columns.get("group")
    if "time" not in columns:
        return plain_data(table, target, group, settings, seed, private)
    if settings.features:
        raise InputError("A time series is forecast from its own past. Unset data.features, or data.time.")
    if settings.task == "classification":
        raise InputError("A time series is forecast as numbers. Unset data.task, or data.time.")
    return series_data(table, target, columns["time"], group, settings, seed, private)
