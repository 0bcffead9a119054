import json

import numpy as np
import pandas as pd
import pytest

from learning.errors import InputError
from learning.settings import DataSettings
from learning.tabular.load import load_table
from learning.tabular.recipe import Recipe

HOURLY_LAGS = [1, 2, 3, 4, 23, 24, 25, 167, 168, 169]


def ramp(count=1000, step="60min", start="2024-01-01", site="a", base=1000):
    """Each reading is its own serial number, so a record shows which readings it holds."""
    times = pd.date_range(start, periods=count, freq=step)
    return pd.DataFrame({"time": times, "site": site, "n": base + np.arange(count)})


def contents(records, lags=10):
    """The lags and the target of each record of a ramp."""
    window = (records.x[:, :lags].astype(float) + 1) * records.scale[:, None]
    return np.rint(np.column_stack([window, window[:, 0] + records.y * records.scale])).astype(int)


def holders(data):
    return data.train.subset(np.delete(np.arange(len(data.train)), data.validation))


@pytest.fixture
def load(tmp_path):
    def load(*parts, private=False, **settings):
        pd.concat(parts).to_csv(tmp_path / "t.csv", index=False)
        roles = {"target": "n", "time": "time", "group": "site"}
        return load_table(DataSettings(source=str(tmp_path / "t.csv"), **roles | settings), 1, private)

    return load


def test_a_record_holds_earlier_readings_of_its_own_group(load):
    data = load(ramp(), ramp(site="b", base=5000))
    held = contents(data.test)
    assert (held[:, -1:] - held[:, :-1] == HOURLY_LAGS).all()
    assert np.array_equal(data.groups.test, held[:, -1] >= 5000) and data.groups.names == ["a", "b"]
    assert (data.baselines["last_step"] == 1).all() and (data.baselines["last_week"] == 168).all()
    assert (data.train.x.dtype, data.train.y.dtype) == (np.float32, np.float32)


def test_one_cut_in_time_serves_all_groups(load):
    data = load(ramp(), ramp(600, start="2024-01-11", site="b", base=5240), validation=100)
    cloud = data.train.subset(data.validation)
    early, middle, late = (
        (contents(part)[:, -1] - 1000) % 4000 for part in (holders(data), cloud, data.test)
    )
    assert early.max() <= middle.min() and middle.max() < late.min()
    assert len(middle) == 100 and not (np.diff(middle) >= 0).all()
    assert len(late) == pytest.approx((len(data.train) + len(late)) / 5, abs=2)
    assert np.delete(data.moments, data.validation) == pytest.approx((early - early.min()) / np.ptp(early))
    assert len(load(ramp(), validation=0).validation) == 0


def test_a_record_is_the_same_at_any_size_and_whatever_comes_later(load):
    table = ramp()
    small, large = load(table), load(table.assign(n=table.n * 200))
    assert np.allclose(small.train.x, large.train.x) and np.allclose(small.train.y, large.train.y)
    table.loc[900:, "n"] = 0
    assert np.array_equal(load(table).train.x, small.train.x)
    assert np.isfinite(load(table.assign(n=0)).train.x).all()


@pytest.mark.parametrize("gap", ["", "NA", "-"])
def test_a_gap_is_filled_from_the_same_hour_of_another_day(load, gap):
    table = ramp().astype({"n": str})
    table.loc[831, "n"] = gap
    data = load(table)
    assert contents(data.test)[-1].tolist() == [
        1998,
        1997,
        1996,
        1995,
        1976,
        1975,
        1974,
        1832,
        1975,
        1830,
        1999,
    ]
    assert np.isnan(data.baselines["last_week"][-1]) and 1831 not in contents(data.test)


@pytest.mark.parametrize("minutes", [0, 30])
def test_order_jitter_and_repeated_rows_change_nothing(load, minutes):
    table = ramp(start=f"2024-01-01 00:{minutes:02}")
    seconds = np.random.default_rng(0).integers(-200, 200, len(table))
    rough = table.assign(time=table.time + pd.to_timedelta(seconds, unit="s")).sample(frac=1, random_state=0)
    assert np.array_equal(load(rough, rough[:50]).train.x, load(table).train.x)


def test_a_mistyped_year_costs_one_record(load):
    table = ramp(step="1s").astype({"time": str})
    table.loc[500, "time"] = "2204-01-01 00:08:20"
    data = load(table)
    assert len(data.train) + len(data.test) == 1000 - 2 - 1


