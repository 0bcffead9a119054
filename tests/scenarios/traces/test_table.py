import gzip

import numpy as np
import pytest

from roadfed import InputError, Scenario

THOUSANDTH = 40_075_017 / 360_000
"""Of a degree along the equator, in metres."""
CLEAN = "id,time,lat,lon\na,0,0,9\na,10,0,9.001\nb,10,0,9\nb,30,0,9.002\n"


def rows(form, times=(0, 10, 30)):
    fixes = [("a", 0, "9.0"), ("a", 1, "9.001"), ("b", 1, "9.0"), ("b", 2, "9.002")]
    return "".join(form.format(id=name, t=times[at], lon=lon) + "\n" for name, at, lon in fixes)


def timed(*times):
    return "id,time,lat,lon\n" + rows("{id},{t},0,{lon}", times)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN, {}),
        (gzip.compress(CLEAN.encode(), mtime=0), {}),
        (CLEAN.encode("utf-16"), {}),
        (CLEAN.replace("\n", "\r").encode("utf-8-sig"), {}),
        (CLEAN + "a,20,,\nb,20,0,0\n,40,NA,NA\n", {}),
        ("id,time,lat,lon\n" + "\n".join(CLEAN.split()[:0:-1]), {}),
        ("Fleet log\n\nVehicleID;Time (s);LAT;Lng\n" + rows("{id};{t};0;{lon}\n").replace(".", ","), {}),
        ("id,vehicle_id,timestamp,x,y,latitude,longitude\n" + rows("7,{id},{t},0.1,0.2,0,{lon}"), {}),
        ("id,time_ms,lat,lon\n" + rows("{id},{t},0,{lon}", (0, 10_000, 30_000)), {}),
        (timed(1706720400, 1706720410, 1706720430), {}),
        (timed(1706720400000, 1706720410000, 1706720430000), {}),
        (timed(20240131175950, 20240131180000, 20240131180020), {}),
        (timed("17:59:50", "18:00:00", "18:00:20"), {}),
        (timed("2024-01-31T23:59:50Z", "2024-02-01T01:00:00+01:00", "2024-02-01T00:00:20Z"), {}),
        (timed("01/02/2024 23:59:50", "02/02/2024 0:00", "02/02/2024 0:00:20"), {"dates": "day-first"}),
        ("id,date,time,lat,lon\n" + rows("{id},31.1.2024,17:00:{t:02},0,{lon}"), {}),
        ("id,t,x,y\n" + rows("{id},{t},{lon},0"), {"units": "degrees"}),
        (
            "who,when,n,e\n" + rows("{id},{t},0,{lon}"),
            {"columns": {"id": "WHO", "time": "when", "lat": "n", "lon": 4}},
        ),
        (rows("0 {lon} {id} {t}"), {"columns": {"lat": 1, "lon": 2, "id": 3, "time": 4}}),
        (CLEAN, {"columns": {"id": 1, "time": 2, "lat": 3, "lon": 4}}),
        ("timestep_time;vehicle_id;vehicle_x;vehicle_y;person_x\n5;;;;1\n" + rows("{t};{id};{lon};0;"), {}),
        (
            {
                "a.txt": "time,lat,lon\n0,0,9\n10,0,9.001",
                "b.csv.gz": gzip.compress(b"id,time,lat,lon\n1,10,0,9\n2,30,0,9.002", mtime=0),
                "idle.csv": "time,lat,lon\n",
                "README.txt": "Two vans",
                "_cabs.txt": "<cab/>",
            },
            {},
        ),
    ],
)
def test_tables_as_people_save_them(trace, content, settings):
    tracks = trace(content, **settings)
    assert (tracks.names, tracks.time.tolist()) == (["a", "b"], [0, 10, 10, 30])
    assert tracks.xy - tracks.xy[0] == pytest.approx(np.outer([0, 1, 0, 2], [THOUSANDTH, 0]), abs=0.001)
    assert tracks.legs.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (timed(*(f"01/02/2024 17:00:{s}" for s in (10, 20, 40))), {}, "line 2: .* Set mobility.dates"),
        ("id,t,x,y\n" + rows("{id},{t},{lon},0"), {}, "degrees or metres. Set mobility.units"),
        (rows("0 {lon} {id} {t}"), {}, "no header row .* mobility.columns"),
        (CLEAN, {"columns": {"id": "taxi"}}, 'no column "taxi" for mobility.columns.id. Line 1 has id, time'),
        (CLEAN, {"columns": {"time": 2, "x": 3, "y": 9}}, "has 9 cells"),
        (CLEAN, {"units": "metres"}, "mobility.units"),
        (CLEAN + "b,40,153.4,9", {}, "line 6: latitude 153.4 is outside -90..90. Are .* swapped"),
        (CLEAN + "b,40,north,9", {}, 'line 6: latitude "north" is not a number'),
        (CLEAN + "b,soon,0,9", {}, 'line 6: time "soon"'),
        (CLEAN + ",40,0,9", {}, "line 6: id .* is empty"),
        (timed(0, 3600, 7200), {}, "3600 s apart. Raise mobility.silence"),
        ("who,t,x,y\n" + "".join(f"a,{t},0,0\nb,{t},900,0\n" for t in range(9)), {}, "several vehicles"),
        ({"a.csv": CLEAN, "b.csv": "t,x,y\n0,500,0\n1,510,0"}, {}, "files with x and y and files in degrees"),
        ("timestep_time;vehicle_x;vehicle_y\n0;500;0\n1;510;0", {}, "no vehicle_id"),
        ({"notes.pdf": "x"}, {}, "holds no trace"),
    ],
)
def test_a_bad_or_ambiguous_table_names_the_cause(trace, content, settings, message):
    with pytest.raises(InputError, match=message):
        trace(content, **settings)


