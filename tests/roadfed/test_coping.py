"""Learning on the road: compression, asynchrony, edge rounds, selection, mixed devices and local data."""

import json

import numpy as np
import pandas as pd
import pytest

from learning.anatomy import weights_of
from learning.packing import Packing
from learning.task import Task
from roadfed import FedAvg, InputError, Scenario, check, run
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.scribe import Scribe
from scenarios.virtual import Simulation
from tests.scenarios.test_virtual import restored

OUTAGES = {"outages__rsu_every": 40, "outages__backhaul_every": 40, "outages__length": 4}
WAYS = {
    "sync": {},
    "async": {"training__aggregation": "async", "training__staleness": 2},
    "edge rounds": {"training__edge_rounds": 3, "training__deadline": 36},
}


def played(scenario):
    cast, journal = Cast(scenario), Journal()
    simulation = Simulation(cast, Scribe(journal))
    cloud = simulation.state.residents["cloud"].node
    simulation.run()
    return cast.learner.trainer, journal, cloud.state.arrays()


def trained(trainer, vehicle, round, state, edge_round=0):
    name = vehicle.removeprefix("vehicle:")
    return trainer.train([Task(name, round, state, 1, 10, 0.05, 0.0, edge_round=edge_round)])[0]


def mean(models, weights):
    return {
        k: np.average([own[k] for own in models], axis=0, weights=weights).astype("f4") for k in models[0]
    }


def assert_close(found, expected, tolerance=1e-5):
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=tolerance)


@pytest.mark.parametrize(("compression", "error"), [("float16", 2**-11), ("8-bit", 1 / 254)])
def test_compression_errs_by_half_a_step_of_each_row_and_keeps_the_rest_exact(compression, error):
    rng = np.random.default_rng(0)
    rows = np.array([[1e-9], [1], [1e7], [0]], "f4")
    arrays = {
        "w": rng.normal(size=(4, 50)).astype("f4") * rows,
        "b": rng.normal(size=4),
        "mask": np.full((2, 2), np.inf),
    }
    packing = Packing(compression, frozenset({"w", "b"}))
    back = packing.unpack(packing.pack(arrays))
    assert (
        np.abs(back["w"] - arrays["w"]).max(axis=1) <= 1.001 * error * np.abs(arrays["w"]).max(axis=1)
    ).all()
    assert (back["b"].tolist(), back["mask"].tolist()) == (arrays["b"].tolist(), arrays["mask"].tolist())
    assert back["w"].dtype == np.float32


@pytest.mark.parametrize(("compression", "share"), [("float16", 0.51), ("8-bit", 0.265)])
def test_compression_saves_bytes_both_ways_and_learns_the_same(compression, share):
    def summary(compression):
        settings = {"training.compression": compression, "training.rounds": 3, "training.batch_size": 10}
        return run(Scenario.load("parked", settings | {"data.samples_per_vehicle": 200})).summary

    plain, packed = summary("none"), summary(compression)
    assert max(packed[way] / plain[way] for way in ("bytes_up", "bytes_down")) < share
    assert packed["accuracy"] == pytest.approx(plain["accuracy"], abs=0.015)


def test_changes_far_below_the_rounding_of_the_model_add_up(toy):
    def change(compression):
        result = run(toy(training__compression=compression, training__learning_rate=1e-5))
        return weights_of(result.model)["0.weight"] - Cast(result.scenario).learner.initial_state["0.weight"]

    assert np.linalg.norm(change("8-bit") - change("none")) < 0.06 * np.linalg.norm(change("none"))


def test_a_diverged_update_is_refused_though_it_is_compressed(toy):
    result = run(toy(training__compression="8-bit", training__learning_rate=1e9, model__name="mlp"))
    assert "invalid" in result.summary["updates_lost_by_fate"]
    assert all(np.isfinite(array).all() for array in weights_of(result.model).values())


