"""The manual's commands, code, settings and links."""

import json
import re
import runpy
import shlex
from pathlib import Path

import jsonschema
import pytest
import tomlkit
import typer.main
from typer.testing import CliRunner

from roadfed import Scenario, reference, run
from roadfed.cli import app
from roadfed.field.inventory import parse_inventory
from scenarios import catalogue
from vehicle_obu.calibrated import Calibration

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# These need other machines or a user's own files, or take minutes. Their arguments are only parsed.
NOT_RUN = (
    r"--testbed|--broker|--scheduler|--rsu|lab\b|\.csv|\.npz|board\.toml|policy|completion"
    r"|timing|reproduce|watch|tune|audit|serve_after|report runs/|report study"
)
SHORT = ["--set", "training.rounds=1", "--set", "data.samples_per_vehicle=20"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    found = (re.match(r"\s*(?:\w+=\S+ )?roadfed (.*?)(?: [&>].*)?$", line) for line in lines)
    return [shlex.split(command[1], comments=True) for command in found if command]


def test_the_settings_reference_and_the_schema_are_up_to_date():
    assert (ROOT / "docs/settings.md").read_text() == reference.page(), "Run make docs."
    assert json.loads((ROOT / "docs/scenario.schema.json").read_text()) == reference.schema()
    assert "| `training.momentum` | `0` | ≥ 0, < 1 |" in reference.page()


def test_the_schema_takes_the_built_in_scenarios_and_refuses_slips():
    validator = jsonschema.Draft202012Validator(reference.schema())
    for path in catalogue.built_in().values():
        validator.validate(tomlkit.parse(path.read_text()).unwrap())
    for slip in ({"training": {"round": 3}}, {"training": {"rounds": 0}}, {"radio": {"range": "far"}}):
        assert not validator.is_valid(slip)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for arguments in commands(page):
        if re.search(NOT_RUN, " ".join(arguments)):
            command, rest = typer.main.get_command(app), arguments
            while hasattr(command, "commands"):
                command, rest = command.commands[rest[0]], rest[1:]
            assert command.make_context("roadfed", list(rest)).params
        else:
            done = CliRunner().invoke(app, arguments + SHORT * (arguments[0] in ("run", "sweep")))
            assert done.exit_code == 0, (arguments, done.output, done.exception)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")])
def test_the_toml_examples_load(page, tmp_path):
    for text in blocks(page, "toml"):
        (file := tmp_path / "example.toml").write_text(text)
        if "[machines." in text:
            assert parse_inventory(text, file).machines
        elif "[device]" in text:
            assert Calibration.model_validate(tomlkit.parse(text).unwrap()).link
        else:
            assert Scenario.load(file) != Scenario()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") and "plugins" not in page])
def test_the_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    load = Scenario.load
    monkeypatch.setattr(
        Scenario, "load", lambda name, more=None: load(name, {**(more or {}), "training.rounds": 1})
    )
    names = {}
    for code in blocks(page, "python"):
        exec(code, names)
    assert capsys.readouterr().out or any(tmp_path.iterdir()) or "result" in names


def test_the_plugin_examples_run_together(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("\n".join(blocks("docs/plugins.md", "python")))
    names = {
        "model.name": "build",
        "training.step": "FedProx",
        "training.metric": "top_2",
        "training.selection": "longest_stay",
        "training.algorithm": "HalfStep",
        "attack.kind": "Noise",
        "defence.kind": "NormBound",
        "mobility.kind": "one_road",
        "radio.kind": "stepped",
    }
    settings = {key: f"{file}:{name}" for key, name in names.items()}
    settings |= {"mobility.duration": 100, "training.rounds": 3, "attack.share": 0.2}
    summary = run(Scenario.load("city", settings)).summary
    assert summary["updates_lost_by_fate"]["distrusted"] > 0
    assert summary["metric"] > summary["accuracy"] > 0.6


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("rush_hour", r"rush-hour: \d\d\.\d% after \d+ s\nnight: .*report.html"),
        ("clients_per_rsu", r"\n +1 +0\.\d+ .*\n +20 +\d\.\d+ "),
        ("defences", r" none +0\.[0-4].* median +0\.[7-9].* trust +0\.[7-9]"),
        ("privacy_curve", r"0\.\d+\n *0\.[45]\d* +0\.\d+\n *[23]\.\d+ +0\.9"),
        ("fedprox", r"FedAvg: [4-9]\d\.\d%\nFedProx: [4-9]\d\.\d%"),
        ("own_model", r"round 5: [89]\d\.\d%.*accepted"),
    ],
)
def test_the_example_scripts_run(script, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / f"scenarios/examples/{script}.py"), run_name="__main__")
    assert re.search(expected, capsys.readouterr().out, re.DOTALL)


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_to_a_file_and_a_heading(page):
    text = re.sub(r"```.*?```", "", (ROOT / page).read_text(), flags=re.DOTALL)
    for target in re.findall(r"]\((?!https?:)([^)]+)\)", text):
        file, _, anchor = target.partition("#")
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings], (
                target
            )
