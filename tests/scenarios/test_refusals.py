"""Messages that no honest node sends, given to the nodes of a running simulation."""

import dataclasses
import itertools
import random

import numpy as np
import pytest

from broker.codec import decode, encode
from broker.contract import Received, Send
from broker.courier import MOST_SUSPENDED
from broker.errors import ProtocolError
from broker.messages import (
    Answer,
    Beacon,
    Chunk,
    Close,
    Gone,
    Hello,
    Invitation,
    Manifest,
    Offer,
    Plan,
    Spent,
    Status,
    Update,
)
from broker.parcel import Parcel, Piece, pack_arrays
from broker.records import RunEnded
from roadfed.result import conclude
from scenarios.cast import Cast
from scenarios.faults.miniatures import miniature
from scenarios.journal import Journal
from scenarios.scribe import Scribe
from scenarios.virtual import Simulation

RSU, OTHER_RSU, VEHICLE = "rsu:r0", "rsu:r1", "vehicle:v0"


class Scene:
    """A run in which the test speaks for a node."""

    def __init__(self, variant="parked", **overrides):
        self.cast = Cast(
            miniature(variant).overridden({"training.rounds": 3, "rsus.capacity": 9} | overrides)
        )
        self.sent, self.serials = [], itertools.count(10**12)
        self.simulation = Simulation(self.cast, Scribe(Journal(), is_quiet=True), referee=self._listen)
        self.journal = self.simulation.state.journal
        self.until(lambda: self.journal.vehicles_seen)

    def _listen(self, address, node, event, actions):
        self.sent += [(address, action) for action in actions if isinstance(action, Send)]

    def node(self, address):
        return self.simulation.state.residents[address].node

    def until(self, condition):
        while not condition():
            assert not self.journal.ended
            self.simulation.clock.step()

    def say(self, sender, to, message):
        link = "backhaul" if "cloud" in (sender, to) else sender if to.startswith("vehicle") else "road"
        if to in self.simulation.state.residents:
            self.simulation._feed(to, Received(link, sender, decode(encode(message))))

    def tell(self, sender, to, note, data=b""):
        self.say(sender, to, Offer(serial := next(self.serials), 0, len(data), note))
        if data:
            self.say(sender, to, Chunk(serial, 0, Piece.of(data)))

    def vanish(self):
        """And its will is lost."""
        self.simulation.state.network.broker.sessions[f"{VEHICLE} {RSU}"].will = None
        self.simulation.remove(VEHICLE)

    def take_the_place_of_a_vehicle(self):
        self.until(lambda: self.node(RSU).plan)
        self.vanish()
        self.tell(VEHICLE, RSU, Hello(1, False))

    def finish(self):
        self.simulation.run()
        result = conclude(self.cast, self.journal, None)
        assert all(weights.isfinite().all() for weights in result.model.parameters())
        return result


def changed(scene, change):
    arrays = {name: array.copy() for name, array in scene.cast.initial_state.arrays().items()}
    return pack_arrays(arrays | {"0.weight": change(arrays["0.weight"])})


SPOILT = {
    "NaN": lambda scene: changed(scene, lambda w: w * np.nan),
    "infinity": lambda scene: changed(scene, lambda w: w + np.inf),
    "shape": lambda scene: changed(scene, lambda w: w.T),
    "type": lambda scene: changed(scene, lambda w: w.astype(np.int32)),
    "size": lambda scene: changed(scene, lambda w: w[1:]),
    "noise": lambda scene: random.Random(0).randbytes(scene.cast.update_bytes),
}


@pytest.mark.parametrize("flaw", SPOILT)
def test_a_spoilt_update_is_refused_and_counted(flaw):
    scene = Scene()
    scene.take_the_place_of_a_vehicle()
    scene.tell(VEHICLE, RSU, Update(1, 16), SPOILT[flaw](scene))
    result = scene.finish()
    assert result.updates.query("vehicle == 'v0'")["fate"].tolist() == ["invalid"]
    assert result.summary["messages_refused"]["invalid"] == 1
    assert result.rounds["updates"].tolist() == [5, 5, 5]


