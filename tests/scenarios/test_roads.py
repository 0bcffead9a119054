import numpy as np
import pytest

from roadfed import InputError, Scenario
from scenarios.world import build_world


def world(name, **overrides):
    return build_world(Scenario.load(name, {k.replace("__", "."): v for k, v in overrides.items()}))


@pytest.mark.parametrize("lanes", [1, 3])
def test_the_highway_keeps_its_density_lanes_and_mean_speed(lanes):
    tracks = world("highway", mobility__lanes=lanes, mobility__length=2000, mobility__speed=25).tracks
    for time in (0, 777.7, 3599.9):
        x, y = tracks.positions(time).T
        assert np.unique(y, return_counts=True)[1].tolist() == [20] * 2 * lanes
        assert 0 <= x.min() < x.max() <= 2000
    assert tracks.mean_speed == pytest.approx(25)
    (_, y), (moved, _) = tracks.xy[tracks.legs].T, (tracks.xy[tracks.legs + 1] - tracks.xy[tracks.legs]).T
    assert np.array_equal(moved > 0, y < 0)


def test_a_highway_contact_lasts_as_long_as_the_chord_takes(tmp_path):
    (tmp_path / "s.csv").write_text("x,y\n2500,0")
    contacts = world(
        "highway", radio__kind="disc", mobility__lanes=1, rsus__positions=tmp_path / "s.csv"
    ).contacts
    assert np.median(contacts.end - contacts.start) == pytest.approx(2 * np.sqrt(150**2 - 2**2) / 30)


def test_density_and_fleet_size_replace_each_other():
    # 2 by 2 blocks have 12 streets of 200 m, with a lane each way.
    assert len(world("city", mobility__density=5, mobility__blocks=2).vehicles) == 24
    assert len(world("highway", fleet__vehicles=400).vehicles) == 400
    assert len(world("highway", fleet__vehicles=None).vehicles) == 300
    assert len(world("highway", mobility__kind="parked").vehicles) == 200


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"mobility__density": 1, "fleet__vehicles": 31}, "puts 30 vehicles on the road"),
        ({"mobility__density": 0.001}, "puts 0 vehicles"),
        ({"mobility__density": 200, "mobility__length": 1e7}, "from 1 to 1000000"),
        ({"mobility__duration": 1e8}, "too many positions"),
        ({"mobility__kind": "parked", "mobility__density": 5}, "only read on the grid or the highway"),
    ],
)
def test_an_impossible_road_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        world("highway", **overrides)