@pytest.mark.parametrize("more", [{}, OUTAGES, {"training__buffer": 3}])
def test_an_asynchronous_model_is_fedbuff_of_the_accepted_updates(rough, more):
    trainer, journal, final = played(rough(**WAYS["async"] | more))
    accepted = [s for _, words in journal.updates.by_version() for _, s in words if s.fate == "accepted"]
    assert {seen.staleness for seen in accepted} == {0, 1, 2}
    models = [None, weights_of(trainer.model)]
    for version in range(1, journal.rounds[-1].version + 1):
        buffer, model = (
            [seen for seen in accepted if seen.round + seen.staleness == version],
            dict(models[-1]),
        )
        sizes = [len(trainer.shards[seen.vehicle.removeprefix("vehicle:")]) for seen in buffer]
        for seen, size in zip(buffer, sizes, strict=True):
            assert seen.weight == pytest.approx(size / np.sqrt(1 + seen.staleness))
            update = trained(trainer, seen.vehicle, seen.round, models[seen.round])
            model = {
                k: model[k] + (update[k] - models[seen.round][k]) * np.float32(seen.weight / sum(sizes))
                for k in model
            }
        models.append(model)
    assert_close(final, models[-1])


def test_an_asynchronous_round_has_its_updates_and_slow_devices_do_not_hold_it_up(toy):
    def result(aggregation):
        slow = {"fleet__mix": {"jetson-orin": 4, "jetson-nano": 1}, "training__epochs": 20}
        return run(toy(training__aggregation=aggregation, training__rounds=6, radio__kind="disc", **slow))

    sync, buffered = result("sync"), result("async")
    assert buffered.rounds.updates.min() >= 10
    assert buffered.summary["simulated_seconds"] < 0.7 * sync.summary["simulated_seconds"]
    assert buffered.vehicles.profile.value_counts().to_dict() == {"jetson-orin": 8, "jetson-nano": 2}
    taken = buffered.vehicles.groupby("profile").updates_accepted.mean()
    assert taken["jetson-orin"] > 2 * taken["jetson-nano"] > 0
    # 56 records are two batches, so a Nano takes 40 steps of 10 ms.
    assert sync.rounds.simulated_seconds.diff().dropna().tolist() == pytest.approx([0.4] * 5, abs=0.06)


def test_edge_rounds_are_hierarchical_averaging_and_spare_the_backhaul(toy):
    scenario = toy(
        training__edge_rounds=3, training__rounds=2, training__batch_size=10, data__partition="dirichlet"
    )
    trainer, _, final = played(scenario)
    model = weights_of(trainer.model)
    groups = [[f"v{n}" for n in range(rsu, 10, 2)] for rsu in range(2)]
    for round in (1, 2):
        own = [model, model]
        for edge_round in (1, 2, 3):
            own = [
                mean(
                    [trained(trainer, v, round, state, edge_round) for v in group],
                    [len(trainer.shards[v]) for v in group],
                )
                for state, group in zip(own, groups, strict=True)
            ]
        model = mean(own, [sum(len(trainer.shards[v]) for v in group) for group in groups])
    assert_close(final, model)
    result = run(scenario)
    assert result.rounds.updates.tolist() == [30, 30]
    assert result.transfers.link.value_counts().to_dict() == {"road": 120, "backhaul": 8}


def test_edge_rounds_go_on_without_the_backhaul(toy):
    slow = {"radio__kind": "disc", "radio__rate_mbps": 0.4, "training__edge_rounds": 3, "training__rounds": 1}
    result = run(toy(**slow, outages__backhaul=[{"start": 0.3, "end": 2.9}]))
    assert result.transfers.query("link == 'road'").end.max() < 2.9 < result.summary["simulated_seconds"]
    assert result.summary["updates_accepted"] == 30


def test_a_round_that_closes_between_edge_rounds_keeps_those_that_ended(toy):
    result = run(toy(training__edge_rounds=50, training__deadline=0.2, training__rounds=1))
    accepted = result.updates.query("fate == 'accepted'")
    assert result.rounds.closed_by[0] == "deadline"
    assert 1 < accepted.edge_round.nunique() < 50
    assert not (result.updates.fate == "rsu-lost").any()


