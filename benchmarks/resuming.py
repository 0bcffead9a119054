"""Kills virtual runs with -9 at random moments, resumes them, and compares their models with unbroken runs'.

    python benchmarks/resuming.py [--repeats N] [--only NAME]

A kill comes at any time from the start of the process to the writing of its report, and a run is killed
again and again until it finishes.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

from command import line, roadfed

RUNS = {
    "fedavg": {},
    "trust": {"training.algorithm": "rank-vote", "attack.kind": "reverse-rank", "attack.share": 0.2},
    "gaussian": {"privacy.mechanism": "gaussian"},
    "lrp-laplace": {"privacy.mechanism": "lrp-laplace", "privacy.participations": 2, "model.name": "mlp"},
}
SHORT = {"training.rounds": 8, "training.vehicles_per_round": 15, "data.samples_per_vehicle": 60}
COMPARED = ("model_sha256", "epsilon", "simulated_seconds", "bytes_up", "updates_accepted", "updates_lost")


def survivor(settings, longest, rng):
    """The summary, and how many kills it took."""
    with tempfile.TemporaryDirectory() as out:
        command, kills = line("run", "city", "--out", out, "--resume", settings=settings), 0
        while True:
            try:
                subprocess.run(
                    command,
                    timeout=rng.uniform(0.2, 1 + kills / 10) * longest,
                    capture_output=True,
                    check=True,
                )
            except subprocess.TimeoutExpired:
                kills += 1
            else:
                return json.loads(Path(out, "summary.json").read_text()), kills


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--only", choices=RUNS, action="append")
    args, rng, wrong = parser.parse_args(), random.Random(1), 0
    for name in args.only or RUNS:
        with tempfile.TemporaryDirectory() as out:
            began = time.perf_counter()
            whole = roadfed("run", "city", "--out", out, settings=SHORT | RUNS[name])
            longest = time.perf_counter() - began
        results = [survivor(SHORT | RUNS[name], longest, rng) for _ in range(args.repeats)]
        same = sum(all(summary[key] == whole[key] for key in COMPARED) for summary, _ in results)
        rounds = sorted({n for summary, _ in results for n in summary["resumed_after"]})
        kills, wrong = sum(kills for _, kills in results), wrong + len(results) - same
        print(
            f"{name:12} {same} of {len(results)} the same; {kills} kills; resumed after rounds {rounds}",
            flush=True,
        )
    raise SystemExit(bool(wrong))


if __name__ == "__main__":
    main()
