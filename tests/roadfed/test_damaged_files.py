"""Every form of file that the fuzzer knows, damaged at random; and what the fuzzer has found."""

import importlib
import json
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from learning.errors import InputError
from roadfed import Scenario, run
from roadfed.predicting import predict

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).resolve().parents[2] / "benchmarks")
    forms, damage = map(importlib.import_module, ("forms", "damage"))
FORMS = forms.FORMS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FORMS)
def test_a_damaged_file_gives_finite_numbers_or_a_refusal(name, tmp_path):
    form = FORMS[name]
    valid = (path := form.written(tmp_path)).read_bytes()
    assert form.accepts(path)

    @settings(max_examples=6)
    @given(st.integers(0, len(valid)), st.binary(max_size=3), st.sampled_from([0, 1, 4, len(valid)]))
    def check(at, junk, cut):
        spliced = valid[:at] + junk + valid[at + cut :]
        for data in (spliced, damage.with_a_value_changed(valid, random.Random(spliced))):
            path.write_bytes(data)
            form.accepts(path)

    check()


def test_that_check_sees_a_nan_deep_in_a_result(tmp_path):
    form = forms.Form("a", None, lambda _: [{"x": np.array([1, np.nan])}], ())
    with pytest.raises(AssertionError):
        form.accepts(tmp_path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("table", "dry,99.943", "dry,1e39", 'line 2: y "1e39" is too far from the other values'),
        ("table", "51.1316", "1e300", 'line 2: speed "1e300" is beyond the limit of 1e.100'),
        ("iso-series", "J1,37\n", "J1,1e99\n", 'y "1e99" is too far from the other values'),
        ("byte-log", "636961 1000", "636961 1e30", "spans more than 30 years"),
        ("network", "-685000.0", "nan", "netOffset is not finite"),
        ("ns-2", "$node_(0) setdest", f"$node_({'9' * 5000}) setdest", "is not a plain setdest command"),
        ("scenario", "jetson-nano", "a" * 300, "File name too long"),
        ("ledger", '"level": 4.0', '"level": -4.0', "damaged, so what bus has spent is unknown"),
        ("ledger", '"level": 4.0', '"level": NaN', "damaged, so what bus has spent is unknown"),
        ("ledger", '"until": 1.0', '"until": 0', "damaged, so what bus has spent is unknown"),
        ("predict-summary.json", '"outputs"', '"output"', "summary.json is not as .*: outputs is missing"),
        ("predict-scenario.toml", "[model]", "[model", "scenario.toml is not valid TOML"),
        ("predict-scenario.toml", "[model]", "[mode]", "model.name is missing"),
        ("run-summary.json", '"bytes_down"', '"down"', "it has bytes_up without bytes_down"),
        ("run-summary.json", '"rounds": 2', '"rounds": "two"', "rounds should be a valid integer"),
        ("run-map.json", '"frames"', '"frame"', "map.json is not as the run wrote it: frames is missing"),
        ("run-vehicles.csv", "False", "maybe", 'attacker is "maybe" in line 2'),
        ("run-confusion.csv", "\n0,", "\n-7,", 'actual is "-7" in line 2'),
        ("run-updates.csv", "\n1,", "\n,", "round is empty in line 2"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_is_named(name, old, new, message, tmp_path):
    path = FORMS[name].written(tmp_path)
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        FORMS[name].read(path)


def test_a_recipe_with_a_blank_group_has_none(tmp_path):
    path = FORMS["series-recipe"].written(tmp_path)
    recipe = json.loads(path.read_text())
    recipe["layout"]["group"] = ""
    path.write_text(json.dumps(recipe))
    path.with_name("new.csv").write_text("when,y\n" + "".join(f"2024-01-13 00:0{n},5\n" for n in range(4)))
    assert FORMS["series-recipe"].read(path)[1].astype(str).to_numpy().tolist() == [
        ["2024-01-13 00:04:00", "10.0"]
    ]


def test_a_model_that_gives_nan_predicts_nothing(tmp_path):
    path = FORMS["predict-model.safetensors"].written(tmp_path)
    weights = safetensors.numpy.load(path.read_bytes())
    safetensors.numpy.save_file({name: np.full_like(own, np.nan) for name, own in weights.items()}, path)
    with pytest.raises(InputError, match="NaN or infinity for record 0"):
        predict(tmp_path, tmp_path / "new.npy")


def test_a_run_of_the_world_alone_has_no_model_to_ask(tmp_path):
    run(Scenario.load("parked", {"training.algorithm": "none"}), out=tmp_path)
    with pytest.raises(InputError, match="has no model"):
        predict(tmp_path, tmp_path / "new.npy")


def test_an_inventory_cannot_ask_for_any_number_of_vehicles(tmp_path):
    (path := tmp_path / "a.toml").write_text(
        "".join(f"[machines.m{n}]\nvehicles = 10000\n" for n in range(11))
    )
    with pytest.raises(InputError, match="limit of 100000 vehicles"):
        FORMS["inventory"].read(path)


@pytest.mark.parametrize("source", ["~nobody-at-all/city.toml", "a" * 300], ids=["no home", "too long"])
def test_a_path_that_the_system_cannot_look_up_is_bad_input(source):
    with pytest.raises(InputError, match=source[:20]):
        Scenario.load(source)