def test_an_update_of_an_edge_round_is_not_carried_to_another_rsu(rough):
    result = run(rough(**WAYS["edge rounds"], training__selection="random"))
    assert result.summary["updates_lost_by_fate"]["handed-over"] > 0
    road = result.transfers.query("link == 'road' and outcome == 'complete'").sort_values("end")
    source = {}
    for row in road.itertuples():
        if row.direction == "down":
            source[row.receiver] = row.sender
        else:
            assert source[row.sender] == row.receiver


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("way", list(WAYS))
def test_through_outages_every_update_has_one_fate_and_the_run_ends(rough, way, seed):
    result = run(rough(seed=seed, **WAYS[way] | OUTAGES, radio__latency=0.02, training__compression="8-bit"))
    accepted = result.updates.query("fate == 'accepted'")
    downloads = result.transfers.query("link == 'road' and direction == 'down' and outcome == 'complete'")
    assert result.summary["ending"] == "rounds"
    assert len(result.updates) == len(downloads)
    assert (
        accepted.groupby("round").size().reindex(range(1, 9), fill_value=0).tolist()
        == result.rounds.updates.tolist()
    )
    assert len(accepted) > 60


@pytest.mark.parametrize("way", list(WAYS))
def test_a_run_on_a_real_radio_with_outages_can_be_saved_at_any_moment(rough, way):
    scenario = rough(**WAYS[way] | OUTAGES, radio__kind="802.11p", training__rounds=2)
    cast = Cast(scenario)
    running = Simulation(cast, Scribe(Journal()))
    for step in range(10**7):
        if running.state.journal.ended:
            break
        if step % 997 == 0:
            running = Simulation(cast, Scribe(Journal()), restored(running.state, cast))
        running.clock.step()
    _, journal, _ = played(scenario)
    assert (running.state.journal.files, running.state.journal.seconds) == (journal.files, journal.seconds)


@pytest.mark.parametrize("way", ["async", "edge rounds"])
def test_no_vehicle_sends_more_updates_than_its_budget_allows(rough, way):
    private = {"privacy__mechanism": "gaussian", "privacy__participations": 2, "training__rounds": 4}
    result = run(rough(**WAYS[way] | private))
    assert result.updates.query("fate == 'accepted'").vehicle.value_counts().max() == 2
    assert result.summary["epsilon"] <= 3


def test_dwell_selection_loses_fewer_updates_than_a_lot(rough):
    def broken(selection):
        runs = [
            run(rough(seed=seed, training__selection=selection, training__vehicles_per_round=6))
            for seed in range(3)
        ]
        return sum((own.transfers.outcome == "interrupted").sum() for own in runs)

    assert broken("dwell") < 0.6 * broken("random")


def test_dwell_selection_knows_no_route(toy, tmp_path):
    """Two vehicles stand by the RSU, and one is about to speed off. Each is chosen in some seeds."""
    rows = [
        ("stays", 0, 9, 0),
        ("stays", 50, 9, 0),
        ("goes", 0, 0, 9),
        ("goes", 0.2, 0, 9),
        ("goes", 50, 0, 30_000),
    ]
    pd.DataFrame(rows, columns=["id", "time", "x", "y"]).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "s.csv").write_text("x,y\n0,0\n")
    trace = {"mobility__kind": "trace", "mobility__path": tmp_path / "t.csv", "mobility__units": "metres"}
    one = {"rsus__positions": tmp_path / "s.csv", "training__vehicles_per_round": 1, "training__rounds": 1}
    settings = trace | one | {"radio__kind": "disc", "fleet__vehicles": None}
    assert {run(toy(seed=seed, **settings)).updates.vehicle[0] for seed in range(6)} == {"stays", "goes"}