@pytest.mark.parametrize("flaw", SPOILT)
def test_a_vehicle_trains_on_no_spoilt_model(flaw):
    scene = Scene()
    scene.until(lambda: scene.node(VEHICLE).told)
    scene.tell(RSU, VEHICLE, Invitation(Plan(1, 1, 32, 0.1, 0.0)), SPOILT[flaw](scene))
    assert not scene.node(VEHICLE).has_model
    assert scene.journal.refusals[VEHICLE, "invalid"].count == 1


def test_a_vehicle_takes_no_plan_that_would_keep_it_busy_for_ever():
    scene = Scene()
    scene.until(lambda: scene.node(VEHICLE).told)
    scene.tell(RSU, VEHICLE, Invitation(Plan(1, 2**50, 32, 0.1, 0.0)), scene.cast.first_sent.data())
    assert not scene.node(VEHICLE).training
    assert "not the scenario's" in scene.journal.refusals[VEHICLE, "invalid"].detail


def test_a_vehicle_that_was_told_of_a_far_round_comes_back():
    scene = Scene(**{"training.rounds": 4})
    scene.until(lambda: scene.node(VEHICLE).told)
    scene.tell(RSU, VEHICLE, Invitation(Plan(2**50, 1, 32, 0.1, 0.0)), scene.cast.first_sent.data())
    scene.say(RSU, VEHICLE, Gone())
    scene.say(RSU, VEHICLE, Beacon())
    assert scene.finish().rounds["updates"].tolist()[-1] == 6


def test_a_huge_sample_count_weighs_no_more_than_the_largest_shard():
    scene = Scene()
    scene.take_the_place_of_a_vehicle()
    scene.tell(VEHICLE, RSU, Update(1, 2**52), scene.cast.first_sent.data())
    result = scene.finish()
    assert result.updates["weight"].unique().tolist() == [16]
    assert result.refusals.query("reason == 'sample-count'")["sender"].tolist() == [VEHICLE]


def test_old_rounds_replays_strangers_and_orders_from_below_are_refused_and_change_nothing():
    scene = Scene()
    scene.until(lambda: len(scene.journal.rounds) == 2)
    for sender, send in scene.sent.copy():
        if isinstance(send.message, Offer):
            scene.say(sender, send.to, send.message)
    scene.tell("vehicle:nobody", RSU, Hello(0, False))
    scene.tell("rsu:nobody", "cloud", Status(3, 1, 1, 0, 0, ()))
    scene.tell(VEHICLE, RSU, Close(3))
    scene.tell(VEHICLE, RSU, Spent((VEHICLE,)))
    scene.tell(RSU, "cloud", Manifest(1, {VEHICLE: 5}))
    scene.say(RSU, "cloud", Gone())
    result = scene.finish()
    assert result.summary["model_sha256"] == Scene().finish().summary["model_sha256"]
    refused = result.summary["messages_refused"]
    assert (refused["stranger"], refused["unexpected"], refused["old-round"]) == (2, 2, 1)
    assert refused["replay"] > 20


def test_one_rsu_cannot_end_a_private_run_by_saying_that_all_are_spent():
    scene = Scene("gaussian")
    scene.until(lambda: scene.node(RSU).plan)
    scene.tell(RSU, "cloud", Spent(tuple(scene.cast.holders)))
    scene.tell(RSU, "cloud", Spent(tuple(f"vehicle:x{n}" for n in range(9))))
    result = scene.finish()
    assert (result.summary["ending"], result.summary["messages_refused"]["invalid"]) == ("rounds", 1)


def test_a_transfer_that_never_ends_costs_a_deadline_and_takes_no_crumbs():
    scene = Scene()
    scene.take_the_place_of_a_vehicle()
    scene.say(VEHICLE, RSU, Offer(serial := next(scene.serials), 0, scene.cast.update_bytes, Update(1, 16)))
    scene.say(VEHICLE, RSU, Chunk(serial, 0, Piece.of(bytes(256))))
    scene.say(VEHICLE, RSU, Chunk(serial, 256, Piece.of(b"x")))
    assert scene.node(RSU).courier.incoming[VEHICLE].have == 256
    result = scene.finish()
    assert result.refusals.query("reason == 'cut-off'")["detail"].tolist() == ["after 256 of 820 bytes"]
    assert result.rounds["updates"].tolist() == [5, 5, 5]


