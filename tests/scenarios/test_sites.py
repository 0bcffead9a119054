import numpy as np
import pytest

from roadfed import InputError, Scenario
from rsu_edge.settings import RsuSettings
from scenarios.sites import read_sites
from scenarios.world import build_world


def sites(tmp_path, text, encoding="utf-8", **settings):
    (tmp_path / "sites.csv").write_bytes(text.encode(encoding))
    return read_sites(RsuSettings(positions=str(tmp_path / "sites.csv"), **settings))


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
        ("", "is empty"),
        ("a,b\n44.5,11.3", "no header row with the columns x and y.*rsus.columns"),
        ("x,y\n11.327,44.497\n11.312,44.491", "degrees or metres. Set rsus.units"),
        ("lat,lon\n144.97,-37.81", "line 2: latitude 144.97 is outside -90..90. Are .* swapped"),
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


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("SITE_ID,LATITUDE,LONGITUDE,NAME\na,0,10,Mast\nb,0,10.01,Mast", {}),
        ("id,x,y\na,10,0\nb,10.01,0", {"units": "degrees"}),
        ("0 10 a\n0 10.01 b", {"columns": {"lat": 1, "lon": 2, "id": 3}}),
    ],
)
def test_sites_in_degrees_keep_their_distance(tmp_path, text, settings):
    found = sites(tmp_path, text, **settings)
    assert found.names == ["a", "b"]
    # The equator is 40,075,017 m long.
    assert found.xy[1] - found.xy[0] == pytest.approx([40_075_017 / 36_000, 0], abs=0.01)


def test_a_typographic_minus_is_not_taken_for_windows_text(tmp_path):
    text = "x,y\n" + "".join(f"\N{MINUS SIGN}{x}.5,7\n" for x in range(300, 320))
    assert sites(tmp_path, text).xy[0].tolist() == [-300.5, 7]


def test_sites_in_degrees_are_centred_on_a_made_up_road(tmp_path):
    (tmp_path / "s.csv").write_text("lat,lon\n0,10\n0,10.001")
    found = build_world(Scenario.load("city", {"rsus.positions": tmp_path / "s.csv"})).sites
    assert found.xy == pytest.approx(np.array([[600 - 55.66, 600], [600 + 55.66, 600]]), abs=0.01)


@pytest.mark.parametrize(
    ("trace", "rsus", "message"),
    [
        ("t,x,y\n0,0,0\n9,500,0", "lat,lon\n44,11", "in degrees, but .* mobility.network"),
        ("t,lat,lon\n0,44,11\n9,44,11.001", "x,y\n1845,847", "in metres, but .* mobility.network"),
    ],
)
def test_sites_that_cannot_be_put_in_the_traces_frame_name_the_setting(tmp_path, trace, rsus, message):
    (tmp_path / "t.csv").write_text(trace)
    (tmp_path / "s.csv").write_text(rsus)
    (tmp_path / "a.toml").write_text("mobility = {kind = 'trace', path = 't.csv'}\nrsus.positions = 's.csv'")
    with pytest.raises(InputError, match=message):
        build_world(Scenario.load(tmp_path / "a.toml"))
