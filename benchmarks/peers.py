"""Seconds a round for roadfed and its rivals on the same work, interleaved.

    python benchmarks/peers.py DATA_FOLDER --pfl ENV/bin/python --flower ENV/bin/python

DATA_FOLDER holds mnist/ and gtsrb/gtsrb32.npz. roadfed's side is the whole of `roadfed run`. The first round
and the last, which has the evaluation, are left out on all sides. The first repeat tries each of a rival's
settings, and the others take its fastest. To save time, Flower has a worker for each core, and the plain loop
runs once where pfl is the rival to beat. `--thorough` also tries Flower on threads, and repeats everything.
"""

import argparse
import csv
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from watched import watch

HERE = Path(__file__).resolve().parent
RIVALS = HERE / "rivals"
CORES = len(os.sched_getaffinity(0))
ACCURACY_GAP = 0.03

DIGITS = {"data.source": "{data}/mnist", "data.validation": 0, "training.rounds": 3}
FLEET = DIGITS | {"fleet.vehicles": 200, "rsus.count": 20, "training.batch_size": 10}
SIGNS = DIGITS | {"data.source": "{data}/gtsrb/gtsrb32.npz", "training.batch_size": 64}
FEW = DIGITS | {"data.samples_per_vehicle": 3000, "training.batch_size": 64, "fleet.vehicles": 4}
PRIVATE = {"privacy.mechanism": "gaussian", "privacy.records": 6000, "data.samples_per_vehicle": 6000}
OWN = f"{RIVALS}/own_models.py:"
WORKLOADS = {
    "mlp": (FLEET | {"model.name": "mlp", "training.rounds": 5}, "pfl flower plain"),
    "lenet5": (FLEET | {"model.name": "lenet5"}, "pfl flower plain"),
    "own-cnn": (FLEET | {"model.name": OWN + "Small", "data.partition": "dirichlet"}, "pfl plain"),
    "gtsrb": (SIGNS | {"model.name": OWN + "wide", "fleet.vehicles": 6}, "plain"),
    "one-vehicle": (FEW | {"model.name": "lenet5", "fleet.vehicles": 1, "training.rounds": 5}, "plain"),
    "unbatchable": (FEW | {"model.name": OWN + "Recurrent", "fleet.vehicles": 3}, "plain"),
    "gaussian": (FEW | PRIVATE | {"model.name": "lenet5"}, "opacus"),
}


@dataclass(frozen=True)
class Outcome:
    ends: list[float]
    accuracy: float
    megabytes: float

    @property
    def seconds(self):
        return (self.ends[-2] - self.ends[0]) / (len(self.ends) - 2)


def ours(settings):
    settings = settings | {"training.evaluate_every": settings["training.rounds"]}
    with tempfile.TemporaryDirectory() as out:
        options = [f"--set={key}={value}" for key, value in settings.items()]
        done = watch([sys.executable, "-m", "roadfed", "run", "parked", "--out", out, *options])
        rounds = list(csv.DictReader(Path(out, "rounds.csv").read_text().splitlines()))
    return Outcome([float(r["wall_seconds"]) for r in rounds], float(rounds[-1]["accuracy"]), done.megabytes)


def theirs(command, threads):
    done = watch(
        command, {"PYTHONPATH": str(RIVALS), "OMP_NUM_THREADS": str(threads), "GLOO_SOCKET_IFNAME": "lo"}
    )
    [result] = (line for _, line in done.lines if line.startswith("[["))
    return Outcome(*json.loads(result), done.megabytes)


def cut_off(*command):
    """In a network namespace of its own, which has loopback and nothing else."""
    as_root = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", "--net", *as_root, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]


