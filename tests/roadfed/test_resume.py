"""Checkpoints: a run that is cut short at any moment goes on as if nothing had happened."""

import errno
import itertools
import json
import os
import shutil
import textwrap

import numpy as np
import pandas as pd
import pytest

from roadfed import InputError, Scenario, checkpoints, run
from roadfed.folder import RunFolder
from roadfed.running import Where, attempt
from scenarios.faults.miniatures import miniature
from scenarios.journal import Journal

FAULTS = {"faults.drop": 0.05, "faults.cloud_every": 6, "faults.vehicle_every": 2, "faults.length": 1}
WAYS = {
    "fedavg": ("asynchronous", {}),
    "trust": ("rank voting", {}),
    "gaussian": ("asynchronous gaussian", {}),
    "input noise": ("input noise", {}),
    "edge rounds": ("edge rounds", {}),
    "edge service": ("private edge service", {"edge.serve_after": 2}),
    "faults": ("moving", FAULTS),
}


class Killed(BaseException):
    """No handler of the run's sees it."""


@pytest.fixture(autouse=True)
def _every_round(monkeypatch):
    monkeypatch.setattr(checkpoints, "ALLOWANCE", 1e9)
    # The report is the same function of the other files in any run, and takes most of a tiny run's time.
    monkeypatch.setattr("roadfed.running.run_page", lambda folder: "")


def tiny(variant="moving", **overrides):
    return miniature(variant).overridden({"training.rounds": 4} | overrides)


def outcome(result):
    summary = result.summary | {"wall_seconds": None, "resumed_after": None}
    tables = result.rounds.drop(columns="wall_seconds"), result.updates, result.transfers, result.refusals
    files = {
        path.relative_to(result.folder): path.read_bytes()
        for path in [result.folder / "model.safetensors", *result.folder.glob("ledgers/*")]
    }
    return summary, [table.to_csv() for table in tables], files


def failing(patch, at, error):
    """From the `at`-th on, no file that is written reaches its name."""
    calls, replace = itertools.count(), os.replace

    def or_fail(draft, path):
        if "progress" not in str(path) and next(calls) >= at:
            raise error
        replace(draft, path)

    patch.setattr(os, "replace", or_fail)


def killed_at(write, scenario, out, **options):
    with pytest.MonkeyPatch.context() as patch:
        failing(patch, write, Killed())
        try:
            run(scenario, out, resume=True, **options)
        except Killed:
            return True
    return False


@pytest.mark.parametrize("way", WAYS)
def test_a_run_killed_at_any_write_and_resumed_is_the_unbroken_run(tmp_path, way):
    scenario = tiny(WAYS[way][0], **WAYS[way][1])
    unbroken, resumed_after = outcome(run(scenario, tmp_path / "whole")), set()
    # Each round writes a model and a checkpoint, and with privacy, ledgers. The results come last.
    for write in (0, 5, 15) if scenario.privacy.mechanism == "none" else (1, 12, 31):
        out = tmp_path / str(write)
        assert killed_at(write, scenario, out)
        if write in (5, 12):
            killed_at(2, scenario, out)
        result = run(scenario, out, resume=True)
        assert outcome(result) == unbroken
        resumed_after.update(result.summary["resumed_after"])
    assert len(resumed_after) >= 2


@pytest.mark.parametrize("way", ["fedavg", "trust", "edge rounds", "faults"])
def test_more_rounds_give_the_model_of_a_run_that_had_them_from_the_start(tmp_path, way):
    longer = tiny(WAYS[way][0], **WAYS[way][1])
    run(longer.overridden({"training.rounds": 2}), tmp_path / "a")
    assert outcome(run(longer, tmp_path / "a", resume=True)) == outcome(run(longer, tmp_path / "b"))
    assert "rounds = 4" in (tmp_path / "a/scenario.toml").read_text()


