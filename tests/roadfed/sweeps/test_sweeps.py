"""Whole sweeps, on real processes and a real Dask scheduler."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from torch import nn
from typer.testing import CliRunner

import roadfed
from roadfed import InputError, Scenario, run
from roadfed.sweeps import cluster
from roadfed.sweeps.commands import app
from roadfed.sweeps.sweeping import sweep

ROOT = Path(__file__).resolve().parents[3]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
COMMAND = [sys.executable, "-c", "from roadfed.sweeps.commands import app; app()"]
VARY = {("attack.kind", "attack.share"): [("none", 0), ("sign-flip", 0.3)]}
OPTIONS = ["--vary", "attack.kind,attack.share=[none,0],[sign-flip,0.3]", "--seeds", "2"]
# The toy model, with a fate that a file beside it decides.
PLUGIN = """
import os, signal, time
from pathlib import Path
from torch import nn

def build(shape, outputs):
    print("building")
    return nn.Sequential(nn.Linear(shape[0], 64), nn.ReLU(), nn.Linear(64, outputs))

def killed_once(shape, outputs):
    try:
        Path(__file__).with_name("killed").touch(exist_ok=False)
    except FileExistsError:
        return build(shape, outputs)
    os.kill(os.getpid(), signal.SIGKILL)

def deadly(shape, outputs):
    os.kill(os.getpid(), signal.SIGKILL)

def raises(shape, outputs):
    if not Path(__file__).with_name("mended").exists():
        raise RuntimeError("not yet")
    return build(shape, outputs)

def hangs(shape, outputs):
    if not Path(__file__).with_name("mended").exists():
        Path(__file__).with_name(f"pid-{os.getpid()}").touch()
        time.sleep(60)
    return build(shape, outputs)
