from pathlib import Path

import numpy as np
import pytest

from roadfed import InputError, Scenario
from scenarios import catalogue


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[training]\nround = 3", "a.toml: training.round is not a setting. Did you mean training.rounds?"),
        ("rounds = 3", "Did you mean training.rounds?"),
        ("[rsu]\ncount = 3", "Did you mean rsus.count?"),
        ("[weather]\nfog = 3", "The sections are data, model"),
        ("model = 'mlp'", "Choose from model.name, model.weights."),
        ("[training]\nrounds = 0", "training.rounds = 0 should be greater than or equal to 1."),
        ("[training]\nrounds = 2.5", "training.rounds = 2.5 should be a valid integer"),
        ("[training]\nrounds = true", "should not be true or false."),
        ("[training]\ndeadline = nan", "training.deadline = nan"),
        ("[training]\ntarget_accuracy = 98", "should be less than or equal to 1."),
        ("[model]\nname = 'lenet'", 'model.name = "lenet" is not known. Did you mean lenet5?'),
        ("[mobility]\nkind = 'trace'", "needs mobility.path"),
        ("[mobility]\npath = 'fcd.xml'", 'only read with mobility.kind = "trace"'),
        ("[rsus]\ncount = 3\npositions = 'a.csv'", "both set"),
        ("[training\n", "not valid TOML"),
        ("seed = 1\nseed = 2", "not valid TOML"),
    ],
)
def test_a_bad_scenario_gets_one_clear_message(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError) as refusal:
        Scenario.load(tmp_path / "a.toml")
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_paths_are_relative_to_where_they_were_written(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.toml").write_text("[data]\nsource = 'd.npz'\n[model]\nname = 'm.py:build'")
    monkeypatch.chdir(tmp_path)
    scenario = Scenario.load("sub/a.toml", {"rsus.positions": Path("s.csv")})
    assert scenario.data.source == str(tmp_path / "sub/d.npz")
    assert scenario.model.name == f"{tmp_path / 'sub/m.py'}:build"
    assert scenario.rsus.positions == str(tmp_path / "s.csv")


def test_an_override_sets_aside_what_it_contradicts(tmp_path):
    (tmp_path / "a.toml").write_text("mobility = {kind = 'trace', path = 'f.xml'}\nrsus.positions = 's.csv'")
    scenario = Scenario.load(tmp_path / "a.toml", {"mobility.kind": "parked", "rsus": {"count": np.int64(2)}})
    assert (scenario.mobility.path, scenario.rsus.positions, scenario.rsus.count) == (None, None, 2)
    assert Scenario.load("city", {"training.vehicles_per_round": None}).training.vehicles_per_round is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_a_windows_editor_reads_the_same(tmp_path, encoding):
    (tmp_path / "a.toml").write_bytes("seed = 1e1\r\n[data]\r\nsource = 'città.npz'\r\n".encode(encoding))
    scenario = Scenario.load(tmp_path / "a.toml")
    assert (scenario.seed, Path(scenario.data.source).name) == (10, "città.npz")


def test_letter_case_and_quoted_numbers_do_not_matter():
    typed = {"data.source": "MNIST", "data.partition": "IID", "model.name": "LeNet5", "training.rounds": "7"}
    assert Scenario.load("city", typed) == Scenario.load(
        "city", {"data.source": "mnist", "training.rounds": 7}
    )


@pytest.mark.parametrize("name", catalogue.built_in())
def test_a_scenario_reads_back_from_its_own_toml(tmp_path, name):
    scenario = Scenario.load(name, {"data.source": 'odd "name"\n[x].npz'})
    (tmp_path / "a.toml").write_text(scenario.toml())
    assert Scenario.load(tmp_path / "a.toml") == scenario