def test_more_rounds_bring_no_more_budget(tmp_path):
    scenario = tiny("gaussian", **{"privacy.participations": None})
    first = run(scenario, tmp_path)
    again = run(scenario.overridden({"training.rounds": 9}), tmp_path, resume=True)
    assert (again.summary["ending"], again.summary["rounds"]) == ("budget", 4)
    assert again.summary["epsilon"] == first.summary["epsilon"] <= 3
    assert again.summary["model_sha256"] == first.summary["model_sha256"]


def test_a_changed_scenario_is_refused_by_name_and_the_folder_is_left_alone(toy, toy_files, tmp_path):
    data, model = (shutil.copy(path.removesuffix(":build"), tmp_path) for path in toy_files.values())
    own = {"data__source": data, "model__name": f"{model}:build"}
    run(toy(**own), out := tmp_path / "out")
    before = {path: path.read_bytes() for path in out.iterdir()}

    def refusal(live=False, **changes):
        with pytest.raises(InputError) as raised:
            run(toy(**own | changes), out, resume=True, live=live)
        return str(raised.value)

    assert "seed was 1, and is now 2; training.epochs was 1, and is now 3." in refusal(
        seed=2, training__epochs=3, training__rounds=9
    )
    assert "training.rounds was 3, and is now 2" in refusal(training__rounds=2)
    assert "training.vehicles_per_round was unset, and is now 4" in refusal(training__vehicles_per_round=4)
    assert "can only go on in virtual time" in refusal(live=True)
    arrays = dict(np.load(data))
    np.savez(data, **arrays | {"x_train": arrays["x_train"] + 1})
    assert "the data changed" in refusal()
    (tmp_path / "toy.py").write_text((tmp_path / "toy.py").read_text().replace("ReLU", "Tanh"))
    assert 'model.name was "toy.py:build (' in refusal()
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_run_resumes_from_its_own_scenario_file_and_after_its_files_have_moved(toy, toy_files, tmp_path):
    whole = run(toy(training__rounds=5)).summary["model_sha256"]
    run(toy(), tmp_path / "a")
    run(Scenario.load(tmp_path / "a/scenario.toml", {"training.rounds": 4}), tmp_path / "a", resume=True)
    moved = toy(data__source=shutil.copy(toy_files["data.source"], tmp_path), training__rounds=5)
    result = run(moved, (tmp_path / "a").rename(tmp_path / "b"), resume=True)
    assert (result.summary["model_sha256"], result.summary["resumed_after"]) == (whole, [3, 4])


def test_a_damaged_or_later_checkpoint_is_refused(tmp_path):
    run(tiny(), tmp_path)
    path = tmp_path / "checkpoint.msgpack"
    whole, middle = path.read_bytes(), path.stat().st_size // 2
    for data, message in [
        (b"", "is damaged"),
        (whole[:-1], "is damaged"),
        (whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :], "is damaged"),
        (whole.replace(b"format_version\x01", b"format_version\x02", 1), "Upgrade roadfed"),
    ]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=message):
            run(tiny(), tmp_path, resume=True)


def test_only_a_run_is_resumed_and_only_by_one_process(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="no run to resume"):
        run(tiny(), tmp_path, resume=True)

    def second(_):
        with pytest.raises(InputError, match="Another run is using"):
            run(tiny(), tmp_path / "out", resume=True)

    assert run(tiny(), tmp_path / "out", on_round=second).summary["rounds"] == 4
    with pytest.raises(InputError, match="add --resume"):
        run(tiny(), tmp_path / "out")


def test_without_a_named_folder_the_last_one_is_resumed(tmp_path):
    for name in ("city-2", "city-10", "city-centre-11"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "checkpoint.msgpack").touch()
    assert RunFolder(tmp_path / "city", numbered=True, resume=True).path.name == "city-10"


def charges(folder):
    return {path.name: len(json.loads(path.read_text())["charges"]) for path in folder.glob("*.json")}


