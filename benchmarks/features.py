"""The time of every feature: small through the API, and large through the command line.

    python benchmarks/features.py DATA_FOLDER [PATTERN ...]

A pattern, such as `defence/*`, picks rows by name, and `--list` names them all. DATA_FOLDER holds mnist/ and
gtsrb/gtsrb32.npz. Small is `parked` as it comes. Large is 200 vehicles with unequal shards of GTSRB, a user's
CNN and batches of 64. A command's times count from its start, and those of the API leave out the imports.
"""

import argparse
import contextlib
import csv
import fnmatch
import functools
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from command import line
from watched import watch

import roadfed
from learning.settings import ATTACKS, DEFENCES
from scenarios.catalogue import built_in

HERE = Path(__file__).resolve().parent
OWN = f"{HERE}/rivals/own_models.py:"

SMALL = {"training.rounds": 3}
LARGE = {
    "data.source": "{data}/gtsrb/gtsrb32.npz",
    "data.partition": "dirichlet",
    "model.name": OWN + "wide",
    "fleet.vehicles": 200,
    "rsus.count": 10,
    "training.batch_size": 64,
    "training.rounds": 2,
}
RANK = {"training.algorithm": "rank-vote", "defence.kind": "none"}
GAUSSIAN = {"privacy.mechanism": "gaussian"}
NEEDS = {"reverse-rank": RANK, "near-cut": RANK, "noise-hiding": GAUSSIAN, "feddiscrete": RANK}
RUNS = {
    "algorithm/fedavg": {},
    "algorithm/rank-vote": RANK,
    "algorithm/rank-vote-exact": RANK | {"training.rank_bits": 0},
    "algorithm/rank-vote-trust": RANK | {"defence.kind": "trust"},
    "training/serial": {"training.engine": "serial"},
    "training/momentum": {"training.momentum": 0.9, "training.weight_decay": 1e-4},
    "training/own-step": {"training.step": f"{HERE}/own_step.py:FedProx"},
    "training/unbatchable": {"model.name": OWN + "Recurrent"},
    "training/fixed-features": {"model.name": "oriented-gradients"},
    "training/8-bit": {"training.compression": "8-bit"},
    "training/float16": {"training.compression": "float16"},
    "training/async": {"training.aggregation": "async"},
    "training/edge-rounds": {"training.edge_rounds": 2},
    "evaluation/last-round-only": {"training.evaluate_every": 1000},
    **{f"defence/{kind}": NEEDS.get(kind, {}) | {"defence.kind": kind} for kind in DEFENCES[2:]},
    **{
        f"attack/{kind}": NEEDS.get(kind, {}) | {"attack.kind": kind, "attack.share": 0.2}
        for kind in ATTACKS[1:]
    },
    **{
        f"privacy/{kind}": {"privacy.mechanism": kind}
        for kind in ("gaussian", "laplace", "input-laplace", "lrp-laplace")
    },
    "privacy/gaussian-by-vmap": GAUSSIAN | {"model.name": OWN + "normed"},
}
DIGITS = {"data.source": "{data}/mnist", "data.validation": 0, "rsus.count": 20, "training.batch_size": 10}
COMMANDS = {
    **{f"start/{name}": (name, {}) for name in built_in() if name != "testbed"},
    "start/mlp": ("parked", DIGITS | {"fleet.vehicles": 200, "model.name": "mlp"}),
    "start/lenet5": ("parked", DIGITS | {"fleet.vehicles": 200}),
    **{
        f"fleet/{count}": ("parked", DIGITS | {"fleet.vehicles": count, "data.samples_per_vehicle": 20})
        for count in (500, 5000)
    },
}