@pytest.mark.parametrize(
    ("step", "count", "lags", "baselines"),
    [
        ("5min", 1200, [1, 2, 3, 4, 287, 288, 289], ["last_step"]),
        ("15min", 2700, [1, 2, 3, 4, 95, 96, 97, 671, 672, 673], ["last_step", "last_week"]),
        ("60min", 48, [1, 2, 3, 4], ["last_step"]),
        ("1D", 200, [1, 2, 3, 4, 6, 7, 8, 13, 14, 15], ["last_step", "last_week"]),
    ],
)
def test_lags_follow_the_step_and_the_length(load, step, count, lags, baselines):
    data = load(ramp(count, step))
    assert (Recipe.parse(data.recipe).layout.lags, list(data.baselines)) == (lags, baselines)


@pytest.mark.parametrize("step", ["60min", "1D"])
def test_private_records_share_no_reading(load, step):
    data = load(ramp(3000, step).drop([700, 701, 1200]), ramp(3000, step, site="b", base=5000), private=True)
    held = contents(holders(data))
    assert len(held) > 100 and len(np.unique(held)) == held.size
    for others in (data.train.subset(data.validation), data.test):
        assert not np.isin(held, contents(others)).any()
    assert len(np.unique(held[:, -1] % 7)) == 7


def test_removing_a_reading_removes_at_most_one_private_record(load):
    def records(table):
        held = holders(load(table, private=True))
        return {(x.tobytes(), y) for x, y in zip(held.x, held.y, strict=True)}

    whole = records(ramp())
    fewer = [records(ramp().drop(row)) for row in range(250, 267)]
    assert all(part <= whole for part in fewer)
    # Of any 17 readings in a row, 10 are lags and one is a target.
    assert sorted(len(whole - part) for part in fewer) == [0] * 6 + [1] * 11


@pytest.mark.parametrize(
    ("parts", "settings", "message"),
    [
        ([ramp(), ramp(1, base=7)], {}, "line 1002: .* repeats the time of line 2"),
        ([ramp(), ramp(site="b", base=7)], {"group": None}, "set data.group"),
        ([ramp(), ramp(1, start="2024-01-02 00:30")], {}, "line 1002: .* between the steps of 1:00:00"),
        ([ramp(), ramp(60, start="2024-02-09", site="b")], {}, 'line 1002: site "b" has no record to train'),
        ([ramp(), ramp(1, site="")], {}, 'line 1002: site "" is empty'),
        ([ramp(10)], {}, "training needs 15"),
        ([ramp(1)], {}, "two different times"),
        ([ramp(50, "MS")], {}, "The limit is a week"),
        ([ramp().assign(n="-")], {}, "holds no readings"),
        ([ramp()], {"private": True, "validation": 600}, "window of 7 days, 1:00:00 with no gap"),
        ([ramp()], {"features": "site"}, "Unset data.features"),
        ([ramp()], {"task": "classification"}, "Unset data.task"),
    ],
)
def test_a_bad_series_names_the_cause(load, parts, settings, message):
    with pytest.raises(InputError, match=message):
        load(*parts, **settings)


def test_a_question_is_the_record_that_training_would_make(load, tmp_path):
    parts = ramp(), ramp(site="b", base=5000)
    data = load(*parts)
    pd.concat([part[700:-1] for part in parts]).to_csv(tmp_path / "q.csv", index=False)
    recipe = Recipe.parse(data.recipe)
    questions = recipe.questions(tmp_path / "q.csv")
    assert np.array_equal(questions.x, data.test.x[-2:]) and recipe.input_shape == data.input_shape
    answers = questions.answers(data.test.y[-2:, None])
    assert answers["group"].tolist() == ["a", "b"] and (answers["time"] == "2024-02-11 15:00").all()
    assert answers["prediction"].tolist() == pytest.approx([1999, 5999])
    ramp(5).to_csv(tmp_path / "q.csv", index=False)
    with pytest.raises(InputError, match="line 6: .* too few readings"):
        recipe.questions(tmp_path / "q.csv")


def test_a_stored_recipe_keeps_its_meaning(tmp_path):
    layout = {"target": "n", "time": "t", "group": None, "dates": "day-first", "step_ms": 3_600_000}
    stored = {"format_version": 1, "layout": {"kind": "series", "lags": [1, 2], **layout}}
    (tmp_path / "q.csv").write_text("t,n\n06/01/2024 04:00,10\n06/01/2024 05:00,30\n")
    questions = Recipe.parse(json.dumps(stored)).questions(tmp_path / "q.csv")
    # The mean is 20, and 06:00 on this Saturday is a quarter of the way round the day.
    assert questions.x[0] == pytest.approx([0.5, -0.5, 0.5, 0, 0, -0.5, 0, 0.5, 0], abs=1e-6)
    answers = questions.answers(np.array([[0.25]]))
    assert answers.to_dict("list") == {"time": [pd.Timestamp("2024-01-06 06:00")], "prediction": [35]}
