"""What each format has stored opens whole today."""

import dataclasses
import json
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cloud.policy import Policy
from roadfed import Scenario, run
from roadfed.field.bundle import Bundle
from roadfed.predicting import predict
from roadfed.reports.writing import report

STORED = sorted((Path(__file__).parents[1] / "stored").glob("format-*"))


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize("name", ["trust", "agent", "live"])
def test_a_run_folder_resumes_to_its_own_results_and_then_for_more_rounds(stored, name):
    folder, options = stored / name, {"resume": True, "live": name == "live"}
    summary, updates = json.loads((folder / "summary.json").read_text()), (folder / "updates.csv").read_text()
    ledgers = {path: json.loads(path.read_text())["charges"] for path in folder.glob("ledgers/*.json")}
    assert bool(ledgers) == (name != "trust")

    again = run(Scenario.load(folder / "scenario.toml"), folder, **options)
    for key in ("model_sha256", "rounds", "accuracy", "updates_accepted", "epsilon"):
        assert again.summary[key] == pytest.approx(summary[key])
    assert (folder / "updates.csv").read_text() == updates

    longer = run(Scenario.load(folder / "scenario.toml", {"training.rounds": 5}), folder, **options)
    assert longer.summary["rounds"] == 5
    assert longer.summary["updates_accepted"] > summary["updates_accepted"]
    for path, charges in ledgers.items():
        assert json.loads(path.read_text())["charges"][: len(charges)] == charges


def test_a_run_folder_gives_its_report_and_its_predictions(stored, tmp_path):
    folder, data = stored / "trust", np.load(stored / "data.npz")
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["message"] in report([folder], tmp_path / "page.html").read_text()
    np.save(tmp_path / "x.npy", data["x_test"])
    predicted = predict(folder, tmp_path / "x.npy", None, None)["prediction"]
    assert (predicted == data["y_test"]).mean() == summary["accuracy"]


def test_a_policy_steers_a_new_run_as_it_did_the_stored_one(stored):
    assert (
        Policy.load(stored / "policy.json").rewards
        == json.loads((stored / "policy.json").read_text())["rewards"]
    )
    result = run(Scenario.load(stored / "agent/scenario.toml"))
    assert result.rounds["level"][0] == pytest.approx(pd.read_csv(stored / "agent/rounds.csv")["level"][0])


def test_a_bundle_gives_its_nodes_their_keys_and_limits(stored):
    bundle = Bundle(stored / "bundle")
    assert (bundle.manifest.nodes, bundle.manifest.limits.epsilon) == ({"rsu:north", "vehicle:bus"}, 5)
    endpoint = bundle.endpoint("vehicle:bus", "rsu:north")
    assert (endpoint.host, len(endpoint.tls.get_ca_certs())) == ("127.0.0.1", 1)


def test_every_class_in_a_checkpoint_keeps_its_fields_and_gains_none_without_a_default(stored):
    for name, old in json.loads((stored / "layout.json").read_text()).items():
        fields = {field.name: field for field in dataclasses.fields(pkgutil.resolve_name(name))}
        assert fields.keys() >= set(old), f"{name} needs a migration"
        for new in fields.keys() - old:
            assert {fields[new].default, fields[new].default_factory} != {dataclasses.MISSING}, (
                f"{name}.{new}"
            )
        if name.startswith("broker.records.") or name.endswith(".Plan"):
            assert list(fields)[: len(old)] == old, f"{name} is sealed as its values in order"
