import numpy as np
import pytest

from broker.contract import Connect, Disconnect, JobDone, Moved, Received, RunJob, Send
from broker.courier import Courier
from broker.messages import Beacon, Chunk, Done, Hello, Invitation, Offer, Plan, Update
from broker.parcel import Parcel, Piece
from vehicle_obu.node import Vehicle

PARCEL = Parcel.of({"w": np.zeros(4, np.float32)})


def attach(vehicle, rsu):
    return vehicle.handle(Moved((rsu,)), 0.0) + vehicle.handle(Received(rsu, rsu, Beacon()), 0.0)


def invite(vehicle, rsu, round):
    messages = (
        Offer(1, 0, PARCEL.size, Invitation(Plan(round, 1, 1, 0.1, 0.0))),
        Chunk(1, 0, Piece(PARCEL, 0, PARCEL.size)),
    )
    return [action for message in messages for action in vehicle.handle(Received(rsu, rsu, message), 0.0)]


def notes(actions):
    return [(a.to, a.message.note) for a in actions if isinstance(a, Send) and isinstance(a.message, Offer)]


def jobs(actions):
    return [a.job for a in actions if isinstance(a, RunJob)]


@pytest.fixture
def training():
    vehicle = Vehicle(Courier(1024, roaming=True), "vehicle:v", samples=7)
    attach(vehicle, "rsu:a")
    [job] = jobs(invite(vehicle, "rsu:a", 1))
    return vehicle, job


def test_it_stays_while_it_hears_its_rsu_and_then_takes_the_nearest(training):
    vehicle, _ = training
    assert vehicle.handle(Moved(("rsu:b", "rsu:a")), 0.0) == []
    assert vehicle.handle(Moved(("rsu:c", "rsu:b")), 0.0)[-2:] == [
        Disconnect("rsu:a"),
        Connect("rsu:c", "rsu:c"),
    ]


def test_it_carries_its_update_to_the_next_rsu_and_does_not_train_again(training):
    vehicle, job = training
    vehicle.handle(Moved(()), 0.0)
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
