import pytest

from learning.errors import InputError
from scenarios.traces.sumo import find_sumo

needs_sumo = pytest.mark.skipif(not find_sumo(), reason="SUMO is not installed")

NETWORK = """<net version="1.9">
<location netOffset="-500000,0" convBoundary="0,0,5000,0" origBoundary="9,0,9.1,0"
    projParameter="+proj=utm +zone=32 +ellps=WGS84"/>
<edge id="road" from="a" to="b">
<lane id="road_0" index="0" speed="10" length="5000" shape="0,0 5000,0"/></edge>
<junction id="a" type="dead_end" x="0" y="0" incLanes="" intLanes=""/>
<junction id="b" type="dead_end" x="5000" y="0" incLanes="road_0" intLanes=""/>
</net>"""
ROUTES = """<routes><vType id="steady" sigma="0" speedDev="0"/>
<vehicle id="car" type="steady" depart="7" departPos="0" departSpeed="10"><route edges="road"/></vehicle>
</routes>"""
CONFIGURATION = """<configuration>
<input><net-file value="net.xml"/><route-files value="routes.xml"/></input>
<output><tripinfo-output value="trips.xml"/></output><report><verbose value="true"/></report>
</configuration>"""


@pytest.fixture
def files(tmp_path):
    for name, text in {"net.xml": NETWORK, "routes.xml": ROUTES, "trips.xml": "earlier results"}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@needs_sumo
def test_a_configuration_is_simulated_in_its_networks_frame(trace, files):
    tracks = trace(CONFIGURATION, "a.sumocfg")
    assert (tracks.names, tracks.mean_speed, tracks.positions(100).tolist()) == (["car"], 10, [[1000, 0]])
    assert tracks.duration == pytest.approx(500, abs=1)
    # Zone 32's central meridian is 9 degrees east, at an easting of 500 km.
    assert tracks.frame.metres(tracks.xy[:1] * 0 + [9, 0])[0] == pytest.approx([0, 0], abs=0.001)
    assert (files / "trips.xml").read_text() == "earlier results"


@needs_sumo
def test_the_simulation_stops_soon_after_the_world_ends(trace, files):
    assert 30 < trace(CONFIGURATION, duration=30).duration < 100


@needs_sumo
def test_sumos_own_error_is_passed_on(trace, files):
    (files / "routes.xml").write_text(ROUTES.replace('"road"', '"nowhere"'))
    with pytest.raises(InputError, match="SUMO failed.*nowhere"):
        trace(CONFIGURATION)


def test_without_sumo_the_message_says_what_to_do(trace, files, monkeypatch):
    monkeypatch.setenv("PATH", str(files))
    monkeypatch.delenv("SUMO_HOME", raising=False)
    with pytest.raises(InputError, match="needs SUMO"):
        trace(CONFIGURATION)
