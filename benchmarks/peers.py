"""Seconds a round for roadfed and pfl on the same work, interleaved.

    python benchmarks/peers.py MNIST_FOLDER --pfl-python ENV/bin/python

The work: 200 vehicles with 300 digits each, batch 10, one epoch, every vehicle in every round. roadfed's side
is the whole of `roadfed run`. Start-up, the first round and evaluation are left out on both sides.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from broker.mosquitto import free_port

HERE = Path(__file__).resolve().parent
ROUNDS = 6


def ours(data, model):
    settings = {
        "data.source": data,
        "data.samples_per_vehicle": 300,
        "data.validation": 0,
        "model.name": model,
        "fleet.vehicles": 200,
        "rsus.count": 20,
        "training.rounds": ROUNDS,
        "training.batch_size": 10,
        "training.evaluate_every": ROUNDS,
    }
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "roadfed", "run", "parked", "--out", out]
        subprocess.run(
            [*command, *(f"--set={k}={v}" for k, v in settings.items())], check=True, capture_output=True
        )
        rounds = pd.read_csv(Path(out, "rounds.csv"))
    return rounds["wall_seconds"].tolist(), rounds["accuracy"].iloc[-1]


def pfl(python, data, model, processes, threads):
    launcher = []
    if processes > 1:
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
        launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    environment = {
        "PYTHONPATH": str(HERE.parent),
        "OMP_NUM_THREADS": str(threads),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    command = [python, *launcher, HERE / "pfl_rounds.py", data, model, str(ROUNDS)]
    done = subprocess.run(
        command, env=os.environ | environment, check=True, stdout=subprocess.PIPE, text=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    parser.add_argument("--pfl-python", required=True, help="the Python of an environment with pfl and torch")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    for model in ("mlp", "lenet5"):
        runs = {}
        for _ in range(args.repeats):
            runs.setdefault("roadfed", []).append(ours(args.mnist, model))
            for processes, threads in ((1, 1), (1, cores), (cores, 1)):
                name = f"pfl, {processes} x {threads} threads"
                runs.setdefault(name, []).append(pfl(args.pfl_python, args.mnist, model, processes, threads))
        # The last round is left out because ours includes the evaluation.
        seconds = {
            name: [(ends[-2] - ends[0]) / (ROUNDS - 2) for ends, _ in got] for name, got in runs.items()
        }
        for name, times in seconds.items():
            ratios = [theirs / own for theirs, own in zip(times, seconds["roadfed"], strict=True)]
            print(
                f"{model:7} {name:20} {statistics.median(times):5.2f} s a round, "
                f"{statistics.median(ratios):.2f}x ours ({min(ratios):.2f} to {max(ratios):.2f}), "
                f"accuracy {runs[name][0][1]:.2%}"
            )


if __name__ == "__main__":
    main()
