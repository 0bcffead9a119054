"""The recovery figures of `docs/field.md`: a private run on a testbed, under `kill -9` at random moments.

python benchmarks/recovery.py                  # 40 kills
python benchmarks/recovery.py --brokers per-rsu --seed 1
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.roadfed.field.drill import Drill
from tests.roadfed.field.lab import on_loopback

ROUNDS_A_KILL = 30
"""More than pass while one of two machines starts again."""


def main(kills, seed, brokers):
    rng, own_brokers = random.Random(seed), brokers == "per-rsu"
    poles = {f"pole{n}": (on_loopback if own_brokers else dict)(rsus=[f"r{n}"]) for n in range(2)}
    cars = {f"cars{n}": {"vehicles": 3} for n in range(2)}
    victims = {
        "Mosquitto": ["server", *(poles if own_brokers else ())],
        "An RSU's machine": list(poles),
        "A vehicle's machine": list(cars),
        "The cloud": ["cloud"],
    }
    kinds, seconds = (list(victims) * kills)[:kills], {kind: [] for kind in victims}
    rng.shuffle(kinds)
    with (
        tempfile.TemporaryDirectory() as folder,
        Drill(folder, poles | cars, ROUNDS_A_KILL * kills + 20, brokers=brokers) as drill,
    ):
        drill.begin()
        for number, kind in enumerate(kinds, 1):
            time.sleep(rng.uniform(0, 0.5))
            began, victim = time.monotonic(), rng.choice(victims[kind])
            (drill.kill_broker if kind == "Mosquitto" else drill.kill)(victim)
            drill.go_on(2)
            seconds[kind].append(time.monotonic() - began)
            print(f"{number}/{kills}  {kind} ({victim}): {seconds[kind][-1]:.1f} s", file=sys.stderr)
        drill.finish()
        summary, charges = drill.audit()
    print("| Killed | Times | Median seconds | Most |\n| --- | --- | --- | --- |")
    for kind, own in seconds.items():
        print(f"| {kind} | {len(own)} | {statistics.median(own):.1f} | {max(own):.1f} |")
    print(
        f"\n{summary['rounds']} rounds, {summary['updates_accepted']} updates accepted, {charges} paid for."
    )
    print(f"None counted twice, and epsilon is the ledgers'. Refused: {summary.get('messages_refused')}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=40, choices=range(4, 101), metavar="4..100")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--brokers", choices=["central", "per-rsu"], default="central")
    main(**vars(parser.parse_args()))
