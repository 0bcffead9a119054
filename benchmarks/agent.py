"""The figures of `docs/agent.md`: tune an agent, then try it on seeds and attacks that it has not met.

    python benchmarks/agent.py MNIST_FOLDER --out DIR

A policy that is already in DIR is used again.
"""

import argparse
import dataclasses
import json
import math
import time
from pathlib import Path

import numpy as np
import pandas as pd
from command import roadfed

from cloud.policy import Policy
from cloud.qlearning import rewards
from learning.cores import single_threaded_torch
from roadfed import Scenario
from roadfed.result import conclude
from roadfed.trials import Trials, played
from roadfed.tuning import Arena

SETTINGS = {"privacy.mechanism": "gaussian", "privacy.epsilon": 3, "training.batch_size": 512}
# Tuning draws gamma from 0.125 to 2, at random. These lie between its draws, and on both sides.
GAMMAS = 0.06, 0.18, 0.35, 0.7, 1.4, 2.8
ATTACKS = [("noise-hiding", share, gamma) for share in (0.2, 0.3, 0.5) for gamma in (0.3, 1, 3, 6, 12, 30)]
ATTACKS += [
    ("sign-flip", 0.2, 4),
    ("sign-flip", 0.3, 4),
    ("label-flip", 0.4, None),
    ("label-flip", 0.5, None),
]


def against_fixed_levels(scenario, policy, seeds):
    arena, agent, rows = Arena(scenario), policy.agent(scenario.privacy.epsilon), []
    rivals = {"agent": agent} | {
        f"{level:.3g}": dataclasses.replace(agent, schedule=[place] * scenario.training.rounds)
        for place, level in enumerate(agent.levels)
    }
    for gamma in GAMMAS:
        for seed in seeds:
            episodes = {name: arena.play(rival, seed, gamma) for name, rival in rivals.items()}
            earned = {name: rewards(own, agent.levels, scenario.tune).sum() for name, own in episodes.items()}
            rows.append({"gamma": gamma, **earned})
    table = pd.DataFrame(rows).set_index("gamma")
    print(pd.concat([table.groupby("gamma").mean(), table.mean().to_frame("all").T]).round(2).to_string())


def alarms(scenario, policy_file, first_seed):
    trials = Trials(scenario.changed(privacy={"policy": str(policy_file)}))

    def run(seed, attack, watching=True):
        cast = trials.cast(seed, attack=attack)
        if not watching:
            cast.steering.agent.threshold = math.inf
        summary = conclude(cast, played(cast), None).summary
        return 100 * summary["accuracy"], summary["alarms"] > 0

    clean = {seed: run(seed, {}) for seed in range(first_seed, first_seed + 60)}
    print(f"clean: {sum(alarm for _, alarm in clean.values())} of 60 runs have an alarm", end="; ")
    print(f"accuracy {np.mean([accuracy for accuracy, _ in clean.values()]):.2f}")
    rows = []
    for seed, (kind, share, strength) in zip(list(clean) * 2, ATTACKS * 3, strict=False):
        attack = {"kind": kind, "share": share, "strength": strength}
        (unwatched, _), (watched, caught) = run(seed, attack, watching=False), run(seed, attack)
        rows.append((kind, clean[seed][0] - unwatched, caught, unwatched, watched))
    table = pd.DataFrame(rows, columns=["kind", "cost", "caught", "without", "with"])
    table["costly"] = table["cost"] >= 2
    figures = {"runs": ("caught", "size"), "caught": ("caught", "sum")}
    figures |= {f"{side} alarms": (side, "mean") for side in ("without", "with")}
    print(table.groupby(["costly", "kind"]).agg(**figures).round(2).to_string())
    print(table.groupby("costly").agg(**figures).round(2).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--first-seed", type=int, default=1, help="of the trials")
    args = parser.parse_args()
    settings, file = SETTINGS | {"data.source": args.mnist}, args.out / "policy.json"
    if not file.exists():
        began = time.monotonic()
        figures = roadfed("tune", "rlafl", "--out", file, settings=settings)
        print(f"tuned in {time.monotonic() - began:.0f} s: {json.dumps(figures)}")
    scenario, policy = Scenario.load("rlafl", settings), Policy.load(file)
    print(
        "reward by eighth of the tuning:",
        np.mean(np.reshape(policy.rewards, (8, -1)), axis=1).round(2),
        flush=True,
    )
    with single_threaded_torch():
        against_fixed_levels(scenario, policy, range(args.first_seed, args.first_seed + 3))
        alarms(scenario, file, args.first_seed)


if __name__ == "__main__":
    main()
