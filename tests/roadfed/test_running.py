import hashlib
import json
import textwrap

import pandas as pd
import pytest
import safetensors.torch
import torch

from learning.data import load_data
from roadfed import InputError, Scenario, build_model, check, run

FILES = [
    ".lock",
    "checkpoint.msgpack",
    "classes.csv",
    "confusion.csv",
    "contacts.csv",
    "map.json",
    "model.safetensors",
    "refusals.csv",
    "report.html",
    "rounds.csv",
    "scenario.toml",
    "summary.json",
    "transfers.csv",
    "updates.csv",
    "vehicles.csv",
]


@pytest.fixture
def plugin(tmp_path):
    def write(code):
        (tmp_path / "mine.py").write_text(textwrap.dedent(code))
        return f"{tmp_path / 'mine.py'}:mine"

    return write


def test_the_demo_learns_and_its_folder_holds_what_it_reports(tmp_path):
    result = run(Scenario.load("city"), tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert sorted(file.name for file in tmp_path.iterdir()) == FILES
    assert summary == result.summary
    assert summary["accuracy"] == pd.read_csv(tmp_path / "rounds.csv").accuracy.iloc[-1] >= 0.9
    assert (
        summary["model_sha256"] == hashlib.sha256((tmp_path / "model.safetensors").read_bytes()).hexdigest()
    )
    model = build_model("lenet5", summary["input_shape"], summary["outputs"])
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    x, y = load_data("mnist-sample").test.batch(slice(None))
    assert (model(x).argmax(1) == y).sum() / len(y) == pytest.approx(summary["accuracy"], abs=0.0011)
    assert torch.equal(model(x), result.model(x))


def test_the_folders_scenario_repeats_the_run_and_another_seed_does_not(rough, tmp_path):
    first = run(rough(), tmp_path).summary["model_sha256"]
    assert run(Scenario.load(tmp_path / "scenario.toml")).summary["model_sha256"] == first
    assert run(Scenario.load(tmp_path / "scenario.toml", {"seed": 2})).summary["model_sha256"] != first


def test_a_run_never_writes_into_a_used_folder(toy, tmp_path):
    (tmp_path / ".notes").write_text("mine")
    for out in (tmp_path, tmp_path / ".notes", tmp_path / ".notes/below"):
        with pytest.raises(InputError, match="already exists|Cannot write"):
            run(toy(), out)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(".notes", "mine")]


def test_the_target_is_judged_on_validation_records_and_the_last_round_is_scored(toy):
    result = run(toy(training__rounds=50, training__target_accuracy=0.9, training__evaluate_every=100))
    assert result.summary["ending"] == "target"
    assert (result.rounds.validation_accuracy >= 0.9).tolist() == [False] * (len(result.rounds) - 1) + [True]
    assert result.rounds.accuracy.dropna().tolist() == [result.summary["accuracy"]]


@pytest.mark.parametrize(
    ("settings", "ending", "message"),
    [
        ({"training__deadline": 0.01}, "stalled", "Updates were not ready by the deadline"),
        (
            {"radio__kind": "disc", "radio__rate_mbps": 0.002, "training__deadline": 1},
            "stalled",
            "No vehicle finished downloading",
        ),
        ({"training__learning_rate": 1e9, "model__name": "mlp"}, "diverged", "Lower training.learning_rate"),
        ({"mobility__duration": 0.2}, "world-ended", "the world ended"),
    ],
)
def test_a_run_that_cannot_progress_ends_keeps_its_results_and_says_why(
    toy, tmp_path, settings, ending, message
):
    result = run(toy(training__rounds=1000, **settings), tmp_path)
    assert result.summary["ending"] == ending
    assert (result.rounds.updates == 0).sum() == (0 if ending == "world-ended" else 10)
    assert result.failed == (ending != "world-ended")
    assert message in result.summary["message"]
    assert sorted(file.name for file in tmp_path.iterdir()) == FILES


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    ("error", "ending"), [(KeyboardInterrupt, "interrupted"), (ZeroDivisionError, "failed")]
)
def test_an_exception_is_raised_only_after_the_results_are_kept(toy, tmp_path, error, ending, live):
    def stop(done):
        if done.round == 2:
            raise error

    scenario = toy(training__engine="serial", training__rounds=9)
    with pytest.raises(error):
        run(scenario, tmp_path, live=live, on_round=stop)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["ending"], summary["rounds"]) == (ending, 2)
    assert (
        summary["model_sha256"]
        == run(toy(training__engine="serial", training__rounds=2)).summary["model_sha256"]
    )


def test_a_users_algorithm_with_updates_of_its_own_form(toy, plugin):
    spec = plugin("""
        import numpy as np
        from roadfed import FedAvg

        def cast(arrays, dtype):
            return {name: array.astype(dtype) for name, array in arrays.items()}

        class mine(FedAvg):
            def blank_update(self):
                return cast(self.initial_state(), np.float16)

            def local_steps(self, tasks):
                return [cast(update, np.float16) for update in super().local_steps(tasks)]

            def final(self, state, partials, weights):
                return cast(super().final(state, partials, weights), np.float32)
    """)
    plain, halved = run(toy()).summary, run(toy(training__algorithm=spec)).summary
    assert halved["loss"] == pytest.approx(plain["loss"], rel=0.01)
    assert halved["bytes_up"] < 0.6 * plain["bytes_up"]