"""


@pytest.fixture(scope="module")
def client():
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=quiet,
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def settings(toy_files):
    return toy_files | {"training.rounds": 2}


@pytest.fixture
def scenario(settings):
    return Scenario.load("parked", settings)


@pytest.fixture
def models(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return lambda *names: [f"{tmp_path / 'mine.py'}:{name}" for name in names]


@pytest.fixture(autouse=True)
def _own_sigterm():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


def arguments(settings, out, *more):
    return ["parked", "--out", str(out), *(f"--set={key}={own}" for key, own in settings.items()), *more]


def rows(folder):
    with (folder / "sweep.csv").open() as file:
        return [row | {"wall_seconds": None} for row in csv.DictReader(file)]


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_rows_are_those_of_plain_runs_serially_with_two_jobs_and_on_dask(
    scenario, settings, client, tmp_path
):
    result = sweep(scenario, VARY, 2, tmp_path / "serial")
    for name, how in (("jobs", "--jobs=2"), ("dask", f"--scheduler={client.scheduler.address}")):
        done = CliRunner().invoke(app, arguments(settings, tmp_path / name, *OPTIONS, how))
        assert done.exit_code == 0, done.output
        assert rows(tmp_path / name) == rows(tmp_path / "serial")
    first = result.means.iloc[0]
    assert f"{100 * first.accuracy_mean:.2f} +- " in done.stdout.splitlines()[1]

    plain = run(scenario.overridden({"attack.kind": "sign-flip", "attack.share": 0.3, "seed": 2}))
    last = result.runs.iloc[-1]
    assert list(last.index[:5]) == ["attack.kind", "attack.share", "seed", "folder", "status"]
    assert (last.model_sha256, last.status) == (plain.summary["model_sha256"], "done")
    assert result.runs.model_sha256.nunique() == 4
    rounds = result.rounds.query("`attack.kind` == 'sign-flip' and seed == 2")
    assert rounds.loss.tolist() == plain.rounds.loss.tolist()
    kept = {path.name for path in (tmp_path / "dask" / last.folder).iterdir()}
    assert {"scenario.toml", "summary.json", "model.safetensors", "updates.csv"} <= kept
    assert "report.html" not in kept
    manifest = json.loads((tmp_path / "dask/sweep.json").read_text())
    assert (manifest["format_version"], manifest["vary"]) == (1, ["attack.kind", "attack.share"])


def test_a_sweep_goes_on_with_more_seeds_and_values_and_tries_failures_again(
    scenario, client, models, tmp_path
):
    out, ran = tmp_path / "out", []

    def again(vary, seeds):
        ran.clear()
        return sweep(scenario, {"model.name": vary}, seeds, out, scheduler=client, on_run=ran.append)

    first = again(models("build", "raises"), 1)
    assert (first.failed, first.runs.status.tolist()) == (1, ["done", "failed"])
    assert "RuntimeError: not yet" in first.runs.message[1]
    assert "Traceback" in (out / first.runs.folder[1] / "failure.txt").read_text()
    (tmp_path / "mended").touch()
    second = again([*models("raises", "build"), "mlp"], 2)
    assert (second.failed, len(ran), second.means.n.tolist()) == (0, 5, [2, 2, 2])
    assert second.runs.wall_seconds[2] == first.runs.wall_seconds[0]
    assert not list(out.rglob("failure.txt"))
    pd.testing.assert_frame_equal(again([*models("raises", "build"), "mlp"], 2).runs, second.runs)
    assert not ran
    with pytest.raises(InputError, match="training.rounds was 2 and is now 3"):
        sweep(scenario.overridden({"training.rounds": 3}), {"model.name": ["mlp"]}, out=out)


def test_a_folder_is_refused_while_in_use_and_for_a_namesake_of_its_model(scenario, client, tmp_path):
    def of_width(width):
        def build(shape, outputs):
            return nn.Sequential(nn.Linear(shape[0], width), nn.Linear(width, outputs))

        return scenario.overridden({"model.name": build})

    def intrude(_):
        with pytest.raises(InputError, match="Another sweep is using") as refusal:
            sweep(of_width(4), out=tmp_path)
        refusals.append(refusal)

    refusals = []
    assert not sweep(of_width(4), out=tmp_path, scheduler=client, on_run=intrude).failed
    assert not sweep(of_width(4), out=tmp_path, scheduler=client, on_run=intrude).failed
    assert len(refusals) == 1
    with pytest.raises(InputError, match="model.name was python:build"):
        sweep(of_width(8), out=tmp_path)


def test_bad_input_found_late_gets_its_row_as_text_and_exit_status_1(settings, client, tmp_path):
    more = ["--vary=data.target=,=1+1", f"--scheduler={client.scheduler.address}", "--json"]
    done = CliRunner().invoke(app, arguments(settings, tmp_path, *more))
    figures = json.loads(done.stdout)
    assert done.exit_code == figures["failed"] == 1
    assert [(row["data.target"], row["n"]) for row in figures["means"]] == [(None, 1), ("=1+1", 0)]
    assert "not a CSV table" in done.stderr
    assert [(row["data.target"], row["rounds"]) for row in rows(tmp_path)] == [("", "2"), ("'=1+1", "")]


def test_a_module_that_only_the_client_has_goes_along(scenario, client, models, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    result = sweep(scenario, {"model.name": [__import__("only_here").build]}, scheduler=client)
    assert (result.failed, result.folder, len(result.rounds)) == (0, None, 2)


def test_workers_with_other_code_or_files_are_refused_by_name(scenario, client, models, monkeypatch):
    (file,) = {name.rpartition(":")[0] for name in models("build")}
    with pytest.raises(InputError, match=f"127.0.0.1.* has another version of {file}"):
        cluster.Cluster(client, {file: "the digest of an edit"})
    with monkeypatch.context() as patch, pytest.raises(InputError, match=f"lacks {file}.gone"):
        patch.setattr(cluster, "Path", lambda _: Path(file))
        cluster.Cluster(client, {f"{file}.gone": None})
    monkeypatch.setattr(cluster, "build", lambda: "9.9+0")
    with pytest.raises(InputError, match=r"has roadfed .*, and this is 9.9\+0"):
        sweep(scenario, scheduler=client)


def test_killing_a_dask_worker_loses_no_run(scenario, client, models, tmp_path):
    before = set(client.nthreads())
    result = sweep(scenario, {"model.name": models("killed_once", "build")}, 2, scheduler=client)
    assert len(before - set(client.nthreads())) == 1
    assert result.runs.status.tolist() == ["done"] * 4
    assert result.runs.model_sha256[:2].tolist() == result.runs.model_sha256[2:].tolist()


def test_killing_a_process_loses_no_run_and_a_deadly_run_only_itself(scenario, models, tmp_path):
    result = sweep(scenario, {"model.name": models("deadly", "killed_once", "build")}, jobs=2)
    assert (tmp_path / "killed").exists()
    assert result.runs.status.tolist() == ["failed", "done", "done"]
    assert "worker died" in result.runs.message[0]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_worker_and_goes_on_where_it_was(settings, client, models, tmp_path, how):
    out = tmp_path / "out"
    line = arguments(settings, out, f"--vary=model.name={','.join(models('build', 'hangs'))}", "--json")
    with subprocess.Popen([*COMMAND, *line], env=ENVIRONMENT, stdout=subprocess.PIPE) as process:
        try:
            until(lambda: list(tmp_path.glob("pid-*")) and list(out.glob("runs/*/summary.json")))
            worker = psutil.Process(int(next(tmp_path.glob("pid-*")).name[4:]))
        finally:
            process.send_signal(how)
        assert process.wait(10) == (1 if how == signal.SIGTERM else -how)
        assert not psutil.wait_procs([worker], timeout=5)[1] or worker.status() == psutil.STATUS_ZOMBIE
        assert process.stdout.read() == b""
    (summary,) = (json.loads(path.read_text()) for path in out.glob("runs/*/summary.json"))
    (tmp_path / "mended").touch()
    done = CliRunner().invoke(app, [*line, f"--scheduler={client.scheduler.address}"])
    first, second = json.loads(done.stdout)["runs"]
    assert (first["wall_seconds"], second["status"]) == (summary["wall_seconds"], "done")


def test_the_manuals_script_needs_no_main_guard_and_runs_inside_an_event_loop(tmp_path):
    example = (ROOT / "docs/sweeps.md").read_text().partition("```python\n")[2].partition("```")[0]
    (tmp_path / "study.py").write_text(
        f"import asyncio\nasync def cell():\n    exec({example!r}, globals())\nasyncio.run(cell())\n"
    )
    done = subprocess.run([sys.executable, "study.py"], cwd=tmp_path, env=ENVIRONMENT, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    table = rows(tmp_path / "widths")
    assert {row["model.name"] for row in table} == {"python:build(width=16)", "python:build(width=64)"}
    assert len({row["model_sha256"] for row in table if row["status"] == "done"}) == 4


def test_a_run_that_stalls_counts_in_the_means_and_the_sweep_has_a_report(toy, tmp_path):
    study = roadfed.sweep(toy(), {"training.deadline": [0.001, 60]}, out=tmp_path)
    assert study.runs[["status", "ending"]].values.tolist() == [["done", "stalled"], ["done", "rounds"]]
    assert study.means["accuracy_mean"].tolist() == study.runs["accuracy"].tolist()
    assert "training.deadline" in (tmp_path / "report.html").read_text()