def test_an_rsu_keeps_few_broken_transfers():
    scene = Scene(**{"fleet.vehicles": 40, "rsus.count": 1, "rsus.capacity": 40})
    scene.until(lambda: len(scene.node(RSU).admission.serving) == 40)
    for vehicle in scene.cast.holders:
        scene.say(vehicle, RSU, Offer(next(scene.serials), 0, scene.cast.update_bytes, Update(1, 2)))
        scene.say(vehicle, RSU, Gone())
    assert len(scene.node(RSU).courier.incoming) == MOST_SUSPENDED


def test_an_answer_that_is_no_prediction_is_refused():
    scene = Scene("edge service")
    scene.until(lambda: scene.node(VEHICLE).asked)
    scene.say(scene.node(VEHICLE).rsu, VEHICLE, Answer(scene.node(VEHICLE).serial, 1, b"\xc1"))
    result = scene.finish()
    assert result.summary["messages_refused"]["invalid"] == 1
    assert np.isfinite(result.predictions["error"]).all()


@pytest.mark.parametrize(("sender", "to"), [(VEHICLE, RSU), (RSU, VEHICLE), (RSU, "cloud"), ("cloud", RSU)])
def test_nodes_that_a_stale_will_has_parted_find_each_other_again(sender, to):
    scene = Scene(**{"rsus.count": 1, "fleet.vehicles": 1})
    scene.until(lambda: scene.journal.rounds)
    scene.say(sender, to, Gone())
    assert scene.finish().rounds["updates"].tolist()[-1] == 1


def test_a_vehicle_whose_will_was_lost_stops_holding_up_rounds():
    scene = Scene(**{"training.rounds": 10})
    scene.until(lambda: scene.journal.rounds)
    scene.vanish()
    closed_by = scene.finish().rounds["closed_by"].tolist()
    assert (closed_by[2], closed_by[-1]) == ("deadline", "target")


def mutated(value, rng, names):
    """Like a real message, with extremes here and there."""
    if isinstance(value, Piece):
        return Piece.of(rng.choice([bytes(value.length), rng.randbytes(value.length), b"\x7f" * 300]))
    if dataclasses.is_dataclass(value):
        return type(value)(**{name: mutated(own, rng, names) for name, own in vars(value).items()})
    if rng.random() < 0.75:
        return value
    match value:
        case bool():
            return not value
        case int():
            return rng.choice([0, 1, value + 1, max(value - 1, 0), 2**31 - 1, 2**53 - 1])
        case float() | None:
            return rng.choice([0.0, 1e-320, 1.0, 1e18, 1e308])
        case str():
            return rng.choice(names)
        case tuple():
            return rng.choice([(), tuple(rng.sample(names, 2)), ((rng.choice(names), 2**50, 1e308),)])
        case dict():
            return dict.fromkeys(rng.sample(names, 2), rng.choice([0, 2**52, 1e18, (0, 0), (1, 2**50)]))
    return rng.randbytes(9)


@pytest.mark.parametrize(
    "variant", ["parked", "asynchronous", "edge rounds", "rank voting", "input noise", "edge service"]
)
@pytest.mark.parametrize("liar", [VEHICLE, RSU])
def test_no_lie_in_any_field_stops_a_node(variant, liar):
    told = 0
    for seed in range(2):
        scene, rng, heard, lies = Scene(variant, **{"training.engine": "serial"}), random.Random(seed), 0, 0
        names = [*scene.cast.holders, RSU, OTHER_RSU, "vehicle:nobody"]
        # Forged chunks are joined with real ones, which must have values by then.
        scene.simulation._referee = lambda *seen, scene=scene: (
            scene._listen(*seen),
            keep_promise(scene, seen[2]),
        )
        while not scene.journal.ended and scene.simulation.clock.now < 60:
            scene.simulation.clock.step()
            fresh, heard = scene.sent[heard:], len(scene.sent)
            for sender, send in fresh:
                if sender == liar and send.to != "all" and lies < 100 and rng.random() < 0.5:
                    try:
                        lie = decode(encode(mutated(send.message, rng, names)))
                    except ProtocolError:
                        continue
                    lies += 1
                    scene.say(sender, send.to, lie)
        scene.journal.end(60.0, RunEnded("interrupted"))
        scene.finish()
        told += lies
    assert told


def keep_promise(scene, event):
    if isinstance(parcel := getattr(event, "result", None), Parcel) and parcel.promise:
        parcel.fill(parcel.promise.run(scene.cast.learner).arrays())
