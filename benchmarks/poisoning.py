"""The tables of `docs/poisoning.md`: each row is the mean of three seeds, at the last round.

    python benchmarks/poisoning.py DATA_FOLDER --out DIR

DATA_FOLDER holds mnist/, gtsrb/gtsrb32.npz, bologna/fcd.xml.gz and bologna/traffic_lights.csv. Runs go
side by side, one to a core. Finished runs are kept in DIR, so an interrupted study can go on.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
from pathlib import Path

import pandas as pd

from roadfed import Scenario, run

SEEDS = 1, 2, 3
COMMON = {
    "data.source": "{data}/mnist",
    "data.partition": "dirichlet",
    "fleet.vehicles": 100,
    "rsus.count": 5,
    "training.rounds": 40,
    "training.evaluate_every": 1000,
    "training.vehicles_per_round": 25,
    "training.momentum": 0.9,
    "training.decay": 0.95,
}
RANK = COMMON | {"training.algorithm": "rank-vote", "training.learning_rate": 0.4}
FEDAVG = COMMON | {"training.learning_rate": 0.03}
CONV2 = RANK | {
    "model.name": "conv2",
    "data.partition": "iid",
    "training.rounds": 60,
    "training.vehicles_per_round": 10,
    "training.batch_size": 16,
    "training.decay": 0.97,
}
BOLOGNA = RANK | {
    "data.partition": "iid",
    "data.samples_per_vehicle": 200,
    "fleet.vehicles": None,
    "mobility.kind": "trace",
    "mobility.path": "{data}/bologna/fcd.xml.gz",
    "rsus.count": None,
    "rsus.positions": "{data}/bologna/traffic_lights.csv",
    "radio.kind": "disc",
    "radio.rate_mbps": 0.5,  # Slow, so that the rounds span the trace and few vehicles see more than two.
    "training.vehicles_per_round": 50,
    "training.deadline": 30,
    "training.batch_size": 10,
    "training.learning_rate": 0.2,
}
# The 30 km/h sign, labelled as the 70 km/h one.
GTSRB = RANK | {
    "data.source": "{data}/gtsrb/gtsrb32.npz",
    "data.validation": 700,
    "fleet.vehicles": 50,
    "training.rounds": 60,
    "training.epochs": 2,
    "training.batch_size": 16,
    "training.learning_rate": 0.1,
    "training.decay": 0.98,
    "attack.source": 1,
    "attack.target": 4,
}
NORMALISED = GTSRB | {"model.name": "{here}/signs.py:build", "training.rounds": 40}


def row(base, attack, share, defence, label="", **more):
    settings = {"attack.kind": attack, "attack.share": share, "defence.kind": defence}
    name = f"{share:.0%} `{attack}`" if share else "none"
    return (name + label, f"`{defence}`"), base | settings | {
        k.replace("__", "."): v for k, v in more.items()
    }


def flipping(base, *defences, share=0.4):
    return [row(base, "left-out", share, "none"), *(row(base, "label-flip", share, d) for d in defences)]


def both(base, attack, share, label="", **more):
    return [row(base, attack, share, defence, label, **more) for defence in ("none", "trust")]


OTHERS = "median", "trimmed-mean", "multi-krum", "fltrust", "foolsgold", "lfighter"
TABLES = {
    "Rank voting": [
        *both(RANK, "none", 0),
        row(RANK, "none", 0, "trust", ", exact ranks", training__rank_bits=0),
        *both(RANK, "none", 0, ", two classes a vehicle", data__partition="shards"),
        *flipping(RANK, "none", "feddiscrete", "trust"),
        *flipping(RANK, "trust", share=0.5),
        *both(RANK, "reverse-rank", 0.2),
        row(RANK, "reverse-rank", 0.2, "trust", ", honest last layer", attack__last_layer="honest"),
        *both(RANK, "near-cut", 0.2),
        *both(RANK, "near-cut", 0.2, ", by an RSU", attack__tier="rsu"),
        *both(RANK, "backdoor", 0.2),
    ],
    "Rank voting in Bologna": flipping(BOLOGNA, "none", "trust"),
    "Rank voting on GTSRB": [*both(GTSRB, "none", 0), *flipping(GTSRB, "none", "trust")],
    "Rank voting on GTSRB, with each image normalised": flipping(NORMALISED, "none", "trust"),
    "Rank voting with conv2": [row(CONV2, "label-flip", 0.2, "trust")],
    "FedAvg": [
        *flipping(FEDAVG, "none", "trust", *OTHERS),
        *both(FEDAVG, "sign-flip", 0.2),
        *both(FEDAVG, "little-is-enough", 0.2),
    ],
}


def take_core(cores):
    os.sched_setaffinity(0, [cores.get()])


def summary_of(job):
    settings, data, out = job
    file = out / f"{hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]}.json"
    if not file.exists():
        placed = {
            key: v.format(data=data, here=Path(__file__).parent) if isinstance(v, str) else v
            for key, v in settings.items()
        }
        result = run(Scenario.load("parked", placed))
        turns = result.updates.groupby("vehicle").size().median()
        file.write_text(json.dumps(result.summary | {"settings": settings, "median_turns": turns}))
    return json.loads(file.read_text())


def percent(values):
    return (
        ""
        if values.isna().all()
        else f"{100 * values.mean():.2f} ({100 * values.min():.1f} to {100 * values.max():.1f})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("spawn")
    cores = context.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    jobs = [
        (s | {"seed": seed}, args.data, args.out)
        for rows in TABLES.values()
        for _, s in rows
        for seed in SEEDS
    ]
    with context.Pool(len(os.sched_getaffinity(0)), take_core, (cores,)) as pool:
        summaries = pool.imap(summary_of, jobs)
        for title, rows in TABLES.items():
            print(f"\n### {title}\n")
            print("| Attack | Defence | Accuracy % | Attack success % |\n| --- | --- | --- | --- |")
            for labels, _ in rows:
                runs = pd.DataFrame([next(summaries) for _ in SEEDS])
                figures = percent(runs["accuracy"]), percent(runs["attack_success_rate"])
                print("|", " | ".join((*labels, *figures)), "|", flush=True)


if __name__ == "__main__":
    main()