def test_a_users_mobility_and_radio(toy, plugin):
    mobility = plugin("""
        def mine(vehicles, duration, rng):
            return [{"id": v, "time": t, "x": 10 * t, "y": 0} for v in range(vehicles) for t in (0, duration)]

        def radio(metres):
            return 8 if metres < 100 else 0
    """)
    figures = check(
        toy(mobility__kind=mobility, mobility__duration=100, radio__kind=mobility.replace(":mine", ":radio"))
    )
    assert (figures["mean_speed"], figures["coverage"]) == pytest.approx((10, 0.4))


def test_a_radios_rate_follows_distance(toy, plugin, tmp_path):
    spec = plugin("""
        def mine(vehicles, duration, rng):
            return {"id": ["near", "far"] * 2, "time": [0, 0, 99, 99], "x": [10, 1090] * 2, "y": 0}

        def radio(metres):
            return 0.4 if metres < 50 else 0.1 if metres < 100 else 0
    """)
    (tmp_path / "sites.csv").write_text("x,y\n0,0\n1000,0\n")
    result = run(
        toy(
            mobility__kind=spec,
            radio__kind=spec.replace(":mine", ":radio"),
            rsus__positions=tmp_path / "sites.csv",
        )
    )
    seconds = result.transfers.eval("end - start").groupby(result.transfers.receiver).mean()
    assert seconds["far"] / seconds["near"] == pytest.approx(4, rel=0.01)


def test_a_model_that_squeezes_and_holds_an_infinite_mask_learns(toy, plugin):
    spec = plugin("""
        import torch
        class mine(torch.nn.Linear):
            def __init__(self, shape, outputs):
                super().__init__(shape[0], outputs)
                self.register_buffer("mask", torch.tensor([0, -torch.inf]))
            def forward(self, x):
                return super().forward(x).squeeze()
    """)
    assert run(toy(model__name=spec, data__samples_per_vehicle=65)).summary["updates_accepted"] == 30
    with pytest.raises(InputError, match="cannot train on one record"):
        check(toy(model__name=spec, training__batch_size=1))


def test_a_model_with_batch_norm_learns_serially(toy, plugin):
    spec = plugin("""
        from torch import nn
        def mine(shape, outputs):
            return nn.Sequential(nn.LazyLinear(16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, outputs))
    """)
    result = run(toy(model__name=spec, training__rounds=15))
    assert result.summary["accuracy"] > 0.9
    assert "BatchNorm1d" in result.summary["engine_note"]
    assert result.model[1].num_batches_tracked == 15 * 2


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def other(): pass", "defines no function or class named mine"),
        ("def mine(:", "SyntaxError"),
        (
            "\ndef mine(shape, outputs): return 1 / 0",
            "mine.py, line 2: building the model raised ZeroDivisionError",
        ),
        ("def mine(shape, outputs): pass", "must return a torch.nn.Module"),
        (
            "import torch\ndef mine(shape, outputs): return torch.nn.Linear(5, 3)",
            "shapes cannot be multiplied",
        ),
        ("import torch\ndef mine(shape, outputs): return torch.nn.Linear(8, 2)", "must give scores of shape"),
    ],
)
def test_a_faulty_model_is_bad_input(toy, plugin, code, message):
    with pytest.raises(InputError, match=message):
        check(toy(model__name=plugin(code)))


def test_check_foresees_whether_updates_fit(toy):
    slow = toy(radio__kind="disc", radio__rate_mbps=0.05, training__rounds=1)
    assert check(slow)["update_seconds"] == pytest.approx(run(slow).summary["simulated_seconds"], rel=0.25)
    assert not check(toy(radio__kind="disc", radio__rate_mbps=0.05, training__deadline=1))[
        "update_fits_deadline"
    ]
    queued = toy(radio__kind="disc", radio__rate_mbps=0.05, rsus__capacity=1, training__deadline=3)
    assert (check(queued)["update_fits_deadline"], check(queued)["round_fits_deadline"]) == (True, False)
    assert check(toy("city"))["update_fits_contact"]
    assert not check(toy("city", radio__rate_mbps=0.0003))["update_fits_contact"]


def test_bologna_learns_in_cohorts_while_its_vehicles_move(shared):
    result = run(Scenario.load(shared / "scenarios/bologna.toml", {"training.evaluate_every": 50}))
    assert result.summary["accuracy"] >= 0.95
    assert result.summary["mean_cohort"] >= 5
    assert result.summary["handovers"] > 1000
    downloads = result.transfers.query("link == 'road' and direction == 'down' and outcome == 'complete'")
    assert sorted(zip(downloads["round"], downloads.receiver, strict=True)) == sorted(
        zip(result.updates["round"], result.updates.vehicle, strict=True)
    )
