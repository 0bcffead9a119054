import random
from collections import Counter

import numpy as np
import pytest

from broker.codec import encode
from broker.contract import Received, RunJob, Send
from broker.messages import Beacon, Done, Gone, Hello, Invitation, Offer, Update
from broker.parcel import Parcel
from broker.virtual import Delivery
from learning.anatomy import weights_of
from learning.task import Task
from roadfed import run
from rsu_edge.node import Rsu
from scenarios import snapshot
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.network import Network
from scenarios.scribe import Scribe
from scenarios.virtual import Simulation
from vehicle_obu.node import Vehicle


@pytest.fixture
def spy(monkeypatch):
    """Logs the address, event and actions of everything that one kind of node handles."""

    def watch(kind):
        log, handle = [], kind.handle

        def logged(node, event, now):
            log.append((node.address, event, handle(node, event, now)))
            return log[-1][2]

        monkeypatch.setattr(kind, "handle", logged)
        return log

    return watch


def trainings(log):
    return [
        (a.job.plan.round, a.job.vehicle) for _, _, actions in log for a in actions if isinstance(a, RunJob)
    ]


def flat_fedavg(scenario, updates):
    """The model that the accepted rows imply, worked out without nodes, tiers or cohorts."""
    trainer, training = Cast(scenario, live=True).learner.trainer, scenario.training
    state = weights_of(trainer.model)
    for number, rows in updates[updates.fate == "accepted"].groupby("round"):
        rate = training.learning_rate * training.decay ** (number - 1)
        trained = trainer.train(
            [
                Task(v, number, state, training.epochs, training.batch_size, rate, training.momentum)
                for v in rows.vehicle
            ]
        )
        sizes = [len(trainer.shards[vehicle]) for vehicle in rows.vehicle]
        assert rows.weight.tolist() == sizes
        state = {k: np.average([t[k] for t in trained], axis=0, weights=sizes).astype("f4") for k in state}
    return state


def assert_is_flat_fedavg(result):
    for name, expected in flat_fedavg(result.scenario, result.updates).items():
        np.testing.assert_allclose(weights_of(result.model)[name], expected, atol=1e-5)


def test_the_model_is_the_flat_weighted_mean_of_the_accepted_updates(rough):
    result = run(rough(training__decay=0.8, training__momentum=0.5, training__epochs=2))
    assert result.updates.weight.nunique() > 5
    assert result.rounds.learning_rate[2] == pytest.approx(0.05 * 0.64)
    assert_is_flat_fedavg(result)


@pytest.mark.parametrize("seed", range(4))
def test_every_update_has_one_fate(rough, spy, seed):
    log = spy(Vehicle)
    result = run(rough(seed=seed, training__selection="random"))
    updates, summary = result.updates, result.summary
    assert sorted(trainings(log)) == list(zip(updates["round"], updates.vehicle, strict=True))
    assert {"accepted", "late", "out-of-range"} <= set(updates.fate)
    assert summary["updates_accepted"] == result.rounds.updates.sum() == (updates.weight > 0).sum()
    assert summary["updates_accepted"] + summary["updates_lost"] == len(updates)
    assert result.rounds.updates.max() <= 12


@pytest.mark.parametrize("seed", range(12))
def test_lost_and_repeated_messages_never_count_an_update_twice(rough, spy, monkeypatch, seed):
    rng, carry, log = random.Random(seed), Network._carry, spy(Vehicle)

    def unreliable(network, link, content, send=None):
        fragile = isinstance(content, Delivery) and not isinstance(content.publication.message, Beacon | Gone)
        for _ in range(rng.choices([0, 1, 2], [3, 90, 7])[0] if fragile else 1):
            carry(network, link, content, send)

    monkeypatch.setattr(Network, "_carry", unreliable)
    result = run(rough(seed=seed))
    assert result.summary["rounds"] == 8
    assert result.summary["updates_accepted"] > 24
    assert len(trainings(log)) == len(result.updates)
    assert_is_flat_fedavg(result)