@pytest.mark.parametrize("variant", ["gaussian", "input noise"])
def test_ledgers_that_outlast_runs_never_shrink_and_stay_out_of_the_run_folder(
    tmp_path, monkeypatch, variant
):
    def scenario(folder):
        return tiny(variant, **{"privacy.ledger": tmp_path / folder})

    whole = run(scenario("first"), tmp_path / "whole")
    # With no checkpoint but the first, the ledgers get far ahead of it.
    monkeypatch.setattr(checkpoints, "ALLOWANCE", -1e9)
    assert killed_at(22, scenario("second"), tmp_path / "out")
    spent, seen = charges(tmp_path / "second"), []
    assert max(spent.values()) > 1
    result = run(
        scenario("second"),
        tmp_path / "out",
        resume=True,
        on_round=lambda _: seen.append(charges(tmp_path / "second")),
    )
    assert all(now[name] >= count for now in seen for name, count in spent.items())
    assert outcome(result) == outcome(whole)
    assert seen[-1] == charges(tmp_path / "first")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "out").iterdir())
    assert not any(path.read_bytes() in stored for path in (tmp_path / "second").glob("*.safetensors"))


def test_a_run_whose_ledgers_another_has_used_since_is_not_resumed(tmp_path):
    scenario = tiny("gaussian", **{"privacy.ledger": tmp_path / "ledgers", "training.rounds": 2})
    assert killed_at(8, scenario, tmp_path / "out")
    run(scenario)
    with pytest.raises(InputError, match="Another run has used the ledgers"):
        run(scenario, tmp_path / "out", resume=True)


@pytest.mark.parametrize(("write", "goes_on_from"), [(6, "round 2"), (13, "round 4")])
def test_a_full_disk_is_named_and_leaves_the_last_checkpoint(tmp_path, write, goes_on_from):
    with pytest.MonkeyPatch.context() as patch:
        failing(patch, write, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
        result, error = attempt(tiny(), RunFolder(tmp_path / "out"), Where(), None)
    assert result.failed and error.errno == errno.ENOSPC
    assert f"cannot write {tmp_path / 'out'}" in result.summary["message"]
    assert result.summary["message"].endswith(
        f"No space left on device. With --resume, it goes on from {goes_on_from}."
    )
    assert not list((tmp_path / "out").glob(".*.part"))
    assert outcome(run(tiny(), tmp_path / "out", resume=True)) == outcome(run(tiny(), tmp_path / "whole"))


def test_a_folder_that_cannot_be_written_is_refused_before_any_training(tmp_path):
    rounds = []
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="Cannot write .*Read-only"):
        failing(patch, 0, OSError(errno.EROFS, os.strerror(errno.EROFS)))
        run(tiny(), tmp_path, on_round=rounds.append)
    assert not rounds
    assert run(tiny(), tmp_path).summary["rounds"] == 4


def test_an_exception_in_a_users_model_is_named_and_the_run_goes_on_once_its_cause_is_gone(toy, tmp_path):
    (tmp_path / "m.py").write_text(
        textwrap.dedent(f"""
        import os
        from torch import nn

        class Moody(nn.Linear):
            def forward(self, x):
                if os.path.exists({str(tmp_path / "cause")!r}):
                    raise MemoryError("not today")
                return super().forward(x)

        def build(shape, outputs):
            return Moody(shape[0], outputs)
        """)
    )
    scenario = toy(model__name=f"{tmp_path / 'm.py'}:build", training__rounds=4)
    with pytest.raises(MemoryError):
        run(
            scenario, tmp_path / "out", on_round=lambda done: done.round == 2 and (tmp_path / "cause").touch()
        )
    message = json.loads((tmp_path / "out/summary.json").read_text())["message"]
    assert f"not today ({tmp_path / 'm.py'}, line 8). With --resume, it goes on from round 2." in message
    (tmp_path / "cause").unlink()
    assert outcome(run(scenario, tmp_path / "out", resume=True)) == outcome(run(scenario, tmp_path / "whole"))


