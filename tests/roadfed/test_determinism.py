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
# The first process stops in mid-round, with transfers and untrained updates pending. The second goes on.
FIRST_HALF = """
from pathlib import Path
from scenarios import snapshot, virtual

def run(self):
    while sum(key[0] == 3 for key in self.state.journal.updates) < 5:
        self.clock.step()
    Path("state").write_bytes(snapshot.save(self.state))
    os._exit(0)

virtual.Simulation.run = run
"""
SECOND_HALF = """
from pathlib import Path
from scenarios import snapshot, virtual

start = virtual.Simulation.__init__
virtual.Simulation.__init__ = lambda *args: start(*args, snapshot.restore(Path("state").read_bytes()))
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
            "--out",
            out,
        ]
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONHASHSEED": str(hash_seed)}, check=True)
        return folder / out

    return produce


def without_wall_times(folder):
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    files["summary.json"] = json.loads(files["summary.json"]) | {"wall_seconds": None}
    files["rounds.csv"] = pd.read_csv(folder / "rounds.csv", dtype=str).drop(columns="wall_seconds").to_csv()
    return files


@pytest.fixture(scope="module")
def reference(produce):
    return without_wall_times(produce("reference", hash_seed=1, cores=2))


def test_another_hash_seed_on_one_core_gives_the_same_files(produce, reference):
    assert without_wall_times(produce("other", hash_seed=2, cores=1)) == reference


def test_a_run_restored_halfway_in_another_process_gives_the_same_files(produce, reference):
    produce("abandoned", hash_seed=3, cores=1, preamble=FIRST_HALF)
    assert without_wall_times(produce("restored", hash_seed=4, cores=2, preamble=SECOND_HALF)) == reference
