"""The figures of `docs/edge.md`: forecast errors on real counts, and the wait for a live prediction.

    python benchmarks/edge.py TRAFFIC_FOLDER

TRAFFIC_FOLDER holds junctions_train_aWnotuB.csv and aveiro_p35_data_time_vehicles.csv.
"""

import argparse
import asyncio
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from command import line, roadfed

from roadfed.asking import LIVE_FILE, Service

SEEDS = 1, 2, 3
AVEIRO = {"data.target": "vehicle", "data.time": "timestamp", "data.group": None}
PRIVATE = {"privacy.mechanism": "gaussian", "training.epochs": 10, "training.batch_size": 128}


def errors(name, settings):
    tables = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as out:
            summary = roadfed("run", "traffic-forecast", "--out", out, settings=settings | {"seed": seed})
            groups = pd.read_csv(Path(out, "groups.csv"), dtype={"group": str}).query("group != 'all'")
        tables.append(pd.concat([groups, pd.DataFrame([summary["errors"] | {"group": "all"}])]))
    print(name, pd.concat(tables).groupby("group").mean().round(2).to_string(), sep="\n", flush=True)


def waits(settings):
    with tempfile.TemporaryDirectory() as out:
        command = line("run", "traffic-forecast", "--live", "--out", out, settings=settings)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while not Path(out, LIVE_FILE).exists() and process.poll() is None:
                time.sleep(0.1)
            time.sleep(3)
            service, seconds = Service.of(Path(out)), []
            for _ in range(300):
                record = np.zeros((1, *service.input_shape), np.float32)
                seconds += asyncio.run(service.ask("r0", record, None))[1]
                time.sleep(0.02)
        inside = pd.read_csv(Path(out, "predictions.csv"))["seconds"]
    for who, own in (("another process", seconds), ("the run's vehicles", inside)):
        median, slow = 1000 * np.quantile(own, [0.5, 0.99])
        print(f"{who}: {len(own)} requests, median {median:.1f} ms, 99th percentile {slow:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traffic", type=Path)
    folder = parser.parse_args().traffic
    junctions = {"data.source": folder / "junctions_train_aWnotuB.csv"}
    aveiro = AVEIRO | {"data.source": folder / "aveiro_p35_data_time_vehicles.csv"}
    errors("junctions", junctions)
    errors("junctions, gaussian at epsilon 3", junctions | PRIVATE)
    errors("Aveiro, one RSU", aveiro | {"rsus.count": 1})
    errors("Aveiro, dealt to four RSUs", aveiro | {"rsus.count": 4})
    waits(junctions | {"training.rounds": 6, "edge.request_every": 0.5, "mobility.kind": "parked"})


if __name__ == "__main__":
    main()
