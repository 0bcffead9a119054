"""A vehicle's ledger: written before anything is sent, out of any message's reach, kept over a restart."""

import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.chunks import Chunks
from broker.contract import JobDone, Persist, Received, Send
from broker.courier import Courier
from broker.messages import Chunk, Done, Invitation, Offer, Plan, Spent, Update
from broker.parcel import Piece
from learning.privacy.ledger import Ledger, Terms
from learning.privacy.release import Release
from roadfed import InputError
from tests.vehicle_obu.test_vehicle import EXPECTED, PARCEL, SERIALS, attach, jobs, notes
from vehicle_obu.node import Vehicle

GAUSSIAN = Terms("gaussian", 3.0, 1e-5, releases=2, steps=10, rate=0.1, noise="system")
INPUTS = Terms("lrp-laplace", 8.0, 0.0, releases=2, steps=0, rate=1.0, noise="system")


class Board:
    """A vehicle with a disk, whose jobs end at once."""

    def __init__(self, terms):
        self.terms, self.disk, self.done = terms, {}, []
        self.restart()

    def restart(self):
        self.vehicle = Vehicle(
            Courier(Chunks(1024), True), EXPECTED, "vehicle:v", 7, Ledger.open("v", self.terms, self.disk.get)
        )
        self.perform(attach(self.vehicle, "rsu:a"))

    def perform(self, actions):
        self.done += actions
        self.disk |= {action.name: action.data for action in actions if isinstance(action, Persist)}
        for job in jobs(actions):
            result = f"tranche {len(self.done)}".encode() if isinstance(job, Release) else PARCEL
            self.perform(self.vehicle.handle(JobDone(job, result), 0.0))

    def hear(self, *messages):
        for message in messages:
            self.perform(self.vehicle.handle(Received("rsu:a", "rsu:a", message), 0.0))

    def invite(self, round, level=None):
        note = Invitation(Plan(round, 1, 1, 0.1, 0.0, level=level))
        self.hear(
            Offer(serial := next(SERIALS), 0, PARCEL.size, note),
            Chunk(serial, 0, Piece(PARCEL, 0, PARCEL.size)),
        )

    @property
    def levels(self):
        return Ledger.open("v", self.terms, self.disk.get).levels


def test_the_ledger_is_written_before_the_update_is_offered():
    board = Board(GAUSSIAN)
    board.invite(1)
    kinds = [type(a) for a in board.done if isinstance(a, Persist) or notes([a]) == [("rsu:a", Update(1, 7))]]
    assert kinds == [Persist, Send]


def test_an_update_that_never_leaves_costs_nothing_and_one_offered_twice_costs_once():
    board = Board(GAUSSIAN)
    perform, board.perform = board.perform, lambda actions: board.done.extend(actions)
    board.invite(1)
    board.perform = perform
    board.vehicle.lose_contact()
    perform(board.vehicle.handle(JobDone(jobs(board.done)[0], PARCEL), 0.0))
    assert board.levels == ()
    for _ in range(2):
        board.vehicle.lose_contact()
        board.invite(1)
    assert ([note for _, note in notes(board.done)].count(Update(1, 7)), board.levels) == (2, (3.0,))


def test_with_its_budget_gone_it_says_so_and_a_restart_changes_nothing():
    board = Board(GAUSSIAN)
    for round in (1, 2):
        board.invite(round)
        board.hear(Done(board.vehicle.courier.serial))
    assert notes(board.done)[-1] == ("rsu:a", Spent(("vehicle:v",)))
    board.done.clear()
    board.restart()
    board.invite(1)
    assert (jobs(board.done), {type(note) for _, note in notes(board.done)}) == ([], {Spent})


STEPS = st.lists(
    st.sampled_from(["restart", "done", "handover"])
    | st.tuples(st.integers(0, 6), st.none() | st.sampled_from([0.0, 1e-300, 1.0, 1e300])),
    max_size=25,
)


def play(board, steps):
    for step in steps:
        if step == "restart":
            board.restart()
        elif step == "done":
            board.hear(Done(board.vehicle.courier.serial))
        elif step == "handover":
            board.vehicle.lose_contact()
        else:
            board.invite(*step)


@given(STEPS)
def test_no_messages_and_no_restarts_get_more_updates_than_the_ledger_holds(steps):
    board, trained, sent = Board(GAUSSIAN), 0, set()
    play(board, steps)
    for action in board.done:
        trained += len(jobs([action]))
        sent |= {trained for _, note in notes([action]) if isinstance(note, Update)}
    assert len(sent) == len(board.levels) <= 2
    assert all(0 < level <= 3 for level in board.levels)


@given(STEPS)
def test_no_messages_and_no_restarts_get_a_record_noised_twice(steps):
    board = Board(INPUTS)
    play(board, steps)
    releases = [job for job in jobs(board.done) if isinstance(job, Release)]
    assert [(job.after, job.charge.until) for job in releases] == [(0, 0.5), (0.5, 1)][: len(releases)]
    assert all(job.charge.level <= 8 for job in releases)
    stored = set(board.disk.values())
    assert all(
        job.tranches and set(job.tranches) <= stored for job in jobs(board.done) if job not in releases
    )


def test_the_stored_ledger_is_plain_json():
    board = Board(GAUSSIAN)
    board.invite(4, level=1.5)
    assert json.loads(*board.disk.values()) == {
        "format_version": 1,
        "holder": "v",
        "terms": dataclasses.asdict(GAUSSIAN),
        "charges": [{"round": 4, "level": 1.5, "until": 1.0}],
    }


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda board, name: board.disk.update({name: b""}), "is damaged"),
        (lambda board, name: board.disk.update({name: board.disk[name][:-9]}), "is damaged"),
        (lambda board, name: board.disk.pop(name.replace("json", "0.safetensors")), "is missing"),
        (lambda board, _: setattr(board, "terms", dataclasses.replace(INPUTS, epsilon=9.0)), "epsilon was 8"),
        (lambda board, _: setattr(board, "terms", dataclasses.replace(INPUTS, noise="seeded")), "was system"),
    ],
)
def test_a_ledger_that_cannot_be_trusted_is_never_a_fresh_budget(spoil, problem):
    board = Board(INPUTS)
    board.invite(1)
    spoil(board, next(name for name in board.disk if name.endswith("json")))
    with pytest.raises(InputError, match=problem):
        board.restart()