def test_an_update_that_two_rsus_hold_counts_once(rough, monkeypatch):
    handle = Vehicle.handle

    def never_hears_that_it_arrived(vehicle, event, now):
        return (
            []
            if vehicle.update and isinstance(getattr(event, "message", None), Done)
            else handle(vehicle, event, now)
        )

    monkeypatch.setattr(Vehicle, "handle", never_hears_that_it_arrived)
    result = run(rough(training__vehicles_per_round=60, training__deadline=30, training__rounds=2))
    uploads = result.transfers.query("link == 'road' and direction == 'up' and outcome == 'complete'")
    assert uploads.duplicated(["round", "sender"]).any()
    assert_is_flat_fedavg(result)


def test_a_download_resumes_at_the_next_rsu_and_an_upload_starts_again(rough):
    road = run(rough()).transfers.query("link == 'road'")
    moved = Counter()
    for direction, vehicle, rsu in (("down", "receiver", "sender"), ("up", "sender", "receiver")):
        for _, legs in road[road.direction == direction].groupby(["round", vehicle]):
            if legs[rsu].is_unique and len(legs) > 1 and legs.bytes.iloc[0]:
                moved[direction] += 1
                assert legs.offset.iloc[1] == (legs.bytes.iloc[0] if direction == "down" else 0)
    assert min(moved["down"], moved["up"]) > 0


def test_an_rsu_serves_no_more_than_its_capacity(toy, spy):
    log = spy(Rsu)
    result = run(toy(rsus__count=1, rsus__capacity=3, radio__kind="disc"))
    serving, most = set(), 0
    for _, event, actions in log:
        for send in (a for a in actions if isinstance(a, Send)):
            if isinstance(getattr(send.message, "note", None), Invitation):
                serving.add(send.to)
            elif isinstance(send.message, Done) and not isinstance(
                getattr(event.message, "note", None), Hello
            ):
                serving.discard(send.to)
            most = max(most, len(serving))
    assert most == 3
    assert result.rounds.updates.tolist() == [10] * 3


def test_transfer_and_training_times_match_closed_forms(toy):
    result = run(
        toy(fleet__vehicles=4, rsus__count=1, radio__kind="disc", radio__rate_mbps=0.1, training__rounds=1)
    )
    down, up = (result.transfers.query(f"link == 'road' and direction == '{way}'") for way in ("down", "up"))
    # Four vehicles share 12,500 bytes a second; headers and replies add a little.
    assert (down.end - down.start).tolist() == pytest.approx(
        [4 * down["size"].iloc[0] / 12_500] * 4, rel=0.06
    )
    # 140 records in batches of 32 are five steps of 10 ms, and then the offer has to travel.
    assert 0.05 < up.start.min() - down.end.min() < 0.05 + 0.05


def test_virtual_byte_counts_are_those_of_the_real_encoding(toy, spy):
    log = spy(Vehicle)
    summary = run(toy(radio__kind="disc", radio__chunk_bytes=300)).summary
    sent = [a.message for _, _, actions in log for a in actions if isinstance(a, Send)]
    assert summary["bytes_up"] == sum(len(encode(message)) for message in sent)
    assert summary["bytes_down"] == sum(len(encode(e.message)) for _, e, _ in log if isinstance(e, Received))


def restored(state, cast):
    return snapshot.restore(snapshot.save(state, cast.fixtures), cast.fixtures.get)


def simulation(scenario):
    return Simulation(Cast(scenario), Scribe(Journal()))


def test_moving_vehicles_train_in_cohorts_and_lost_updates_are_never_computed(rough):
    running = simulation(rough())
    running.run()
    journal = running.state.journal
    fates = Counter(seen.fate for seen in journal.fates())
    assert journal.trained == fates["accepted"] + fates["surplus"] < fates.total()
    assert journal.cohorts == 2 * 8


def test_round_1_takes_all_who_start_in_range(toy):
    scenario = toy("city", radio__kind="disc", training__vehicles_per_round=None, training__rounds=1)
    contacts = Cast(scenario).world.contacts
    assert len(run(scenario).updates) >= len(set(contacts.vehicle[contacts.start == 0])) > 100


