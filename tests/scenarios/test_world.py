import numpy as np
import pytest

from roadfed import InputError, Scenario
from scenarios.contacts import find_contacts
from scenarios.world import build_world


def world(**overrides):
    return build_world(
        Scenario.load("city", {key.replace("__", "."): value for key, value in overrides.items()})
    )


def test_grid_vehicles_keep_to_the_streets_at_the_set_speed():
    tracks = world(mobility__speed=15, mobility__duration=500).tracks
    positions = np.concatenate([tracks.positions(t) for t in (0, 77.7, 499.9)])
    assert len(positions) == 600
    assert (np.isclose(positions, np.round(positions / 200) * 200).any(axis=1)).all()
    assert (positions.min(), positions.max()) == (0, 1200)
    assert (tracks.duration, tracks.mean_speed) == pytest.approx((500, 15), rel=0.03)


@pytest.mark.parametrize("radio", ["ideal", "disc", "802.11p", "5g"])
def test_parked_vehicles_are_spread_evenly(radio):
    contacts = world(mobility__kind="parked", fleet__vehicles=11, rsus__count=3, radio__kind=radio).contacts
    assert np.bincount(contacts.rsu).tolist() == [4, 4, 3]


def test_placed_rsus_cover_more_than_random_ones():
    placed = world(radio__kind="disc", rsus__count=10, mobility__duration=300)
    spots = [placed.tracks.scatter(10, np.random.default_rng(seed)) for seed in range(5)]
    assert placed.contacts.vehicle_seconds > 1.1 * max(
        find_contacts(placed.tracks, xy, 150).vehicle_seconds for xy in spots
    )


def test_training_settings_move_no_vehicle():
    assert np.array_equal(
        world().tracks.xy, world(training__rounds=3, data__partition="shards", rsus__count=2).tracks.xy
    )


def test_a_fleet_can_be_part_of_a_trace(shared):
    trace = {"mobility__kind": "trace", "mobility__path": shared / "data/bologna/fcd_2min.xml.gz"}
    whole, part = (
        world(fleet__vehicles=None, **trace).tracks,
        world(fleet__vehicles=50, mobility__duration=60, **trace).tracks,
    )
    assert (len(whole.names), len(part.names), part.duration) == (382, 50, 60)
    assert {tuple(xy) for xy in part.positions(59.5)} < {tuple(xy) for xy in whole.positions(59.5)}
    assert len(world(fleet__vehicles=None, mobility__duration=20, **trace).vehicles) == 74
    with pytest.raises(InputError, match="only 382 vehicles"):
        world(fleet__vehicles=383, **trace)
