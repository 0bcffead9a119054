"""A time series as records: the holders' first, then the cloud's, then the test set."""

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
from learning.records import DataSet, Groups, Records
from learning.settings import DataSettings
from learning.streams import stream
from learning.tables import Table
from learning.tabular.columns import as_float32
from learning.tabular.readings import WEEK, Readings, read_readings, span
from learning.tabular.recipe import Recipe, Series
from learning.tabular.shares import test_count, validation_count
from learning.tabular.windows import choose_lags, encode, private_period, usable


def series_data(
    table: Table, target: str, time: str, group: str | None, settings: DataSettings, seed: int, private: bool
) -> DataSet:
    readings = read_readings(table, target, time, group, settings.dates)
    as_float32(table, target, readings.line, readings.value)  # Errors are scaled back in float32.
    step, slot = readings.step, readings.slot
    lags = choose_lags(step, int(np.bincount(readings.group).max()))
    windows = readings.before(readings.group, slot, lags)
    by_time = np.argsort(slot, kind="stable")
    rows = by_time[usable(windows)[by_time]]
    cut = slot[rows[-test_count(table, len(rows))]]
    earlier, test = rows[slot[rows] < cut], rows[slot[rows] >= cut]
    held, validation = np.split(earlier, [len(earlier) - validation_count(table, settings, len(earlier))])
    if private:
        # The cloud's first window reaches back this far, and holders must stop short of it.
        end = slot[rows[len(held)]] - max(lags)
        on_beat = slot[held] % private_period(step, lags) == 0
        held = held[on_beat & (slot[held] < end) & np.isfinite(windows[held]).all(axis=1)]
    _check_holders(table, readings, held, group, settings, max(lags) if private else None)
    train = np.concatenate([held, validation])

    def records(rows: Array) -> Records:
        encoded = encode(windows[rows], slot[rows], step, lags)
        y = (readings.value[rows] - encoded.origin) / encoded.scale
        y = as_float32(table, target, readings.line[rows], y)
        return Records(encoded.x, y, encoded.scale.astype(np.float32))

    layout = Series(
        target=target, time=time, group=group, dates=readings.times.order, step_ms=step, lags=lags
    )
    return DataSet(
        records(train),
        records(test),
        outputs=1,
        validation=len(held) + stream(seed, "validation").permutation(len(validation)),
        groups=Groups(readings.names, readings.group[train], readings.group[test]) if group else None,
        moments=(slot[train] - slot[held[0]]) / max(1, slot[held[-1]] - slot[held[0]]),
        baselines=_baselines(readings, test),
        recipe=Recipe(format_version=1, layout=layout).model_dump_json(indent=2),
    )


def _check_holders(
    table: Table,
    readings: Readings,
    held: Array,
    group: str | None,
    settings: DataSettings,
    reach: int | None,
) -> None:
    idle = np.setdiff1d(np.arange(len(readings.names)), readings.group[held])
    if len(held) and not (len(idle) and settings.partition in (None, "column")):
        return
    whose = f'{group} "{readings.names[idle[0]]}"' if len(held) else "the series"
    lines = readings.line[readings.group == idle[0]] if len(held) else []
    where = f"{table.path}, line {lines[0]}" if len(lines) else table.path
    need = f" A private record needs a window of {span(reach * readings.step)} with no gap." if reach else ""
    advice = 'Remove its rows, or set data.partition = "iid"' if len(held) else "Give a longer series"
    raise InputError(
        f"{where}: {whose} has no record to train on before the validation and test periods.{need} "
        f"{advice}, or lower data.validation."
    )


def _baselines(readings: Readings, test: Array) -> dict[str, Array]:
    lags = {"last_step": 1} | ({} if WEEK % readings.step else {"last_week": WEEK // readings.step})
    forecasts = readings.before(readings.group[test], readings.slot[test], list(lags.values()))
    errors = np.abs(forecasts.T - readings.value[test])
    return {name: error for name, error in zip(lags, errors, strict=True) if np.isfinite(error).any()}