class Bench:
    """Each method measures one row of the table, in a folder of its own."""

    def __init__(self, data, name, folder):
        self.data, self.name, self.folder = data, name, folder
        self.small_out, self.large_out = folder / "small", folder / "large"

    def show(self, way, seconds, cpu=None, first=None, later=None, megabytes=None):
        figures = zip((seconds, cpu, first, later, megabytes), (2, 2, 2, 3, 0), strict=True)
        cells = (" " * 13 if value is None else f"{value:13.{digits}f}" for value, digits in figures)
        print(f"{self.name:28}{way:9}", *cells, sep="", flush=True)

    def filled(self, settings):
        return settings | {k: v.format(data=self.data) for k, v in settings.items() if k == "data.source"}

    def scenario(self, settings):
        return roadfed.Scenario.load("parked", self.filled(settings))

    def call(self, function, *arguments, **options):
        began, cpu = time.perf_counter(), time.process_time()
        function(*arguments, **options)
        self.show("API", time.perf_counter() - began, time.process_time() - cpu)

    def command(self, *arguments, settings=None):
        done = watch(line(*arguments, settings=self.filled(settings or {})))
        first = next((at for at, text in done.lines if text.startswith("round ")), None)
        later = None
        if arguments[0] == "run":
            rounds = csv.DictReader((self.large_out / "rounds.csv").read_text().splitlines())
            later = _pace([float(round["wall_seconds"]) for round in rounds])
        self.show("command", done.seconds, done.cpu_seconds, first, later, done.megabytes)

    def small(self, settings, **options):
        began, cpu, ends = time.perf_counter(), time.process_time(), []
        roadfed.run(
            self.scenario(SMALL | settings),
            self.small_out,
            on_round=lambda _: ends.append(time.perf_counter() - began),
            **options,
        )
        self.show("API", time.perf_counter() - began, time.process_time() - cpu, ends[0], _pace(ends))

    def large(self, scenario, settings, *options):
        self.command("run", scenario, "--out", self.large_out, *options, settings=settings)

    def both(self, settings):
        self.small(settings)
        self.large("parked", LARGE | settings)

    def start(self, scenario, settings):
        # The noise of a private run is set for all its rounds, so that runs as it comes.
        self.large(scenario, settings | ({} if scenario == "rlafl" else {"training.rounds": 2}))

    def help(self):
        self.command("--help")

    def check(self):
        self.call(roadfed.check, self.scenario(SMALL))
        self.command("check", "parked", settings=LARGE)

    def live(self):
        self.small({}, live=True)
        self.large("parked", LARGE, "--live")

    def checkpoints(self):
        """The first two lines are the time from an interrupt to the end, which writes a checkpoint."""
        longer = {"training.rounds": 4}
        for settings, out in ((SMALL, self.small_out), (LARGE, self.large_out)):
            moments = []

            def interrupt(round, moments=moments):
                moments.append(time.perf_counter())
                if round.round == 2:
                    raise KeyboardInterrupt

            with contextlib.suppress(KeyboardInterrupt):
                roadfed.run(self.scenario(settings | longer), out, on_round=interrupt)
            self.show("stop", time.perf_counter() - moments[-1])
        self.small(longer, resume=True)
        self.large("parked", LARGE | longer, "--resume")

    def report(self):
        """The large run is long, with much to draw: 1,000 moving vehicles."""
        city = {"fleet.vehicles": 1000, "training.rounds": 30, "training.vehicles_per_round": 50}
        roadfed.run(self.scenario(SMALL), self.small_out)
        roadfed.run(roadfed.Scenario.load("city", city), self.large_out)
        self.call(roadfed.report, self.small_out, self.folder / "small.html")
        self.command("report", self.large_out, "--out", self.folder / "large.html")

    def predict(self):
        for settings, out, count in ((SMALL, self.small_out, 10), (LARGE, self.large_out, 20_000)):
            roadfed.run(self.scenario(settings | {"training.rounds": 1}), out)
            shape = (1, 28, 28) if settings is SMALL else (3, 32, 32)
            np.save(f"{out}.npy", np.random.default_rng(0).integers(256, size=(count, *shape), dtype="u1"))
        self.call(roadfed.predict, self.small_out, f"{self.small_out}.npy")
        self.command("predict", self.large_out, f"{self.large_out}.npy")

    def audit(self):
        self.call(roadfed.audit, self.scenario(SMALL))
        self.command("audit", "parked", settings=LARGE)

    def sweep(self):
        self.call(roadfed.sweep, self.scenario(SMALL), seeds=2, out=self.small_out)
        self.command("sweep", "parked", "--seeds=2", "--jobs=2", "--out", self.large_out, settings=LARGE)

    def tune(self):
        self.command("tune", "rlafl", "--out", self.folder / "policy.json", settings={"tune.episodes": 20})

    def readers(self):
        subprocess.run([sys.executable, HERE / "readers.py"], check=True)


ROWS = {
    "start/help": Bench.help,
    "start/check": Bench.check,
    **{name: functools.partial(Bench.start, scenario=s, settings=own) for name, (s, own) in COMMANDS.items()},
    **{name: functools.partial(Bench.both, settings=own) for name, own in RUNS.items()},
    **{
        name: getattr(Bench, name)
        for name in ("checkpoints", "live", "report", "predict", "audit", "sweep", "tune", "readers")
    },
}


def _pace(ends):
    return (ends[-1] - ends[0]) / (len(ends) - 1) if len(ends) > 1 else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--list", action="store_true")
    args = parser.parse_args()
    if unknown := [pattern for pattern in args.patterns if not fnmatch.filter(ROWS, pattern)]:
        parser.error(f"no row is called {unknown[0]}: see --list")
    names = [name for name in ROWS if any(fnmatch.fnmatch(name, pattern) for pattern in args.patterns)]
    if args.list:
        print(*names, sep="\n")
        return
    logging.disable(logging.WARNING)
    roadfed.check(roadfed.Scenario.load("parked"))  # Does the imports.
    print(
        " " * 37,
        *(f"{title:>13}" for title in ("whole, s", "CPU, s", "round 1, s", "a round, s", "peak MB")),
        sep="",
    )
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            ROWS[name](Bench(args.data.resolve(), name, Path(folder)))


if __name__ == "__main__":
    main()
