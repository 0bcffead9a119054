"""The memory figures of `docs/traces.md`: CPU seconds and peak RSS of reading large synthetic traces.

    python benchmarks/big_trace.py [--megabytes 1000] [--forms fcd.xml sumo.csv gps.csv]

Each reading has a process of its own, which first imports the product. It needs free space of about three
times the trace's size in the temporary folder. Linux only, for the unit of `ru_maxrss`.
"""

import argparse
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

VEHICLES, SIDE = 1000, 10_000.0
FCD = (
    '        <vehicle id="veh{0}" x="{2:.2f}" y="{3:.2f}" angle="90.00" type="passenger" speed="10.00" '
    'pos="25.10" lane="a131_0" slope="0.00"/>\n'
)
SUMO_HEADER = "timestep_time;" + ";".join(
    f"vehicle_{name}" for name in ("angle", "id", "lane", "pos", "slope", "speed", "type", "x", "y")
)
FORMS = {
    "fcd.xml": (
        "<fcd-export>\n",
        '    <timestep time="{1}.00">\n{0}    </timestep>\n',
        FCD,
        "</fcd-export>\n",
    ),
    "sumo.csv": (
        SUMO_HEADER + "\n",
        "{0}",
        "{1}.00;90.00;veh{0};a131_0;25.10;0.00;10.00;passenger;{2:.2f};{3:.2f}\n",
        "",
    ),
    "gps.csv": ("id,time,lat,lon\n", "{0}", "{0},{1},{3:.6f},{2:.6f}\n", ""),
}
"""The head of the file, a step, a position and the tail."""


def write(path, size):
    """A fleet that wanders about a square, and reports each second."""
    head, step, position, tail = FORMS[path.name]
    rng, is_gps = np.random.default_rng(0), path.name == "gps.csv"
    xy, heading = rng.uniform(0, SIDE, (VEHICLES, 2)), rng.uniform(0, 2 * np.pi, VEHICLES)
    with path.open("w") as file:
        written = file.write(head)
        for second in itertools.count(1_700_000_000 if is_gps else 0):
            heading += rng.normal(0, 0.2, VEHICLES)
            xy = np.clip(xy + 10 * np.column_stack([np.cos(heading), np.sin(heading)]), 0, SIDE)
            places = xy / (88_000, 111_000) + (-122.45, 37.7) if is_gps else xy
            rows = "".join(position.format(n, second, x, y) for n, (x, y) in enumerate(places.tolist()))
            written += file.write(step.format(rows, second))
            if written >= size:
                break
        file.write(tail)


def peak():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB"


def read(path):
    import torch  # noqa: F401

    import roadfed.running  # noqa: F401
    from scenarios.settings import MobilitySettings
    from scenarios.traces.load import load_trace

    imported, began = peak(), time.process_time()
    tracks = load_trace(MobilitySettings(kind="trace", path=str(path)))
    seconds, loaded = time.process_time() - began, peak()
    # Mapped pages count only once they are touched, so the reading's peak is not the whole story.
    for column in (tracks.vehicle, tracks.time, tracks.xy, tracks.legs):
        column.max()
    print(
        f"{len(tracks.time):,} positions, {seconds:.1f} s, peak {loaded} "
        f"({imported} before reading, {peak()} with every position touched)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--read", type=Path, help="read this trace in this process, and do nothing else")
    options = parser.parse_args()
    if options.read:
        read(options.read)
        return
    for form in options.forms:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, form), options.megabytes * 1e6)
            for state in ("cold", "cached"):
                print(f"{form}, {state}: ", end="", flush=True)
                command = [sys.executable, __file__, "--read", str(path)]
                subprocess.run(command, env=os.environ | {"ROADFED_CACHE": folder}, check=True)


if __name__ == "__main__":
    main()
