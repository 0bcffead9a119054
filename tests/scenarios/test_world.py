import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roadfed import InputError, Scenario
from scenarios.channel import Channel
from scenarios.contacts import find_contacts
from scenarios.tracks import Tracks
from scenarios.world import Traffic, build_world


def world(**overrides):
    return build_world(
        Scenario.load("city", {key.replace("__", "."): value for key, value in overrides.items()})
    )


def test_a_contact_lasts_as_long_as_the_chord_takes():
    time = np.arange(0.0, 101, 4)
    road = Tracks.from_samples(["v"], np.zeros(len(time), int), time, np.stack([10 * time, 0 * time], axis=1))
    contacts = find_contacts(road, np.array([[500.0, 90], [500, 151]]), 150)
    assert contacts.rsu.tolist() == [0]
    assert (contacts.start[0], contacts.end[0]) == pytest.approx((38, 62))


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(20, 400))
def test_contacts_agree_with_distances_measured_directly(seed, reach):
    found = world(
        seed=seed,
        radio__range=reach,
        fleet__vehicles=5,
        mobility__duration=200,
        mobility__blocks=2,
        rsus__count=3,
    )
    traffic, heard, in_range = Traffic(), {}, []
    for now in np.arange(0.37, 200, 3.1):
        while (due := traffic.next_time(found)) is not None and due <= now:
            vehicle, moved, _ = traffic.advance(found)
            heard[vehicle] = set(moved.in_range)
        for vehicle, position in zip(found.vehicles, found.tracks.positions(now), strict=True):
            near = {
                rsu
                for rsu, site in zip(found.rsus, found.sites.xy, strict=True)
                if np.hypot(*(site - position)) <= reach
            }
            assert heard.get(vehicle, set()) == near
            in_range.append(bool(near))
    assert found.contacts.vehicle_seconds / 1000 == pytest.approx(np.mean(in_range), abs=0.05)


def test_grid_vehicles_keep_to_the_streets_at_the_set_speed():
    tracks = world(mobility__speed=15, mobility__duration=500).tracks
    positions = np.concatenate([tracks.positions(t) for t in (0, 77.7, 499.9)])
    assert len(positions) == 600
    assert (np.isclose(positions, np.round(positions / 200) * 200).any(axis=1)).all()
    assert (positions.min(), positions.max()) == (0, 1200)
    assert (tracks.duration, tracks.mean_speed) == pytest.approx((500, 15), rel=0.03)


@pytest.mark.parametrize("radio", ["ideal", "disc"])
def test_parked_vehicles_are_spread_evenly(radio):
    contacts = world(mobility__kind="parked", fleet__vehicles=11, rsus__count=3, radio__kind=radio).contacts
    assert np.bincount(contacts.rsu).tolist() == [4, 4, 3]


def test_placed_rsus_cover_more_than_random_ones():
    placed = world(rsus__count=10, mobility__duration=300)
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


def test_flows_share_a_channel_equally():
    channel, now, through = Channel(), 0.0, []
    for flow, airtime, frame in (
        ("a", 1, "a1"),
        ("a", 1, "a2"),
        ("b", 4, "b1"),
        ("c", 0.5, "c1"),
        ("d", 9, "d1"),
    ):
        channel.add(0.0, flow, airtime, frame)
    channel.drop(0.0, "d")
    while (wait := channel.wait()) is not None:
        now += wait
        through.append((channel.take(now), now))
    assert through == [("c1", 1.5), ("a1", 2.5), ("a2", 4.5), ("b1", 6.5)]
