from datetime import datetime, timezone

import pytest

from learning.dates import read_times
from learning.errors import InputError
from learning.tables import read_columns


@pytest.fixture
def times(tmp_path):
    def read(*cells, order=None):
        (tmp_path / "t.csv").write_text("time;n\n" + "".join(f"{cell};1\n" for cell in cells))
        return read_times(read_columns(tmp_path / "t.csv", ["time"]), "time", order).ms.tolist()

    return read


def ms(*fields):
    return round(1000 * datetime(*fields, tzinfo=timezone.utc).timestamp())


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31T17:05",
        "2024-01-31 17:05:00.000",
        "2024-01-31T17:05:00Z",
        "2024-01-31 17:05:00 UTC",
        "2024-01-31T18:05:00+01:00",
        "2024-01-31 11:35:00 -0530",
        "2024/1/31 17:05",
        "2024.01.31_17.05.00",
        "31/01/2024 17:05",
        "31-01-2024 17.05",
        "31.01.24, 17:05",
        "1/31/2024 5:05 PM",
        "1/31/24 5:05:00\u202fp.m.",
        "31-Jan-24 17:05",
        "Wed, 31 Jan 2024 17:05:00 GMT",
        "January 31st, 2024 at 5:05pm",
        "20240131T170500Z",
        "202401311705",
        "1706720700",
        "1706720700.0",
        "1706720700000",
        "1706720700000000000",
    ],
)
def test_spellings_of_one_time(times, cell):
    assert times(cell) == [ms(2024, 1, 31, 17, 5)]


@pytest.mark.parametrize(
    ("cell", "fields"),
    [
        ("2024-01-31", (2024, 1, 31)),
        ("20240131", (2024, 1, 31)),
        ("2024013117", (2024, 1, 31, 17)),
        ("2024-01-31 24:00", (2024, 2, 1)),
        ("1/31/2024 12:00 AM", (2024, 1, 31)),
        ("1/31/2024 12:00 PM", (2024, 1, 31, 12)),
        ("2024-01-31 00:00:01,25", (2024, 1, 31, 0, 0, 1, 250_000)),
        ("5 Sept 99", (1999, 9, 5)),
    ],
)
def test_edges_of_the_clock(times, cell, fields):
    assert times(cell) == [ms(*fields)]


def test_one_date_or_the_setting_settles_the_order(times):
    assert times("01/02/2024", "13/02/2024")[0] == ms(2024, 2, 1)
    assert times("01/02/2024", "01/13/2024")[0] == ms(2024, 1, 2)
    assert times("01/02/2024", order="day-first") == [ms(2024, 2, 1)]
    assert times("01/02/2024", "2024-03-04", order="month-first") == [ms(2024, 1, 2), ms(2024, 3, 4)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "02/01/2024"], 'line 3: time "02/01/2024" could have the day .* data.dates'),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "line 4: .* not a day-first date"),
        (["24-01-13", "24-01-14"], "could begin with its year"),
        (["2024-01-01", "2023-02-29"], "line 3: .* not a date"),
        (["2024-01-01 25:00"], "not a date"),
        (["2024-01-01 10:00 CET"], "not a date"),
        (["17:00"], "not a date"),
        (["2024-01-01", ""], 'line 3: time "" is not a date'),
        (["2024-01-01 10:00Z", "2024-01-01 11:00"], "line 3: .* no offset"),
        (["1706720700", "1706720760", "soon"], "line 4: .* not a count of seconds"),
        (["45302.5"], "spreadsheet"),
        (["1.65549E+12"], "spreadsheet"),
    ],
)
def test_a_doubtful_time_names_its_line(times, cells, message):
    with pytest.raises(InputError, match=message):
        times(*cells)
