"""`roadfed reproduce`, on a few shrunken digits."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from broker import mosquitto
from learning.data import SAMPLE
from roadfed import InputError, Scenario, run, tuning
from roadfed.papers import feddiscrete, rlafl, rlafl_timing
from roadfed.papers.commands import app
from roadfed.papers.reproducing import PAPERS
from roadfed.papers.study import Study
from tests.roadfed.test_report import opened, plotted

PRINTED = "FedDiscrete as printed"


def reproduce(paper, out, settings, *options):
    overrides = [f"--set={key}={value}" for key, value in settings.items()]
    before = signal.getsignal(signal.SIGTERM)
    try:
        arguments = [paper, "--out", str(out), "--jobs=1", "--json", *overrides, *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)
    finally:
        signal.signal(signal.SIGTERM, before)


def compared(out):
    table = pd.read_csv(out / "comparison.csv", index_col="claim", dtype={"published": str, "interval": str})
    return table.fillna(dict.fromkeys(("source", "published", "interval"), ""))


def published(out):
    return compared(out).query("published != ''")["published"].to_dict()


def stamps(out):
    kept = [*out.glob("sweep/runs/*/summary.json"), *out.glob("agent/*"), *out.glob("timing/*")]
    return {file: file.stat().st_mtime_ns for file in kept}


@pytest.fixture(scope="module", autouse=True)
def _less_work():
    """What no setting shrinks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rlafl, "EPSILONS", (78, 784))
        patch.setattr(tuning, "LEAST_CALIBRATION", 2)
        yield


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    with np.load(SAMPLE) as sample:
        small = {
            name: (own[:, 2:26:2, 2:26:2] if own.ndim > 1 else own)[: 300 if "train" in name else 100]
            for name, own in sample.items()
        }
    np.savez(folder / "digits.npz", **small)
    (folder / "small.py").write_text(
        "from torch import nn\n"
        "def build(shape, outputs):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(144, 200), nn.ReLU(), nn.Linear(200, outputs))\n"
    )
    return folder


@pytest.fixture(scope="module")
def flipping(digits, tmp_path_factory):
    out = tmp_path_factory.mktemp("feddiscrete")
    settings = {
        "data.source": digits / "digits.npz",
        "model.name": f"{digits / 'small.py'}:build",
        "training.rounds": 2,
    }
    assert reproduce("feddiscrete", out, settings, "--seeds=2").exit_code == 0
    return out, settings


@pytest.fixture(scope="module")
def private(digits, tmp_path_factory):
    """On a machine that lacks Mosquitto."""
    out = tmp_path_factory.mktemp("rlafl")
    settings = {
        "data.source": digits / "digits.npz",
        "data.public": 30,
        "fleet.vehicles": 2,
        "training.rounds": 2,
        "tune.episodes": 20,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mosquitto.shutil, "which", lambda *_, **__: None)
        result = reproduce("rlafl", out, settings, "--quick")
    assert result.exit_code == 0
    return out, settings, json.loads(result.stdout)


def test_feddiscretes_published_values_stand_only_beside_its_own_defence(flipping):
    assert published(flipping[0]) == {
        f"Accuracy %; IID, 10% flipping; {PRINTED}": "96.61",
        f"Accuracy %; IID, 20% flipping; {PRINTED}": "94.17",
        f"Accuracy %; IID, 50% flipping; {PRINTED}": "88.34",
        f"Accuracy %; non-IID, 50% flipping; {PRINTED}": "78.99",
        f"Attack success %; IID, 10% flipping; {PRINTED}": "about 1.09",
        f"Attack success %; IID, 20% flipping; {PRINTED}": "about 1.09",
    }
    notes = compared(flipping[0]).query("published != ''")["note"]
    assert notes.str.contains("Changed with --set: .* not like for like").all()
    assert notes.str.contains("data set is not identified").tolist() == [0, 0, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("column", "method"),
    [
        (PRINTED, {"defence.kind": "feddiscrete"}),
        ("Our trust", {"defence.kind": "trust"}),
        (
            "Undefended FedAvg",
            {
                "training": {"algorithm": "fedavg", "learning_rate": 0.03, "decay": 0.95, "batch_size": 32},
                "training.weight_decay": 0,
                "defence.kind": "none",
            },
        ),
    ],
)
def test_ours_is_what_the_same_scenario_gives_when_run_alone(flipping, column, method):
    (out, settings), case = flipping, {"attack.share": 0.2, "data.partition": "iid"}
    alone = [run(Scenario.load("feddiscrete", settings | method | case | {"seed": seed})) for seed in (1, 2)]
    for claim, values in {
        "Accuracy %; IID, 20% flipping": [100 * own.summary["accuracy"] for own in alone],
        "Attack success %; IID, 20% flipping": [100 * own.summary["attack_success_rate"] for own in alone],
        "Recall %; class 7": [100 * own.classes["recall"][7] for own in alone],
    }.items():
        row = compared(out).loc[f"{claim}; {column}"]
        assert row["ours"] == pytest.approx(np.mean(values), abs=1e-3)
        assert row["interval"] == f"{min(values):.2f} to {max(values):.2f}"
    curve = pd.read_csv(out / "figures/accuracy-by-round-iid-20.csv").query("method == @column")
    assert curve["mean"].tolist() == pytest.approx(sum(own.rounds["accuracy"] for own in alone) / 2)


