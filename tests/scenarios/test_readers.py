import gzip

import numpy as np
import pytest
from scenarios.fcd import read_fcd

from learning.errors import InputError
from scenarios.sites import read_sites


def sites(tmp_path, text, encoding="utf-8"):
    (tmp_path / "sites.csv").write_bytes(text.encode(encoding))
    return read_sites(tmp_path / "sites.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "id,x,y\n007,1845.7,-3\nCittà,20,0.125\n",
        "ID;X;Y\r\n007;1845,7;-3\r\nCittà;20;0,125\r\n",
        "sep=;\nid;x;y\n007;1.845,7;-3\nCittà;20;0,125\n",
        "RSU sites,,\n\nName, X (m), Y (m),note\n"
        '"007","1,845.7",-3,\n,,\n# moved\n Città ,2e1,.125,"a, b"\n\n',
        "y\tid\tx\r-3\t007\t1845.7\r0.125\tCittà\t20",
        "id  x  y\n007 1845.7  -3\nCittà 20 0.125\n",
    ],
)
def test_sites_as_people_save_them(tmp_path, text, encoding):
    found = sites(tmp_path, text, encoding)
    assert (found.names, found.xy.tolist()) == (["007", "Città"], [[1845.7, -3], [20, 0.125]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row with the columns x and y"),
        ("lat,lon\n44.5,11.3", "no header row with the columns x and y"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n\n3,north", 'line 4: y "north" is not a number'),
        ("x,y\n1,2\n3", 'line 3: y "" is not a number'),
        ("x,y\n1,inf", "is not a number"),
        ("x,y\n1,5,2,5", "line 2: 4 cells under 2 headings"),
        ("x;y\n1,845;20", "decimal or a thousands comma"),
        ("x;y\n1.845;20", "decimal or a thousands point"),
        ("id,x,y\na,1,2\nb,3,4\nTotal,4,6", "line 4: .Total. sums up"),
        ("x,y,X\n1,2,3", "more than one column"),
        ("id,x,y\na,1,2\na,3,4", 'line 3 repeats the id "a"'),
    ],
)
def test_bad_or_ambiguous_sites_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        sites(tmp_path, text)


def fcd(*steps):
    body = "".join(f'<timestep time="{time}">{content}</timestep>\n' for time, content in steps)
    return f"<fcd-export>\n{body}</fcd-export>".encode()


def car(x, name="car"):
    return f'<vehicle id="{name}" x="{x}" y="5"/>'


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("times", [(3599, 3600, 3602), ("00:59:59", "01:00:00", "01:00:02")])
def test_a_trace_starts_with_its_first_vehicle_and_leaves_out_people(tmp_path, pack, times):
    steps = zip(times, ["", car(0) + '<person id="p" x="1" y="1"/>', car(20)], strict=True)
    (tmp_path / "fcd").write_bytes(pack(fcd(*steps)))
    tracks = read_fcd(tmp_path / "fcd")
    assert (tracks.names, tracks.duration, tracks.mean_speed) == (["car"], 2, 10)
    assert tracks.positions(0.5).tolist() == [[5, 5]]


def test_a_vehicle_that_is_silent_for_long_is_off_the_road(tmp_path):
    (tmp_path / "fcd").write_bytes(fcd(*((t, car(10 * t)) for t in (0, 1, 2, 60, 61))))
    tracks = read_fcd(tmp_path / "fcd")
    assert [len(tracks.positions(t)) for t in (1.5, 30, 60.5)] == [1, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not whole SUMO FCD"),
        (b"<net/>", "holds <net>"),
        (fcd((0, car(0)), (1, car(9)))[:-5], "not whole SUMO FCD"),
        (gzip.compress(fcd((0, car(0)), (1, car(9))))[:-12], "ended before"),
        (fcd((0, car(0)), (1, '<vehicle id="car"/>')), "line 3: the attribute 'x' is missing"),
        (fcd((0, car("nan"))), "line 2: .* not finite"),
        (fcd((0, car("1,5"))), "line 2: .*1,5"),
        (fcd((0, ""), (1, "")), "no vehicle"),
        (fcd((0, car(11.31)), (1, car(11.32))), "longitude and latitude"),
    ],
)
def test_a_bad_trace_names_the_cause(tmp_path, content, message):
    (tmp_path / "fcd").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_fcd(tmp_path / "fcd")


def test_bologna_has_its_published_figures(shared):
    tracks = read_fcd(shared / "data/bologna/fcd.xml.gz")
    rsus = read_sites(shared / "data/bologna/traffic_lights.csv").xy
    assert (len(tracks.names), len(tracks.time), tracks.duration, len(rsus)) == (5574, 482_930, 1797, 29)
    assert tracks.mean_speed == pytest.approx(6.02, abs=0.02)
    nearest = np.min([np.hypot(*(tracks.xy - rsu).T) for rsu in rsus], axis=0)
    assert np.mean(nearest <= 150) == pytest.approx(0.728, abs=0.0005)
