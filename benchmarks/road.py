"""The figures of `docs/road.md` and `docs/coping.md`, through the command.

    python benchmarks/road.py learning BOLOGNA.toml MNIST    # simulated seconds to 95%
    python benchmarks/road.py world BOLOGNA.toml             # wall time and memory of the world alone

BOLOGNA.toml is a scenario with Bologna's trace and its signalled junctions.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
from command import line, roadfed, side_by_side

SEEDS = 1, 2, 3
TEXTBOOK = {"training.aggregation": "sync", "training.selection": "random", "training.compression": "none"}
WAYS = {
    **{
        f"textbook, {seconds} s": TEXTBOOK | {"training.deadline": seconds} for seconds in (5, 10, 20, 40, 80)
    },
    "8-bit": TEXTBOOK | {"training.compression": "8-bit"},
    "8-bit, dwell": {"training.aggregation": "sync"},
    "8-bit, dwell, 3 edge rounds": {"training.edge_rounds": 3},
    "8-bit, async": {"training.selection": "random"},
    "defaults": {},
}


def seconds_to_95(scenario, settings):
    """On the test records. The run stops by the validation records, a little later."""
    settings |= {"radio.kind": "802.11p", "training.rounds": 60, "training.target_accuracy": 0.963}
    with tempfile.TemporaryDirectory() as out:
        roadfed("run", scenario, "--out", out, settings=settings)
        rounds = pd.read_csv(Path(out, "rounds.csv"))
    return rounds.loc[rounds["accuracy"] >= 0.95, "simulated_seconds"].min()


def learning(bologna, mnist):
    cases = list(itertools.product(("highway", bologna), WAYS, SEEDS))
    seconds = side_by_side(
        lambda c: seconds_to_95(c[0], WAYS[c[1]] | {"seed": c[2], "data.source": mnist}), cases
    )
    table = pd.Series(seconds, pd.MultiIndex.from_tuples(cases)).unstack()
    print(table.assign(mean=table.mean(axis=1, skipna=False)).round(1).to_string())


def world(bologna):
    cases = [(bologna, {}), (bologna, {})] + [
        (name, {"fleet.vehicles": vehicles, "rsus.count": 100})
        for name in ("city", "highway")
        for vehicles in (1000, 10_000)
    ]
    for scenario, settings in cases:
        alone = settings | {"radio.kind": "802.11p", "training.algorithm": "none"}
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            process = subprocess.Popen(
                line("run", scenario, "--out", out, settings=alone), stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
        assert status == 0
        print(
            f"{Path(scenario).stem} {settings}: {seconds:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["learning", "world"])
    parser.add_argument("bologna")
    parser.add_argument("mnist", nargs="?", default="mnist")
    args = parser.parse_args()
    learning(args.bologna, args.mnist) if args.study == "learning" else world(args.bologna)