def test_upload_sizes_are_those_of_the_models_edges(flipping):
    ours, edges = compared(flipping[0])["ours"], 144 * 200
    assert ours["Upload; float32 weights; MB"] == pytest.approx(4e-6 * (edges + 2210), rel=0.01)
    # 15 bits tell 28,800 edges apart, and 11 bits the last layer's 2,000.
    assert ours["Upload; exact ranks; MB"] == pytest.approx((15 * edges + 11 * 2000) / 8e6, rel=0.01)
    assert ours["Upload; 8-bit ranks; % of float32"] == pytest.approx(25, abs=1)


def test_the_page_opens_offline_and_shows_what_the_files_hold(flipping):
    out = flipping[0]
    points = pd.read_csv(out / "figures/accuracy-by-share-iid.csv").query("method == 'Our trust'")
    row = compared(out).loc[f"Accuracy %; IID, 20% flipping; {PRINTED}"]
    with opened(out / "report.html") as page:
        assert plotted(page, "accuracy-by-share-iid", 1)["y"] == pytest.approx(points["mean"].tolist())
        assert plotted(page, "accuracy-by-share-iid", 3)["y"] == pytest.approx([0.9661, 0.9417, 0.8834])
        shown = page.locator("tr", has_text="IID, 20% flipping").first.inner_text()
        assert re.search(rf"94.17\s+{row['ours']:.2f}\W+{row['interval']}", shown)
        assert page.locator(".js-plotly-plot").count() == len(list(out.glob("figures/*.csv")))


def test_a_second_command_runs_only_what_is_missing(flipping):
    out, settings = flipping
    table, lost = (out / "comparison.csv").read_bytes(), next(out.glob("sweep/runs/*/summary.json"))
    lost.unlink()
    before = stamps(out)
    assert reproduce("feddiscrete", out, settings, "--seeds=2").exit_code == 0
    assert stamps(out) == before | {lost: lost.stat().st_mtime_ns}
    assert (out / "comparison.csv").read_bytes() == table
    with pytest.raises(InputError, match="holds another reproduction"):
        reproduce("feddiscrete", out, settings, "--seeds=2", "--quick")


def test_rlafls_figures_come_from_its_runs_and_say_that_they_are_quick(private):
    out, settings, printed = private
    table = compared(out)
    assert published(out) == {
        "Accuracy %; round 10; Pixels, by relevance": "about 80",
        "Accuracy %; round 100; Pixels, by relevance": "up to 98",
    }
    assert "Ours stops at round 2." in table["note"].iloc[0]
    assert table["note"].str.startswith("Quick setting: not comparable").all()
    assert set(table["interval"]) == {""}
    assert [row["ours"] for row in printed["comparison"]] == pytest.approx(table["ours"].tolist())
    pixels = settings | {"model.name": "mlp", "training.batch_size": 16}
    equal = run(
        Scenario.load("rlafl", pixels | {"privacy.mechanism": "input-laplace", "privacy.epsilon": 784})
    )
    guided, ours = run(Scenario.load("rlafl", pixels)), table["ours"] / 100
    assert ours["Accuracy %; epsilon 784; Pixels, equal noise"] == pytest.approx(equal.summary["accuracy"])
    assert ours["Accuracy %; round 10; Pixels, by relevance"] == pytest.approx(guided.summary["accuracy"])
    cells = pd.read_csv(out / "figures/relevance.csv").pivot_table("mean", "row", "column")
    assert cells.to_numpy() == pytest.approx(guided.relevance["epsilon"].to_numpy().reshape(12, 12))
    rewards = json.loads((out / "agent/policy-1.json").read_text())["rewards"]
    last = table["ours"]["Cumulative reward; last 2 episodes; Our agent"]
    assert last == pytest.approx(np.mean(rewards[-2:]), abs=1e-4)