@pytest.mark.parametrize("scale", ["1e30", "float('nan')"])
def test_a_diverging_model_is_named_and_the_last_finite_one_is_kept(toy, tmp_path, scale):
    (tmp_path / "a.py").write_text(
        textwrap.dedent(f"""
        from roadfed import FedAvg

        class Explodes(FedAvg):
            def local_steps(self, tasks):
                scale = {scale} if tasks[0].round > 2 else 1
                return [{{k: v * scale for k, v in own.items()}} for own in super().local_steps(tasks)]
        """)
    )
    scenario = toy(training__algorithm=f"{tmp_path / 'a.py'}:Explodes", training__rounds=5)
    result = run(scenario, tmp_path / "out")
    assert result.failed and result.summary["ending"] == "diverged"
    assert "round 3 and all after it gave NaN or infinity" in result.summary["message"]
    assert result.summary["model_sha256"] == run(toy(training__rounds=2)).summary["model_sha256"]
    assert pd.read_csv(tmp_path / "out/refusals.csv")["reason"].unique().tolist() == ["invalid"]


def test_checkpoints_keep_to_their_share_of_the_time(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "ALLOWANCE", 0.1)
    now, written = [0.0], []

    def write(checkpoint, folder):
        now[0] += 1
        written.append(now[0])

    class Cast:
        fixtures = {}  # noqa: RUF012

    monkeypatch.setattr(checkpoints.Checkpoint, "write", write)
    keeper = checkpoints.Checkpointer(tmp_path, checkpoints.Checkpoint("", "", None), Cast, lambda: now[0])
    while now[0] < 1000:
        keeper.offer(Journal(), None, force=False)
        now[0] += 5
    assert len(written) == pytest.approx(0.02 * 1000, abs=1)
    assert max(np.diff(written)) <= 56


@pytest.mark.parametrize("live", [False, True])
def test_a_missing_or_damaged_ledger_stops_the_resuming(tmp_path, live):
    scenario = tiny("gaussian", **{"training.rounds": 1, "radio.kind": "ideal"})
    run(scenario, tmp_path, live=live)
    ledger = next(tmp_path.glob("ledgers/*.json"))
    ledger.write_text("x" * 5000)
    with pytest.raises(InputError, match="is damaged"):
        run(scenario, tmp_path, live=live, resume=True)
    ledger.unlink()
    with pytest.raises(InputError, match="is missing, or older"):
        run(scenario, tmp_path, live=live, resume=True)


def test_a_resumed_run_that_stops_sooner_still_reports_all_that_was_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "ALLOWANCE", -1e9)

    def epsilon_when_stopped_at(round):
        def stop(done):
            if done.round == round:
                raise KeyboardInterrupt

        return attempt(tiny("gaussian"), RunFolder(tmp_path, resume=True), Where(), stop)[0].summary[
            "epsilon"
        ]

    assert epsilon_when_stopped_at(3) == epsilon_when_stopped_at(1) > 2


def test_other_initial_weights_or_a_rescaled_table_are_refused(tmp_path):
    table = pd.DataFrame({"x": np.arange(99) % 7, "y": np.arange(99) % 7 * 2.5})
    table.to_csv(tmp_path / "t.csv", index=False)
    own = {"data.source": tmp_path / "t.csv", "data.target": "y", "model.name": "mlp", "training.rounds": 1}
    run(Scenario.load("parked", own), tmp_path / "first")
    run(second := Scenario.load("parked", own | {"model.weights": tmp_path / "first"}), tmp_path / "second")
    run(Scenario.load("parked", own | {"training.rounds": 2}), tmp_path / "first", resume=True)
    with pytest.raises(InputError, match="the initial weights changed"):
        run(second, tmp_path / "second", resume=True)
    table.assign(y=table["y"] * 1024).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="scales changed"):
        run(second, tmp_path / "second", resume=True)
