"""A private run on a testbed, whose processes are killed with SIGKILL in mid-round and started again."""

import json
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from tests.roadfed.field.lab import ROADFED, Lab, on_loopback

EPSILON, PARTICIPATIONS, PATIENCE = 1000, 5000, 120
# While the file `slow` exists, a round is nearly all training, so the run lasts and kills fall inside rounds.
MODEL = """\
import os, time
from torch import nn

class Net(nn.Linear):
    def forward(self, x):
        time.sleep(0.05 * os.path.exists({slow!r}))
        return super().forward(x)

def build(shape, outputs):
    return Net(shape[0], outputs)
"""


class Drill(Lab):
    def __init__(self, folder, machines, rounds, **settings):
        super().__init__(folder, {"server": on_loopback(central=True), **machines}, **settings)
        self.rounds, self.out, self._slow = rounds, Path(folder, "out"), Path(folder, "slow")
        self._slow.touch()
        model, data, rng = Path(folder, "net.py"), Path(folder, "data.npz"), np.random.default_rng(0)
        model.write_text(MODEL.format(slow=str(self._slow)))
        y = rng.integers(3, size=900)
        x = (2 * np.eye(8)[y] + rng.normal(0, 0.6, (900, 8))).astype(np.float32)
        np.savez(data, x_train=x[:700], y_train=y[:700], x_test=x[700:], y_test=y[700:])
        self.give(model, data)
        self._settings = {
            "model.name": f"{model}:build",
            "data.source": data,
            "training.deadline": 10,
            "privacy.mechanism": "laplace",
            "privacy.epsilon": EPSILON,
            "privacy.participations": PARTICIPATIONS,
        }

    def begin(self):
        self.start()
        self.operate()
        self.go_on(3)

    def operate(self):
        settings = [f"--set={key}={own}" for key, own in self._settings.items()]
        command = ["run", "parked", "--testbed", self.path, "--out", self.out, "--resume", *settings]
        with (self.path.parent / "cloud.log").open("a") as log:
            self.processes["cloud"] = subprocess.Popen(
                [*ROADFED, *command, f"--set=training.rounds={self.rounds}"], stdout=log, stderr=log
            )

    def go_on(self, rounds):
        """Until so many more rounds have accepted an update."""

        def count():
            return len(re.findall(r"^round .* updates [1-9]", self.log("cloud"), re.MULTILINE))

        goal = count() + rounds
        self._until(lambda: count() >= goal)

    def kill(self, name):
        """And start it again, as systemd or the operator would."""
        joined = self.log(name).count(": running.")
        self.processes[name].kill()
        self.processes[name].wait()
        if name == "cloud":
            self.operate()
        else:
            self.start(name)
            self._until(lambda: self.log(name).count(": running.") > joined)

    def kill_broker(self, machine):
        """Its machine starts it again."""
        started, children = (
            self.log(machine).count("listens"),
            psutil.Process(self.processes[machine].pid).children,
        )
        [broker] = [child for child in children(recursive=True) if child.name() == "mosquitto"]
        broker.kill()
        self._until(lambda: self.log(machine).count("listens") > started)

    def finish(self):
        self._slow.unlink(missing_ok=True)
        assert self.processes["cloud"].wait(10 * PATIENCE) == 0, self.log("cloud")[-2000:]

    def audit(self):
        """Raises unless every update counted once and was paid for. Returns the summary and the charges."""
        summary = json.loads((self.out / "summary.json").read_text())
        rounds, updates = (pd.read_csv(self.out / f"{name}.csv") for name in ("rounds", "updates"))
        accepted = updates.query("fate == 'accepted'").merge(rounds[["round", "version"]])
        assert (summary["ending"], rounds["round"].tolist()) == ("rounds", list(range(1, self.rounds + 1)))
        assert (rounds.version.diff()[1:] > 0).all()
        assert (rounds.simulated_seconds.diff()[1:] > 0).all()
        assert not accepted.duplicated(["round", "vehicle"]).any()
        assert accepted.groupby("round").size().reindex(rounds["round"], fill_value=0).tolist() == [
            *rounds.updates
        ]
        assert summary["updates_accepted"] == len(accepted)
        ledgers = [
            json.loads(path.read_text()) for path in self.path.glob("bundles/*/state/ledgers/*/*.json")
        ]
        paid = {own["holder"]: Counter(charge["round"] for charge in own["charges"]) for own in ledgers}
        assert len(paid) == len(ledgers) == summary["vehicles_seen"]
        assert all(paid[update.vehicle][update.version] for update in accepted.itertuples())
        most = max(own.total() for own in paid.values())
        assert abs(summary["epsilon"] - EPSILON * most / PARTICIPATIONS) < 1e-9
        assert not any("Traceback" in self.log(name) for name in self.processes)
        return summary, sum(own.total() for own in paid.values())

    def _until(self, condition):
        give_up = time.monotonic() + PATIENCE
        while not condition():
            assert self.processes["cloud"].poll() is None, self.log("cloud")[-2000:]
            assert time.monotonic() < give_up, self.log("cloud")[-2000:]
            time.sleep(0.02)