def test_timing_is_left_out_without_mosquitto_and_added_once_it_is_there(private, tmp_path, monkeypatch):
    first, settings, printed = private
    assert "Timing is left out. It needs Mosquitto" in printed["remarks"][-1]
    assert printed["remarks"][-1] in (first / "report.html").read_text()
    out = shutil.copytree(first, tmp_path / "out")
    before = stamps(out)
    monkeypatch.setattr(rlafl_timing, "QUICK_FLEETS", ((5,), (14,)))
    monkeypatch.setattr(rlafl_timing.timing, "SIZES", [("lenet5", "none")])
    assert reproduce("rlafl", out, settings, "--quick").exit_code == 0
    assert before.items() < stamps(out).items()
    rows = compared(out).filter(like="This machine", axis=0)
    assert rows["published"].to_dict() == {
        f"Seconds; {case}; This machine": value
        for case, value in {
            "a round, 200 clients on 20 boards": "15.28",
            "a round, 280 clients on 20 boards": "a sharp rise at 14 a board",
            "aggregation, 70 clients": "under 0.15",
            "aggregation, 280 clients": "under 0.25",
            "download, 0.25 MB": "milliseconds",
            "upload, 0.25 MB": "milliseconds",
        }.items()
    }
    assert rows["note"].str.contains("Other hardware").all()
    measured = pd.read_csv(out / "timing/measurements.csv").query("measure == 'aggregation'")["seconds"]
    # Only 70 clients were timed, and no other fleet's time may stand in.
    assert rows["ours"].iloc[:4].tolist() == pytest.approx(
        [np.nan, np.nan, measured.mean(), np.nan], rel=1e-4, nan_ok=True
    )


def test_a_failed_run_leaves_no_comparison(digits, tmp_path, monkeypatch):
    monkeypatch.setitem(feddiscrete.FLIPPING, "attack.share", (0.2,))
    # It passes the checks before the runs, and fails in each worker.
    (digits / "fragile.py").write_text(
        (digits / "small.py").read_text()
        + f"def fragile(*given):\n    assert __import__('os').getpid() == {os.getpid()}\n"
        + "    return build(*given)\n"
    )
    settings = {"data.source": digits / "digits.npz", "model.name": f"{digits / 'fragile.py'}:fragile"}
    result = reproduce("feddiscrete", tmp_path, settings | {"training.rounds": 1}, "--quick")
    assert result.exit_code == 1
    assert "runs failed, so nothing is compared" in result.stderr
    assert not (tmp_path / "comparison.csv").exists()


@pytest.mark.parametrize(
    ("paper", "settings", "message"),
    [
        ("rlaf", {}, "Did you mean rlafl?"),
        ("feddiscrete", {"defence.kind": "none"}, "defence.kind tells the cases"),
        ("rlafl", {"model.name": "lenet5"}, "model.name tells the cases"),
        ("rlafl", {"training.round": 3}, "Did you mean training.rounds?"),
        ("rlafl", {"data.source": "nowhere"}, "does not exist"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(paper, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        reproduce(paper, tmp_path / "out", settings, "--quick")
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="neither empty nor"):
        reproduce("rlafl", tmp_path, {}, "--quick")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report.html", "mine")]


def test_the_full_setting_is_the_papers_on_all_of_mnist(tmp_path):
    studies = {name: Study(paper, tmp_path, False, {}, 3, None) for name, paper in PAPERS.items()}
    cases = {name: [case for own in study.cases.values() for case in own] for name, study in studies.items()}
    assert {case.data.source for own in cases.values() for case in own} == {"mnist"}
    assert {(c.model.name, c.rsus.count, c.fleet.vehicles) for c in cases["feddiscrete"]} == {
        ("conv2", 5, 10)
    }
    assert {(c.fleet.vehicles, c.training.rounds) for c in studies["rlafl"].cases["rounds-pixels"]} == {
        (10, 100)
    }


def test_the_command_imports_nothing_heavy():
    code = "import sys, roadfed.papers.commands; print({'torch', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
