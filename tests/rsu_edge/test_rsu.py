import numpy as np
import pytest

from broker.chunks import Chunks
from broker.contract import Received, Record, RunJob, Send
from broker.courier import Courier
from broker.messages import (
    Chunk,
    Close,
    Done,
    Gone,
    Hello,
    Invitation,
    Offer,
    Open,
    Places,
    Plan,
    Update,
    Want,
)
from broker.parcel import Piece
from broker.records import UpdateSeen
from rsu_edge.admission import Admission
from rsu_edge.node import Rsu
from tests.vehicle_obu.test_vehicle import EXPECTED, PARCEL, SERIALS

PLAN = Plan(1, 1, 1, 0.1, 0.0)


def hear(rsu, sender, message):
    return rsu.handle(Received("backhaul" if sender == "cloud" else "road", sender, message), 0.0)


def tell(rsu, sender, note, parcel=None):
    actions = hear(rsu, sender, Offer(serial := next(SERIALS), 0, parcel.size if parcel else 0, note))
    return actions + (hear(rsu, sender, Chunk(serial, 0, Piece(parcel, 0, parcel.size))) if parcel else [])


def invited(actions):
    return [
        a.to
        for a in actions
        if isinstance(a, Send) and isinstance(getattr(a.message, "note", None), Invitation)
    ]


def replies(actions):
    return [type(a.message) for a in actions if isinstance(a, Send)]


@pytest.fixture
def serving():
    """An RSU of capacity 2 with four vehicles and places for all, and the two that it has invited."""
    rsu = Rsu(Courier(Chunks(1024)), EXPECTED, "rsu:r", PARCEL.size, Admission(2, np.random.default_rng(0)))
    for name in "abcd":
        tell(rsu, f"vehicle:{name}", Hello(0, False))
    tell(rsu, "cloud", Open(PLAN), PARCEL)
    return rsu, invited(tell(rsu, "cloud", Places(1, 4)))


def test_a_slot_is_given_on_when_its_vehicle_finishes_or_vanishes(serving):
    rsu, (first, second) = serving
    [third] = invited(tell(rsu, first, Update(1, 5), PARCEL))
    [fourth] = invited(hear(rsu, second, Gone()))
    assert len({first, second, third, fourth}) == 4


def test_a_vehicle_handed_over_in_mid_work_goes_first(serving):
    rsu, (first, _) = serving
    assert invited(tell(rsu, "vehicle:z", Hello(1, False))) == []
    assert invited(hear(rsu, first, Gone())) == ["vehicle:z"]


def test_only_the_first_update_of_an_invited_vehicle_is_held(serving):
    rsu, (first, second) = serving
    tell(rsu, first, Update(1, 5), PARCEL)
    assert replies(tell(rsu, first, Update(1, 500), PARCEL)) == [Done]
    assert replies(tell(rsu, second, Update(0, 5), PARCEL)) == [Done]
    assert replies(tell(rsu, "vehicle:uninvited", Update(1, 5), PARCEL)) == []
    [job] = [a.job for a in tell(rsu, "cloud", Close(1)) if isinstance(a, RunJob)]
    assert list(job.parcels) == [first]
    assert rsu.listed[first].samples == 5
    assert replies(tell(rsu, second, Update(1, 5), PARCEL)) == [Done]


def test_an_update_of_the_wrong_size_is_refused_unread(serving):
    rsu, (first, _) = serving
    actions = hear(rsu, first, Offer(next(SERIALS), 0, 10**9, Update(1, 5)))
    assert Want not in replies(actions)
    assert [a.entry.fate for a in actions if isinstance(a, Record) and isinstance(a.entry, UpdateSeen)] == [
        "invalid"
    ]


def test_a_vehicle_cannot_close_the_round(serving):
    rsu, (first, _) = serving
    tell(rsu, first, Close(1))
    assert rsu.plan == PLAN


def an_rsu(capacity, hellos):
    rsu = Rsu(
        Courier(Chunks(1024)), EXPECTED, "rsu:r", PARCEL.size, Admission(capacity, np.random.default_rng(0))
    )
    for name, hello in hellos.items():
        tell(rsu, f"vehicle:{name}", hello)
    return rsu


def invite(rsu, round, places):
    tell(rsu, "cloud", Open(Plan(round, 1, 1, 0.1, 0.0)), PARCEL)
    return [name.removeprefix("vehicle:") for name in invited(tell(rsu, "cloud", Places(round, places)))]


def test_those_that_stay_are_chosen_first_and_then_those_that_stay_longest():
    stays = {"a": 1.0, "b": 40.0, "c": 3.0, "d": None, "e": 2.0}
    rsu = an_rsu(9, {name: Hello(0, False, stay=stay) for name, stay in stays.items()})
    draws = [invite(rsu, round, 1)[0] for round in range(1, 31)]
    assert set(draws) == {"b", "d"}
    assert invite(rsu, 31, 4)[2:] == ["c", "e"]


def test_the_queue_serves_those_first_whom_a_deadline_cut_off():
    rsu = an_rsu(2, dict.fromkeys("abcde", Hello(0, False)))
    assert [invite(rsu, round, 5) for round in (1, 2, 3)] == [["a", "b"], ["c", "d"], ["e", "a"]]


def test_a_vehicle_that_is_in_a_later_round_gets_no_slot():
    rsu = an_rsu(2, {"a": Hello(0, False)})
    assert invite(rsu, 1, 2) == ["a"]
    tell(rsu, "vehicle:z", Hello(2, False))
    assert invited(tell(rsu, "cloud", Places(1, 3))) == []
