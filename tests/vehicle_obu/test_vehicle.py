import itertools

import numpy as np
import pytest

from broker.chunks import Chunks
from broker.contract import Connect, Disconnect, JobDone, Moved, Received, RunJob, Send
from broker.courier import Courier
from broker.expected import Expected
from broker.messages import Beacon, Chunk, Done, Hello, Invitation, Offer, Plan, Update
from broker.parcel import Parcel, Piece
from vehicle_obu.node import Vehicle
from vehicle_obu.outlook import stay

PARCEL = Parcel.of({"w": np.zeros(4, np.float32)})
FLEET = frozenset(f"vehicle:{name}" for name in [*"abcdevz", "uninvited"])
EXPECTED = Expected(FLEET, PARCEL.arrays(), PARCEL.size, epochs=1, batch_size=1, is_private=True)
SERIALS = itertools.count(1)


def attach(vehicle, rsu):
    return vehicle.handle(Moved(rsu), 0.0) + vehicle.handle(Received(rsu, rsu, Beacon()), 0.0)


def invite(vehicle, rsu, round):
    serial = next(SERIALS)
    messages = (
        Offer(serial, 0, PARCEL.size, Invitation(Plan(round, 1, 1, 0.1, 0.0))),
        Chunk(serial, 0, Piece(PARCEL, 0, PARCEL.size)),
    )
    return [action for message in messages for action in vehicle.handle(Received(rsu, rsu, message), 0.0)]


def notes(actions):
    return [(a.to, a.message.note) for a in actions if isinstance(a, Send) and isinstance(a.message, Offer)]


def jobs(actions):
    return [a.job for a in actions if isinstance(a, RunJob)]


@pytest.fixture
def training():
    vehicle = Vehicle(Courier(Chunks(1024), roaming=True), EXPECTED, "vehicle:v", samples=7)
    attach(vehicle, "rsu:a")
    [job] = jobs(invite(vehicle, "rsu:a", 1))
    return vehicle, job


def test_its_link_follows_its_radio(training):
    vehicle, _ = training
    assert vehicle.handle(Moved("rsu:a"), 0.0) == []
    assert vehicle.handle(Moved("rsu:c"), 0.0)[-2:] == [
        Disconnect("rsu:a"),
        Connect("rsu:c", "rsu:c"),
    ]


def test_it_carries_its_update_to_the_next_rsu_and_does_not_train_again(training):
    vehicle, job = training
    vehicle.handle(Moved(None), 0.0)
    assert notes(vehicle.handle(JobDone(job, PARCEL), 0.0)) == []
    assert notes(attach(vehicle, "rsu:b")) == [("rsu:b", Hello(1, finished=False))]
    actions = invite(vehicle, "rsu:b", 1)
    assert (notes(actions), jobs(actions)) == ([("rsu:b", Update(1, 7))], [])


def test_a_confirmed_update_is_not_offered_again(training):
    vehicle, job = training
    offer = next(a.message for a in vehicle.handle(JobDone(job, PARCEL), 0.0) if isinstance(a, Send))
    vehicle.handle(Received("rsu:a", "rsu:a", Done(offer.serial)), 0.0)
    attach(vehicle, "rsu:b")
    assert notes(invite(vehicle, "rsu:b", 1)) == [("rsu:b", Hello(1, finished=True))]


def test_an_overdue_job_delays_the_next_and_its_update_is_dropped(training):
    vehicle, job = training
    assert jobs(invite(vehicle, "rsu:a", 2)) == []
    actions = vehicle.handle(JobDone(job, PARCEL), 0.0)
    assert (notes(actions), [job.plan.round for job in jobs(actions)]) == ([], [2])


def test_under_asynchrony_it_keeps_its_work_until_that_is_too_stale():
    vehicle = Vehicle(Courier(Chunks(1024), roaming=True), EXPECTED, "vehicle:v", samples=7, grace=2)
    attach(vehicle, "rsu:a")
    [job] = jobs(invite(vehicle, "rsu:a", 1))
    vehicle.handle(Moved(None), 0.0)
    vehicle.handle(JobDone(job, PARCEL), 0.0)
    attach(vehicle, "rsu:b")
    assert notes(invite(vehicle, "rsu:b", 3)) == [("rsu:b", Update(1, 7))]
    assert [job.plan.round for job in jobs(invite(vehicle, "rsu:b", 4))] == [4]


def test_it_tells_its_rsu_only_of_a_stay_that_has_changed_much():
    vehicle = Vehicle(Courier(Chunks(1024), roaming=True), EXPECTED, "vehicle:v", samples=7)
    vehicle.handle(Moved("rsu:a", 30.0), 0.0)
    assert notes(vehicle.handle(Received("rsu:a", "rsu:a", Beacon()), 1.0))[0][1].stay == 29
    assert notes(vehicle.handle(Moved("rsu:a", 22.0), 10.0)) == []
    assert notes(vehicle.handle(Moved("rsu:a", 4.0), 10.0))[0][1].stay == 4
    assert notes(vehicle.handle(Moved("rsu:a"), 12.0))[0][1].stay is None


def test_its_stay_is_the_rest_of_the_chord_at_its_present_speed():
    assert stay(-120 + 90j, 10, 150) == pytest.approx(24)
    assert stay(90 + 60j, 20j, 150) == pytest.approx(3)
    assert stay(5j, 0j, 150) == np.inf


def test_an_edge_rounds_update_goes_to_no_other_rsu_even_if_its_beacon_is_lost(training):
    vehicle, job = training
    vehicle.home = "rsu:a"
    vehicle.handle(Moved("rsu:b"), 0.0)
    vehicle.handle(JobDone(job, PARCEL), 0.0)
    assert notes(invite(vehicle, "rsu:b", 1)) == [("rsu:b", Hello(1, finished=True))]
