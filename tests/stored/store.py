"""Stores what this version of roadfed writes, for `test_formats.py`. Run it once for each new format:

    python tests/stored/store.py tests/stored/format-N

A folder that a release has written is never changed. Its bundle's keys belong to no real testbed.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import msgpack
import numpy as np

from roadfed import Scenario, run, tune
from roadfed.checkpoints import Checkpoint
from roadfed.field.provision import provision
from scenarios import snapshot
from scenarios.faults.miniatures import VARIANTS, miniature
from scenarios.faults.ordeal import Ordeal
from scenarios.virtual import Simulation

MODEL = """\
from torch import nn


def build(shape, outputs):
    return nn.Sequential(nn.Linear(shape[0], 8), nn.ReLU(), nn.Linear(8, outputs))
"""
SCENARIO = """\
data = { source = "data.npz", validation = 24 }
model = { name = "model.py:build" }
fleet = { vehicles = 4 }
mobility = { kind = "grid", blocks = 1, block_length = 150, speed = 20, duration = 300 }
rsus = { count = 2 }
radio = { kind = "disc", range = 100, rate_mbps = 0.1 }
training = { rounds = 3, deadline = 5 }
"""
RUNS = {
    "trust": {"training.algorithm": "rank-vote"},
    "agent": {
        "privacy.mechanism": "input-laplace",
        "privacy.participations": 2,
        "privacy.policy": "policy.json",
    },
    "live": {"privacy.mechanism": "gaussian", "privacy.participations": 9, "mobility.kind": "parked"},
}
INVENTORY = """\
[machines.roadside]
host = "127.0.0.1"
central = true
rsus = ["north"]
vehicles = ["bus"]
epsilon = 5
"""


def scenario_of(folder, name, **more):
    own = {key: folder / value if key == "privacy.policy" else value for key, value in RUNS[name].items()}
    return Scenario.load(folder / "scenario.toml", own | more)


def classes_in(value, found):
    match value:
        case ["object", module, name, _, fields]:
            found[f"{module}.{name}"] = list(fields)
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        classes_in(part, found)


def layout(folder):
    """Every class that turns up in a snapshot, with its fields."""
    found, happen = {}, Simulation._happen

    def watched(simulation, item):
        happen(simulation, item)
        if simulation.state.agenda.booked % 3 == 0:
            classes_in(msgpack.unpackb(snapshot.save(simulation.state, simulation._cast.fixtures)), found)

    Simulation._happen = watched
    for seed in range(2 * len(VARIANTS)):
        Ordeal(miniature(list(VARIANTS)[seed % len(VARIANTS)])).undergo(seed)
    run(miniature("edge service").overridden({"training.rounds": 2, "edge.serve_after": 5}))
    run(miniature("moving").overridden({"training.rounds": 2, "radio.kind": "802.11p"}))
    for name in RUNS:
        classes_in(msgpack.unpackb(Checkpoint.read(folder / name).snapshot), found)
    return (
        "{\n" + ",\n".join(f' "{name}": {json.dumps(own)}' for name, own in sorted(found.items())) + "\n}\n"
    )


def store(folder):
    folder.mkdir()
    np.savez_compressed(folder / "data.npz", **miniature("parked").data.source.value)
    (folder / "model.py").write_text(MODEL)
    (folder / "scenario.toml").write_text(SCENARIO)
    policy = tune(
        scenario_of(folder, "agent", **{"privacy.policy": None, "tune.episodes": 20, "tune.levels": 2})
    )
    (folder / "policy.json").write_text(policy.model_dump_json())
    for name in RUNS:
        run(scenario_of(folder, name), folder / name, live=name == "live")
        for file in ("report.html", ".lock"):
            (folder / name / file).unlink()
        resolved = folder / name / "scenario.toml"
        resolved.write_text(resolved.read_text().replace(str(folder), ".."))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "inventory.toml").write_text(INVENTORY)
        provision(Path(scratch, "inventory.toml"), Path(scratch, "testbed"))
        shutil.copytree(Path(scratch, "testbed/bundles/roadside"), folder / "bundle")
        for file in (folder / "bundle/run", *folder.glob("bundle/*.service")):
            text = file.read_text().replace(sys.executable, "python3")
            file.write_text(text.replace(f"{scratch}/testbed/bundles/roadside", "/opt/roadfed"))
    (folder / "layout.json").write_text(layout(folder))


if __name__ == "__main__":
    store(Path(sys.argv[1]).resolve())
