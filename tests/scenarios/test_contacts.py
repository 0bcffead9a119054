import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scenarios import contacts as module
from scenarios.contacts import find_contacts
from scenarios.outages import Outages
from scenarios.tracks import Tracks

TIME = np.arange(0.0, 101, 4)
ROAD = Tracks.from_samples(["v"], np.zeros(len(TIME), int), TIME, np.stack([10 * TIME, 0 * TIME], axis=1))


def rows(contacts):
    columns = contacts.rsu, contacts.start.round(5), contacts.end.round(5), contacts.breaks
    return list(zip(*(column.tolist() for column in columns), strict=True))


def test_a_contact_lasts_as_long_as_the_chord_takes():
    assert rows(find_contacts(ROAD, np.array([[500.0, 90], [500, 151]]), 150)) == [(0, 38, 62, True)]


@pytest.mark.parametrize(
    ("nearer", "changes", "breaks"),
    [(1.0, 50, False), (0.6, 55, False), (0.25, 60, True), (0.0, 60, True)],
)
def test_hysteresis_moves_the_handover_beyond_the_middle(nearer, changes, breaks):
    """From 300 to 700 m, the other RSU is within 0.6 of the distance at 250 m."""
    found = find_contacts(ROAD, np.array([[300.0, 0], [700, 0]]), 300, nearer)
    assert rows(found) == [(0, 0, changes, breaks), (1, changes, 100, True)]


def test_a_vehicle_near_its_rsu_looks_for_no_other():
    assert rows(find_contacts(ROAD, np.array([[300.0, 0], [400, 0]]), 400, 0.9))[0] == (0, 0, 50, False)


def test_an_outage_sends_a_vehicle_to_the_next_rsu_or_leaves_it_without():
    outages = Outages.of([(0, 10, 15), (0, 12, 20), (0, 45, 90), (1, 50, 55)])
    assert rows(find_contacts(ROAD, np.array([[300.0, 0], [700, 0]]), 300, 0.0, outages)) == [
        (0, 0, 10, True),
        (0, 20, 45, True),
        (1, 45, 50, True),
        (1, 55, 100, True),
    ]


def stepwise(tracks, vehicle, sites, reach, nearer, spells, moments):
    """The rule as the manual gives it, applied at each of many moments."""
    own = tracks.vehicle == vehicle
    xy = np.stack([np.interp(moments, tracks.time[own], axis) for axis in tracks.xy[own].T], axis=1)
    distances = np.linalg.norm(xy[:, None] - sites, axis=2)
    distances[distances > reach] = np.inf
    for rsu, start, end in spells:
        distances[(start <= moments) & (moments < end), rsu] = np.inf
    serving, course = -1, []
    for row in distances.tolist():
        best, mine = min(row), np.inf if serving < 0 else row[serving]
        if mine == np.inf or (mine > reach / 2 and best < nearer * mine):
            serving = row.index(best) if best < np.inf else -1
        course.append(serving)
    return np.array(course)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.floats(30, 500), st.sampled_from([0.0, 0.5, 0.8, 1.0]), st.integers(1, 12))
def test_contacts_agree_with_the_rule_applied_step_by_step(seed, reach, nearer, rsus):
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 600, (3, 8, 2))
    xy[:, 4] = xy[:, 3]
    tracks = Tracks.from_samples(
        "abc", np.repeat(range(3), 8), np.tile(np.arange(8) * 10.0, 3), xy.reshape(-1, 2)
    )
    sites = rng.uniform(0, 600, (rsus, 2))
    spells = [(int(rng.integers(rsus)), start, start + rng.uniform(1, 20)) for start in rng.uniform(0, 70, 8)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "BLOCK", 60)
        found = find_contacts(tracks, sites, reach, nearer, Outages.of(spells))
    moments = np.arange(0.001, 70, 0.005)
    for vehicle in range(3):
        course, own = np.full(len(moments), -1), found.vehicle == vehicle
        for rsu, start, end in zip(found.rsu[own], found.start[own], found.end[own], strict=True):
            assert (course[(start <= moments) & (moments < end)] == -1).all()
            course[(start <= moments) & (moments < end)] = rsu
        assert (course != stepwise(tracks, vehicle, sites, reach, nearer, spells, moments)).mean() < 0.002


def test_no_contact_at_all_is_an_empty_list():
    assert rows(find_contacts(ROAD, np.array([[0.0, 900]]), 150)) == []