def test_vehicles_that_drive_in_one_zone_hold_the_same_classes(toy):
    def mixes(partition):
        local = {"data__partition": partition, "data__alpha": 0.3, "data__zone": 400, "data__route": 5}
        digits = {"data__source": "mnist-sample", "model__name": "mlp", "data__samples_per_vehicle": 200}
        cast = Cast(toy("city", **digits | local))
        labels = cast.learner.data.train.y
        shares = np.array(
            [np.bincount(labels[shard], minlength=10) / 200 for shard in cast.learner.shards.values()]
        )
        zones = cast.world.tracks.positions(2.5) // 400
        apart, same = np.abs(shares[:, None] - shares).sum(axis=2), (zones[:, None] == zones).all(axis=2)
        return apart[same].mean() / apart[~same].mean()

    assert mixes("location") < 0.4 < 0.8 < mixes("dirichlet")


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("city", {}, ("async", "8-bit")),
        ("city", {"training__aggregation": "sync"}, ("sync", "8-bit")),
        ("city", {"radio__kind": "disc"}, ("sync", "none")),
        ("city", {"defence__kind": "median"}, ("sync", "8-bit")),
        ("city", {"privacy__mechanism": "gaussian"}, ("sync", "8-bit")),
        ("city", {"training__edge_rounds": 2}, ("sync", "8-bit")),
        ("city", {"training__algorithm": "rank-vote"}, ("sync", "none")),
        ("parked", {"radio__kind": "lte"}, ("sync", "8-bit")),
    ],
)
def test_the_defaults_follow_the_scenario(toy, name, settings, expected):
    figures = check(toy(name, **settings))
    assert (figures["aggregation"], figures["compression"]) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training__algorithm": "rank-vote", "training__buffer": 2}, "Asynchronous aggregation needs"),
        (
            {"training__algorithm": "rank-vote", "training__compression": "8-bit"},
            "training.compression needs",
        ),
        ({"training__algorithm": "rank-vote", "training__edge_rounds": 2}, "trust has the cloud weigh"),
        ({"training__buffer": 2, "training__edge_rounds": 2}, "edge_rounds needs"),
        ({"training__buffer": 2, "training__aggregation": "sync"}, "only read with"),
        ({"edge__mode": "train", "training__buffer": 2}, "vehicles make none"),
    ],
)
def test_ways_that_do_not_go_together_are_refused(toy, settings, message):
    with pytest.raises(InputError, match=message):
        run(toy(**settings))


def test_the_world_alone_needs_no_data_and_agrees_with_the_nodes(rough, tmp_path):
    short = {
        "mobility__duration": 60,
        "training__rounds": 10**6,
        "radio__rate_mbps": 100,
        "training__epochs": 50,
    }
    alone = run(rough(**short, training__algorithm="none", data__source="nowhere"), tmp_path / "out")
    nodes = run(rough(**short))
    assert list(alone.summary) == list(nodes.summary)
    for key in ("vehicles_seen", "handovers", "coverage"):
        assert alone.summary[key] == pytest.approx(nodes.summary[key], rel=0.005)
    assert (alone.failed, alone.model, alone.summary["simulated_seconds"]) == (False, None, 60)
    contacts = pd.read_csv(tmp_path / "out/contacts.csv")
    assert (contacts.end - contacts.start).sum() / 60**2 == pytest.approx(alone.summary["coverage"], abs=1e-4)
    assert json.loads((tmp_path / "out/summary.json").read_text())["accuracy"] is None
    assert run(Scenario.load(tmp_path / "out/scenario.toml")).contacts.equals(alone.contacts)


def test_check_foresees_the_time_of_an_update(toy):
    digits = {"data__source": "mnist-sample", "model__name": "lenet5", "data__samples_per_vehicle": 50}
    scenario = toy(
        **digits, radio__kind="lte", radio__rate_mbps=2, fleet__vehicles=1, rsus__count=1, training__rounds=1
    )
    road = run(scenario).transfers.query("link == 'road'")
    assert check(scenario)["update_seconds"] == pytest.approx(road.end.max() - road.start.min(), rel=0.08)


def test_a_users_algorithm_is_compressed_and_buffered_only_if_it_says_that_it_sends_weights(toy):
    class Changes(FedAvg):
        def local_steps(self, tasks):
            pairs = zip(tasks, super().local_steps(tasks), strict=True)
            return [{name: own[name] - task.state[name] for name in own} for task, own in pairs]

    class Declared(FedAvg):
        sends_weights = True

        def local_steps(self, tasks):
            return super().local_steps(tasks)

    assert [check(toy("city", training__algorithm=own))["aggregation"] for own in (Changes, Declared)] == [
        "sync",
        "async",
    ]
    with pytest.raises(InputError, match="sends_weights"):
        check(toy(training__algorithm=Changes, training__compression="8-bit"))


def test_an_edge_round_is_never_called_lost_with_its_rsu_where_none_failed(toy):
    left_out = {"attack__kind": "left-out", "attack__share": 0.3, "attack__source": 0}
    lost = run(toy("city", training__edge_rounds=2, **left_out)).summary["updates_lost_by_fate"]
    assert ("rsu-lost" in lost, "surplus" in lost) == (False, True)
