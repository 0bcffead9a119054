import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from roadfed import cli

ROADFED = str(Path(sys.executable).with_name("roadfed"))


@pytest.fixture
def roadfed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    before = signal.getsignal(signal.SIGTERM)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["roadfed", *arguments])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, *capsys.readouterr()

    yield call
    signal.signal(signal.SIGTERM, before)


@pytest.fixture
def toy_file(toy, tmp_path):
    (tmp_path / "toy.toml").write_text(toy().toml())
    return str(tmp_path / "toy.toml")


def test_from_the_list_to_an_edited_scenario(roadfed, tmp_path):
    assert "city " in roadfed("scenarios")[1]
    assert roadfed("init", "city")[0] == 0
    (tmp_path / "city.toml").write_text(
        (tmp_path / "city.toml").read_text().replace("count = 20", "count = 7")
    )
    assert roadfed("init", "city")[0] == 2
    figures = json.loads(roadfed("check", "city.toml", "--json", "--set", "fleet.vehicles=50")[1])
    assert (figures["vehicles"], figures["rsus"], figures["train_samples"], figures["test_samples"]) == (
        50,
        7,
        5500,
        1000,
    )
    assert "20 RSUs cover" in roadfed("check", "city")[1]


def test_runs_get_plain_lines_and_folders_of_their_own(roadfed, toy_file, tmp_path):
    status, out, _ = roadfed("run", toy_file)
    assert status == 0
    assert [line[:9] for line in out.splitlines()[:3]] == ["round 1/3", "round 2/3", "round 3/3"]
    assert "\x1b" not in out
    _, out, err = roadfed("run", toy_file, "--json", "--set", "training.learning_rate=.1")
    assert json.loads(out) == json.loads((tmp_path / "runs/toy-2/summary.json").read_text())
    assert "round 3/3" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["citty"], "Did you mean city?"),
        (["city", "--set", "rounds"], "KEY=VALUE"),
        (["city", "--set", "training.round=3"], "Did you mean training.rounds?"),
        (["city", "--set", "training.momentum=1"], "should be less than 1"),
        (["city", "--set", "data.source=absent.npz"], "absent.npz does not exist"),
        (["city", "--set", "model.name=absent.py:build"], "absent.py: no such file"),
        (["city", "--set", "rsus.positions=absent.csv"], "absent.csv: No such file"),
        (
            ["city", "--set", "mobility.kind=trace", "--set", "mobility.path=absent.xml"],
            "absent.xml: No such file",
        ),
        (["city", "--set", "rsus.positions=far.csv"], "No vehicle ever comes within 330 m of an RSU"),
        (["city", "--set", "data.validation=0", "--set", "training.target_accuracy=0.9"], "data.validation"),
        (["city", "--live", "--broker", "http://x"], "mqtt://host:port"),
    ],
)
def test_bad_input_gets_one_line_status_2_and_no_folder(roadfed, tmp_path, arguments, message):
    (tmp_path / "far.csv").write_text("x,y\n90000,90000\n")
    status, out, err = roadfed("run", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not (tmp_path / "runs").exists()


def test_a_run_that_learns_nothing_has_status_1(roadfed, toy_file):
    status, _, err = roadfed("run", toy_file, "--set", "training.deadline=0.01")
    assert status == 1
    assert "No update was accepted" in err


def test_a_terminal_gets_a_progress_bar(toy_file, tmp_path):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [ROADFED, "run", toy_file], cwd=tmp_path, stdout=theirs, env=os.environ | {"TERM": "xterm"}
    ):
        shown = b""
        while b"report.html" not in shown:
            shown += os.read(ours, 65536)
    for end in (ours, theirs):
        os.close(end)
    assert all(part in shown.decode() for part in ("round 3/3", "━", "accuracy", "simulated"))


@pytest.mark.parametrize(("how", "options"), [(signal.SIGINT, ["--live"]), (signal.SIGTERM, [])])
def test_a_signal_leaves_a_whole_run_folder(toy_file, tmp_path, how, options):
    command = [ROADFED, "run", toy_file, "--out", "out", "--set", "training.rounds=1e6", *options]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()
        process.send_signal(how)
        _, err = process.communicate(timeout=60)
    rounds = len(pd.read_csv(tmp_path / "out/rounds.csv"))
    assert process.returncode == 1
    assert err.startswith(f"Interrupted after {rounds} of 1000000 rounds. With --resume, it goes on from ")
    assert rounds > 0


def test_help_loads_no_heavy_library():
    code = "import sys, roadfed.cli; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_file_that_shadows_one_of_our_packages_is_named(tmp_path):
    (tmp_path / "scenarios.py").touch()
    done = subprocess.run(
        [sys.executable, "-c", "import roadfed"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "scenarios.py hides roadfed's own package" in done.stderr


def test_tune_then_run_then_predict_then_audit(roadfed, toy_file, toy_files, tmp_path):
    private = [
        toy_file,
        "--set=privacy.mechanism=gaussian",
        "--set=fleet.vehicles=3",
        "--set=training.rounds=2",
    ]
    tuning = ["tune", *private, "--set=tune.episodes=20", "--out", "agents/p.json", "--json"]
    assert json.loads(roadfed(*tuning)[1])["levels"][-1] == 3
    assert "cumulative reward" in (tmp_path / "agents/p.json.html").read_text()
    assert roadfed(*tuning)[0] == 2
    status, out, _ = roadfed("run", *private, "--set=privacy.policy=agents/p.json", "--out", "run")
    assert (status, "Privacy   epsilon 3 and delta 1e-05" in out, "alarms" in out) == (0, True, True)
    lines = roadfed("predict", "run", toy_files["data.source"])[1].splitlines()
    assert (lines[0], len(lines)) == ("record,prediction,probability", 201)
    assert len(json.loads(roadfed("predict", "run", toy_files["data.source"], "--json")[1])) == 200
    status, out, _ = roadfed("audit", *private, "--canaries=100")
    assert (status, out.count("at 1% false positives")) == (0, 2)
    assert roadfed("audit", *private, "--shadows=3")[0] == 2
