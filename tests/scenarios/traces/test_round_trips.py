"""One drive is the same in every form, and one recording too."""

from datetime import datetime, timedelta
from xml.etree import ElementTree

import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scenarios.throughput import read_throughput

quick = settings(max_examples=12)
STEPS = st.lists(st.tuples(st.integers(1, 80), st.integers(-80, 80)), min_size=3, max_size=5)
FLEETS = st.lists(st.tuples(st.integers(0, 5), STEPS), min_size=1, max_size=3)


def drives(fleet):
    """Name, second, x and y, a second apart."""
    return [
        (f"v{number}", enters + second, x, y)
        for number, (enters, steps) in enumerate(fleet)
        for second, (x, y) in enumerate((1000 + np.cumsum(steps, axis=0) / 4).tolist())
    ]


def as_fcd(rows):
    root, steps = ElementTree.Element("fcd-export"), {}
    for name, time, x, y in sorted(rows, key=lambda row: row[1]):
        if time not in steps:
            steps[time] = ElementTree.SubElement(root, "timestep", time=str(time))
        ElementTree.SubElement(steps[time], "vehicle", id=name, x=str(x), y=str(y))
    return ElementTree.tostring(root)


def as_table(rows):
    return "y;Time;Vehicle ID;x\n" + "".join(f"{y};{t};{v};{x}\n" for v, t, x, y in rows).replace(".", ",")


def as_ns2(rows):
    firsts = {name: (x, y) for name, _, x, y in sorted(rows, reverse=True)}
    places = (f"$node_({v[1:]}) set X_ {x}\n$node_({v[1:]}) set Y_ {y}\n" for v, (x, y) in firsts.items())
    moves = (f'$ns_ at {t} "$node_({v[1:]}) setdest {x} {y} 9" # SUMO-ID: {v}\n' for v, t, x, y in rows)
    return "".join([*places, *moves])


@pytest.mark.parametrize("write", [as_fcd, as_table, as_ns2])
@quick
@given(FLEETS, st.randoms(use_true_random=True))
def test_a_trace_in_metres_keeps_every_position_in_any_order(trace, write, fleet, rng):
    rng.shuffle(rows := drives(fleet))
    tracks, began = trace(write(rows)), min(row[1] for row in rows)
    names = np.array(tracks.names)[tracks.vehicle]
    assert sorted(zip(names, tracks.time + began, *tracks.xy.T, strict=True)) == sorted(rows)
    assert len(tracks.legs) == len(rows) - len(fleet)


@quick
@given(STEPS, st.floats(-170, 170), st.floats(-70, 70), st.booleans())
def test_a_drive_in_degrees_keeps_its_distances_on_the_ellipsoid(trace, steps, east, north, is_gpx):
    lon, lat = ((east, north) + np.cumsum(steps, axis=0) * 1e-6 + 1e-3).round(7).T.tolist()
    stamps = [(datetime(2024, 1, 1) + timedelta(seconds=n)).isoformat() + "Z" for n in range(len(lon))]
    rows = list(zip(lat, lon, stamps, strict=True))
    points = "".join('<trkpt lat="{}" lon="{}"><time>{}</time></trkpt>'.format(*row) for row in rows)
    table = "lat,lon,time\n" + "".join("{:.7f},{:.7f},{}\n".format(*row) for row in rows)
    tracks = trace(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>" if is_gpx else table)
    assert tracks.time.tolist() == list(range(len(lon)))
    lengths = pyproj.Geod(ellps="WGS84").line_lengths(lon, lat)
    assert np.hypot(*np.diff(tracks.xy, axis=0).T) == pytest.approx(lengths, rel=1e-4)


@settings(max_examples=30)
@given(st.lists(st.sampled_from([0, 1, 50, 99, 100, 101, 250]), min_size=1, max_size=20))
def test_each_packet_of_a_mahimahi_file_counts_in_its_own_interval(tmp_path, gaps):
    stamps = np.cumsum([*gaps, 1]).tolist()
    (tmp_path / "link").write_text("".join(f"{stamp}\n" for stamp in stamps))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("learning.tables.PART_ROWS", 3)
        link = read_throughput(tmp_path / "link")
    sent = np.cumsum(link.down * np.diff(link.time))
    assert link.time[-1] == stamps[-1] / 1000
    assert sent == pytest.approx([1500 * sum(s / 1000 <= end for s in stamps) for end in link.time[1:]])


@quick
@given(
    st.lists(st.tuples(st.integers(1, 50), st.integers(1, 10**5)), min_size=2, max_size=6),
    st.sampled_from([("rate_kbps", 125), ("Download (Mbit/s)", 125_000), ("bytes_per_second", 1)]),
)
def test_a_table_of_rates_keeps_each_until_the_next(tmp_path, rows, unit):
    (heading, scale), (steps, rates) = unit, np.array(rows).T
    times = np.cumsum(steps) - steps[0]
    (tmp_path / "a.csv").write_text(f"time,{heading}\n" + "".join(map("{},{}\n".format, times, rates)))
    link = read_throughput(tmp_path / "a.csv")
    assert (link.time[:-1].tolist(), link.down.tolist()) == (times.tolist(), (scale * rates).tolist())
