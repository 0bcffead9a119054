import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from roadfed import Scenario

ON_CORES = """
import os, sys
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv.pop(1))])
"""
WHOLE = "from roadfed.cli import main; main()"
# It dies in round 3, with transfers and untrained updates pending, and a half-written checkpoint.
KILLED = """
from pathlib import Path
from roadfed import checkpoints
from scenarios import scribe

checkpoints.ALLOWANCE = 1e9
record = scribe.Scribe.record

def or_die(self, *entry):
    record(self, *entry)
    if len(self.journal.rounds) == 2 and self.journal.accepted:
        Path(sys.argv[-1], ".checkpoint.msgpack.part").write_bytes(b"half")
        os.kill(os.getpid(), 9)

scribe.Scribe.record = or_die
"""


@pytest.fixture(scope="module")
def produce(tmp_path_factory):
    folder = tmp_path_factory.mktemp("determinism")
    settings = {
        "training.rounds": 4,
        "data.partition": "dirichlet",
        "data.samples_per_vehicle": None,
        "radio.rate_mbps": 1,
    }
    (folder / "city.toml").write_text(Scenario.load("city", settings).toml())

    def produce(out, hash_seed, cores, preamble=""):
        command = [
            sys.executable,
            "-c",
            ON_CORES + preamble + WHOLE,
            str(cores),
            "run",
            "city.toml",
            "--resume",
            "--out",
            out,
        ]
        done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONHASHSEED": str(hash_seed)})
        assert done.returncode == (-9 if preamble else 0)
        return folder / out

    return produce


def without_wall_times(folder):
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    files["summary.json"] = json.loads(files["summary.json"]) | {"wall_seconds": None, "resumed_after": None}
    del files["checkpoint.msgpack"]
    files["rounds.csv"] = pd.read_csv(folder / "rounds.csv", dtype=str).drop(columns="wall_seconds").to_csv()
    return files


@pytest.fixture(scope="module")
def reference(produce):
    return without_wall_times(produce("reference", hash_seed=1, cores=2))


def test_another_hash_seed_on_one_core_gives_the_same_files(produce, reference):
    assert without_wall_times(produce("other", hash_seed=2, cores=1)) == reference


def test_a_run_killed_halfway_and_resumed_in_another_process_gives_the_same_files(produce, reference):
    produce("killed", hash_seed=3, cores=1, preamble=KILLED)
    folder = produce("killed", hash_seed=4, cores=2)
    assert json.loads((folder / "summary.json").read_text())["resumed_after"] == [2]
    assert without_wall_times(folder) == reference