def test_what_one_part_of_a_file_settles_holds_for_the_others(trace, monkeypatch):
    monkeypatch.setattr("learning.tables.PART_ROWS", 2)
    tracks = trace(
        "id;time;x;y\na;12/02/2024 23:59:40;990,5;0\na;12/02/2024 23:59:50;995;0\n"
        "a;13/02/2024 00:00:00;1,125;0\na;13/02/2024 00:00:10;2,125;0"
    )
    assert (tracks.time.tolist(), tracks.xy[:, 0].tolist()) == ([0, 10, 20, 30], [990.5, 995, 1.125, 2.125])


def test_a_shuffled_table_is_sorted_across_blocks(trace, monkeypatch):
    monkeypatch.setattr("scenarios.traces.spill.BLOCK", 7)
    monkeypatch.setattr("scenarios.traces.joining.SAMPLE", 7)
    fixes = [(name, t, 500 + 10 * t, y) for y, name in enumerate("abc") for t in range(20)]
    lines = np.random.default_rng(0).permutation([",".join(map(str, fix)) for fix in fixes])
    tracks = trace("\n".join(["id,t,x,y", *lines]))
    assert list(zip(np.array(tracks.names)[tracks.vehicle], tracks.time, *tracks.xy.T, strict=True)) == fixes
    assert len(tracks.legs) == 3 * 19


def test_no_vehicle_drives_to_a_stray_fix_or_through_a_long_silence(trace):
    fixes = [(t, 90_000 if t == 20 else 10 * t) for t in (*range(0, 100, 10), 400, 410)]
    tracks = trace("t,x,y\n" + "".join(f"{t},{x},0\n" for t, x in fixes))
    assert [len(tracks.positions(t)) for t in (5, 15, 25, 35, 200, 405)] == [1, 0, 0, 1, 0, 1]
    assert tracks.mean_speed == 10


def test_a_slow_receiver_stays_on_the_road_among_fast_ones(trace):
    fast, slow = [f"a,{t},{t},0" for t in range(99)], [f"b,{t},{t},9" for t in range(0, 1200, 120)]
    assert trace("\n".join(["id,t,x,y", *fast, *slow])).positions(500).tolist() == [[500, 9]]


def test_columns_are_set_whole_or_one_at_a_time_and_read_back(tmp_path):
    file = tmp_path / "a.toml"
    file.write_text("[mobility]\nkind = 'trace'\npath = 't.csv'\ncolumns = { id = 'taxi', time = 2 }")

    def columns(**overrides):
        return Scenario.load(file, overrides).mobility.columns

    assert columns(**{"mobility.columns.lat": 3, "mobility.columns.id": None}) == {"time": 2, "latitude": 3}
    assert columns(**{"mobility.columns": '{ x = "a.b" }'}) == {"x": "a.b"}
    assert columns(**{"mobility.kind": "grid"}) is None
    for bad, message in (("{ x = 0 }", "from 1"), ("{ speed = 1 }", "unknown key"), ("taxi", "TOML table")):
        with pytest.raises(InputError, match=message):
            columns(**{"mobility.columns": bad})
    (tmp_path / "b.toml").write_text(Scenario.load(file).toml())
    assert Scenario.load(tmp_path / "b.toml") == Scenario.load(file)