def test_updates_in_hand_when_the_world_ends_make_a_last_round(toy):
    summary = run(
        toy("city", radio__kind="disc", training__vehicles_per_round=200, mobility__duration=5)
    ).summary
    assert (summary["ending"], summary["rounds"]) == ("world-ended", 1)
    assert summary["updates_accepted"] > 100


def test_sampling_takes_the_asked_number_and_in_time_everyone(toy):
    result = run(toy(training__vehicles_per_round=3, training__rounds=25))
    assert result.updates.groupby("round").size().tolist() == [3] * 25
    assert result.updates.vehicle.nunique() == 10


@pytest.mark.parametrize("phase", ["open", "manifests", "partials"])
def test_a_vanished_rsu_cannot_stall_a_round(toy, phase):
    running = simulation(toy(radio__kind="disc"))
    while (running.state.residents["cloud"].node.round, running.state.residents["cloud"].node.phase) != (
        2,
        phase,
    ):
        running.clock.step()
    running.remove("rsu:r0")
    running.run()
    journal = running.state.journal
    assert [done.updates for done in journal.rounds] == [10, 5, 5]
    assert journal.seconds < 10
    assert Counter(seen.fate for seen in journal.fates())["rsu-lost"] == (0 if phase == "open" else 5)


def test_a_vehicle_that_never_answers_costs_the_deadline_and_no_more(toy, monkeypatch):
    handle = Vehicle.handle

    def mute(vehicle, event, now):
        actions = handle(vehicle, event, now)
        uploading = [
            a
            for a in actions
            if isinstance(a, Send) and isinstance(a.message, Offer) and isinstance(a.message.note, Update)
        ]
        return [a for a in actions if a not in uploading] if vehicle.address == "vehicle:v3" else actions

    monkeypatch.setattr(Vehicle, "handle", mute)
    result = run(toy(training__deadline=7))
    assert result.rounds.simulated_seconds.tolist() == pytest.approx([7, 14, 21], abs=0.02)
    assert result.rounds.closed_by.tolist() == ["deadline"] * 3
    assert (
        result.updates.query("fate != 'accepted'")[["vehicle", "fate"]].values.tolist()
        == [["v3", "late"]] * 3
    )


def test_one_vehicles_nan_is_refused_and_spoils_nothing(toy, monkeypatch):
    fill = Parcel.fill

    def poisoned(parcel, arrays):
        fill(
            parcel,
            {k: v * np.nan for k, v in arrays.items()}
            if parcel.promise and parcel.promise.vehicle == "v3"
            else arrays,
        )

    monkeypatch.setattr(Parcel, "fill", poisoned)
    result = run(toy())
    assert result.updates.query("fate == 'invalid'").vehicle.tolist() == ["v3"] * 3
    assert_is_flat_fedavg(result)


def outcome(running):
    running.run()
    journal = running.state.journal
    rounds = [(done.round, done.simulated_seconds, done.accuracy, done.loss) for done in journal.rounds]
    return rounds, list(journal.fates()), journal.transfers, journal.files, journal.bytes_up, journal.cohorts


def test_saving_and_restoring_at_any_moment_changes_nothing(rough):
    cast = Cast(rough(training__rounds=3))
    running, phases = Simulation(cast, Scribe(Journal())), set()
    for step in range(10**6):
        if running.state.journal.ended:
            break
        phase = running.state.residents["cloud"].node.phase
        if step % 211 == 0 or phase not in phases:
            phases.add(phase)
            running = Simulation(cast, Scribe(Journal()), restored(running.state, cast))
        running.clock.step()
    assert phases >= {"muster", "open", "manifests", "judging", "partials", "concluding"}
    assert outcome(running) == outcome(Simulation(cast, Scribe(Journal())))


def test_state_that_is_not_plain_data_cannot_be_saved(toy):
    state = Simulation(cast := Cast(toy()), Scribe(Journal())).state
    state.residents["cloud"].node.hidden = iter(())
    with pytest.raises(TypeError, match="not plain data"):
        snapshot.save(state, cast.fixtures)
