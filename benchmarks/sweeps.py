"""The figures of `docs/sweeps.md`: two workers against one single-threaded worker, locally and on Dask.

    python benchmarks/sweeps.py [--seeds N] [--rounds N]

It needs Linux and two idle cores. Times are of the whole command, and a cluster's workers start cold.
"""

import argparse
import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from command import line
from distributed import LocalCluster


@contextmanager
def local(workers):
    yield f"--jobs={workers}"


@contextmanager
def dask(workers):
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=quiet,
    ) as cluster:
        yield f"--scheduler={cluster.scheduler_address}"


def timed(where, cores, options):
    # One local job would spread its run over every core that it may use.
    os.sched_setaffinity(0, cores)
    with tempfile.TemporaryDirectory() as out, where(len(cores)) as option:
        grid = "--vary=data.partition=iid,dirichlet", f"--seeds={options.seeds}"
        command = line(
            "sweep", "parked", *grid, option, "--out", out, settings={"training.rounds": options.rounds}
        )
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start, pd.read_csv(Path(out, "sweep.csv")).drop(columns="wall_seconds")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=30)
    options, cores, tables = parser.parse_args(), sorted(os.sched_getaffinity(0))[:2], []
    if len(cores) < 2:
        parser.error("this needs two cores")
    print("| Workers | One, single-threaded | Two | Speed-up |\n| --- | --- | --- | --- |")
    for name, where in (("`--jobs`", local), ("Dask", dask)):
        (one, alone), (two, shared) = (timed(where, cores[:count], options) for count in (1, 2))
        print(f"| {name} | {one:.1f} s | {two:.1f} s | {one / two:.2f} |", flush=True)
        tables += [alone, shared]
    for table in tables[1:]:
        pd.testing.assert_frame_equal(table, tables[0], check_exact=True)
    print(f"\nAll four sweeps gave the same {len(tables[0])} rows, of {options.rounds} rounds each.")


if __name__ == "__main__":
    main()
