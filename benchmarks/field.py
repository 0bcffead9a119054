"""The figures of `docs/timing.md` and `docs/field.md`, through the command.

python benchmarks/field.py scale MNIST         # 280 vehicles on 20 RSUs: in one process, and on mutual TLS
python benchmarks/field.py memory MNIST        # the peak memory of a vehicle's process and an RSU's
python benchmarks/field.py foreign PYTHON      # a vehicle on another interpreter, such as one under qemu
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import tomlkit
from command import roadfed

from broker.mosquitto import free_port

ROOT = Path(__file__).resolve().parents[1]


@contextlib.contextmanager
def testbed(machines, pythons=None):
    """Its folder, and each machine's process."""
    server = {"server": {"host": "127.0.0.1", "port": free_port(), "central": True}}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        inventory, path, processes = Path(folder, "lab.toml"), Path(folder, "lab"), {}
        inventory.write_text(tomlkit.dumps({"machines": server | machines}))
        roadfed("provision", inventory, "--out", path, figures=False)
        # Another interpreter has the libraries, but not roadfed. Deploying would bring it this.
        (record := Path(folder, "roadfed-0.dist-info")).mkdir()
        (record / "METADATA").write_text(f"Name: roadfed\nVersion: {version('roadfed')}\n")
        for name in server | machines:
            command = [
                (pythons or {}).get(name, sys.executable),
                "-m",
                "roadfed",
                "node",
                path / "bundles" / name,
            ]
            processes[name] = stack.enter_context(
                subprocess.Popen(command, env=os.environ | {"PYTHONPATH": f"{ROOT}:{folder}"})
            )
            stack.callback(processes[name].terminate)
        yield path, processes


def scale(mnist):
    def timed(*options):
        with tempfile.TemporaryDirectory() as out:
            settings = {"data.source": mnist, "data.samples_per_vehicle": None}
            table = pd.DataFrame(roadfed("timing", "--out", out, *options, settings=settings))
        shown = ["measure", "clients", "count", "median", "p95", "max", "updates_missing"]
        print(table[table["bytes"].isna()][shown].to_string(index=False), flush=True)

    timed("--boards", 20, "--clients", 14)
    machines = {
        "roadside": {"rsus": [f"r{number}" for number in range(20)]},
        **{name: {"vehicles": 140, "datasets": str(mnist.parent)} for name in ("one", "other")},
    }
    with testbed(machines) as (path, _):
        timed("--testbed", path, "--boards", 2, "--clients", 140)


def memory(mnist):
    near = {"datasets": str(mnist.parent), "locate": "reachability"}
    machines = {
        "an-rsu-serving-14": {"rsus": ["a"]},
        "a-vehicle": {"vehicles": 1, "reach": ["a"], **near},
        "13-vehicles": {"vehicles": 13, "reach": ["a"], **near},
        "an-rsu-hosting-14": {"rsus": ["b"], "vehicles": 14, "reach": ["b"], **near},
    }
    for model, rounds in (("lenet5", 10), ("conv2", 3)):
        with testbed(machines) as (path, processes), tempfile.TemporaryDirectory() as out:
            settings = {"data.source": mnist, "model.name": model, "training.rounds": rounds}
            summary = roadfed("run", "testbed", "--testbed", path, "--out", out, settings=settings)
            assert summary["updates_accepted"] == 28 * rounds
            for name in machines:
                peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{processes[name].pid}/status").read_text())
                print(f"{model}, {name}: {int(peak[1]) * 1024 / 1e6:.0f} MB", flush=True)


def foreign(python):
    subprocess.run(
        [python, "-c", "import platform; print(platform.machine(), platform.python_version())"], check=True
    )
    machines = {"roadside": {"rsus": ["a"]}, "board": {"vehicles": 1, "keepalive": 30}}
    with testbed(machines, {"board": python}) as (path, _), tempfile.TemporaryDirectory() as out:
        options = "--testbed", path, "--out", out, "--wait", 90
        summary = roadfed("run", "testbed", *options, settings={"training.rounds": 3})
        print({key: summary[key] for key in ("message", "updates_accepted", "accuracy", "simulated_seconds")})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["scale", "memory", "foreign"])
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    {"scale": scale, "memory": memory, "foreign": foreign}[args.study](args.path.absolute())
