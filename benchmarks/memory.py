"""Resident memory at round 50 and at round 500, in virtual time and live. Linux only.

    python benchmarks/memory.py [--only NAME]

Each run is `roadfed run` with a run folder. Memory is read as its progress line appears, and the figure for a
round is the most of the ten up to it, so that one moment's allocation does not decide.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

from command import line

FEW_RECORDS = {"data.samples_per_vehicle": 10, "training.evaluate_every": 50}
RUNS = {
    "parked": ("parked", FEW_RECORDS | {"fleet.vehicles": 200, "rsus.count": 20}),
    "city": ("city", FEW_RECORDS),
    "trust": ("city", FEW_RECORDS | {"training.algorithm": "rank-vote", "training.vehicles_per_round": 10}),
    "gaussian": ("parked", FEW_RECORDS | {"privacy.mechanism": "gaussian"}),
    "edge-service": ("traffic-forecast", {"edge.interval": 0.5, "training.evaluate_every": 50}),
    "live": ("parked", FEW_RECORDS | {"fleet.vehicles": 30, "rsus.count": 3}, "--live"),
    "live-city": ("city", FEW_RECORDS | {"training.vehicles_per_round": 10}, "--live", "--speed=10"),
}


def resident_megabytes(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=RUNS, action="append")
    for name in parser.parse_args().only or RUNS:
        scenario, settings, *options = RUNS[name]
        with tempfile.TemporaryDirectory() as out:
            command = line(
                "run", scenario, "--out", out, *options, settings=settings | {"training.rounds": 501}
            )
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
                sizes = [resident_megabytes(run.pid) for text in run.stdout if text.startswith("round ")]
        if len(sizes) < 500:
            raise SystemExit(f"{name} ended after {len(sizes)} rounds")
        early, late = max(sizes[40:50]), max(sizes[490:500])
        print(
            f"{name:13} {early:4.0f} MB at round 50, {late:4.0f} MB at 500: {late / early - 1:+.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