def ways(rival, python, work, thorough):
    """Each setting of a rival: its name, its command and its threads."""
    spreads = [(1, 1) if rival == "plain" else (CORES, 1), (1, CORES)]
    for processes, threads in spreads if thorough or rival != "flower" else spreads[:1]:
        name = f"{processes} x {threads} threads"
        if rival == "plain":
            yield name, [python, RIVALS / "plain.py", work], threads
        elif rival == "flower":
            yield name, cut_off(python, RIVALS / "with_flower.py", work, processes, threads), threads
        elif rival == "opacus":
            for mode in ("hooks", "ghost"):
                yield f"{name}, {mode}", [python, RIVALS / "with_opacus.py", work, mode, processes], threads
        else:
            with socket.create_server(("127.0.0.1", 0)) as free:
                meeting = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
            launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={processes}", *meeting]
            yield name, [python, *launcher * (processes > 1), RIVALS / "with_pfl.py", work], threads


def figure_from(script, *arguments):
    return float(watch([sys.executable, script, *arguments]).lines[-1][1])


def compare(workload, settings, pythons, args, best_rate):
    """Prints a row for each side, and returns whether their accuracies match."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder, "work.pt")
        gflop = figure_from(RIVALS / "prepare.py", work, json.dumps(settings))
        own, runs = [], {}
        left = {rival: list(ways(rival, python, work, args.thorough)) for rival, python in pythons.items()}
        for _ in range(args.repeats):
            own.append(ours(settings))
            for rival, tried in left.items():
                for name, command, threads in tried:
                    runs.setdefault((rival, name), []).append(theirs(command, threads))
                left[rival] = [min(tried, key=lambda way, rival=rival: runs[rival, way[0]][0].seconds)]
            if "pfl" in left and not args.thorough:
                left.pop("plain", None)
    if gflop:
        rate = gflop / statistics.median(outcome.seconds for outcome in own)
        print(
            f"{workload:12} {gflop:.0f} GFLOP a round: roadfed is at {rate / best_rate:.0%} of the best rate"
        )
    matches = True
    for (side, name), outcomes in {("roadfed", ""): own, **runs}.items():
        ratios = [outcome.seconds / mine.seconds for outcome, mine in zip(outcomes, own, strict=False)]
        accuracy = statistics.median(outcome.accuracy for outcome in outcomes)
        is_close = abs(accuracy - own[0].accuracy) <= ACCURACY_GAP
        matches &= is_close
        seconds = statistics.median(outcome.seconds for outcome in outcomes)
        print(
            f"{workload:12} {side:8} {name:22} {seconds:6.3f} s a round",
            f"{statistics.median(ratios):5.2f}x ours ({min(ratios):.2f} to {max(ratios):.2f})",
            f"n={len(ratios)}",
            f"{max(outcome.megabytes for outcome in outcomes):5.0f} MB",
            f"{accuracy:.2%}" + ("" if is_close else " MISMATCH"),
            sep="  ",
            flush=True,
        )
    return matches


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pfl", help="the Python of an environment with pfl and torch")
    parser.add_argument("--flower", help="the Python of an environment with flwr[simulation] and torch")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--thorough", action="store_true")
    parser.add_argument("--only", nargs="+", choices=[*WORKLOADS, "epochs"])
    args = parser.parse_args()
    if args.flower and subprocess.run(["env", *cut_off("true")]).returncode:
        sys.exit("Flower must run in a network namespace, and `unshare` and `ip` cannot make one here.")
    pythons = {"pfl": args.pfl, "flower": args.flower, "plain": sys.executable, "opacus": sys.executable}
    data, matches = args.data.resolve(), True
    best_rate = figure_from(HERE / "arithmetic.py")
    print(f"The best rate of large matrix products on {CORES} cores: {best_rate:.0f} GFLOP/s", flush=True)
    for workload, (settings, rivals) in WORKLOADS.items():
        if workload in (args.only or WORKLOADS):
            settings = settings | {"data.source": settings["data.source"].format(data=data)}
            present = {rival: Path(pythons[rival]).absolute() for rival in rivals.split() if pythons[rival]}
            matches &= compare(workload, settings, present, args, best_rate)
    if "epochs" in (args.only or ["epochs"]):
        subprocess.run([sys.executable, HERE / "private_speed.py", data / "mnist"], check=True)
    if not matches:
        sys.exit(f"Final accuracies differ by more than {ACCURACY_GAP:.0%}, so the work was not the same.")


if __name__ == "__main__":
    main()
