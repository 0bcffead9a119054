"""The tables of `docs/privacy.md`: ten parked vehicles on MNIST, means of three seeds, at the last round.

    python benchmarks/privacy.py MNIST_FOLDER --out DIR

Each figure comes from the `roadfed` command. Finished runs are kept in DIR, so an interrupted study can go
on. DIR/report.html plots accuracy against epsilon.
"""

import argparse
import json
import shutil
from pathlib import Path

import pandas as pd
from command import roadfed, side_by_side
from opacus.accountants import PRVAccountant

from learning.privacy.accounting import sigma_for

SEEDS = 1, 2, 3
FEATURES = {"model.name": "oriented-gradients"}
PIXELS = {"model.name": "mlp", "training.batch_size": 16}
BATCHES = {"training.batch_size": 256}
WEAK = 8, 25, 78, 200, 784
ROWS = [
    ("none", "features", FEATURES, [None]),
    ("none", "pixels", PIXELS, [None]),
    ("gaussian", "features", FEATURES | BATCHES, [0.1, 0.3, 1, 3, 8]),
    ("gaussian", "pixels", PIXELS | BATCHES, [1, 3, 8]),
    ("laplace", "features", FEATURES, [1, 3, 8]),
    ("lrp-laplace", "components", FEATURES | {"privacy.basis": "components"}, WEAK),
    ("lrp-laplace", "features", FEATURES, WEAK),
    ("input-laplace", "features", FEATURES, WEAK),
    ("lrp-laplace", "pixels", PIXELS, WEAK),
    ("input-laplace", "pixels", PIXELS, WEAK),
]
OVERFITTED = PIXELS | {"data.samples_per_vehicle": 100, "training.rounds": 40, "training.epochs": 5}
AUDITS = [
    ("none", None, "overfitted pixels", OVERFITTED),
    ("gaussian", 3, "overfitted pixels", OVERFITTED | {"training.batch_size": 100}),
    ("none", None, "features", FEATURES),
    ("gaussian", 1, "features", FEATURES | BATCHES),
    ("gaussian", 3, "features", FEATURES | BATCHES),
    ("laplace", 3, "features", FEATURES),
    ("lrp-laplace", 8, "features", FEATURES),
    ("input-laplace", 8, "features", FEATURES),
]


def second_opinion(folder):
    """Opacus's epsilon for the steps in a vehicle's ledger."""
    ledger = json.loads(next((folder / "ledgers").glob("*.json")).read_text())
    terms, accountant = ledger["terms"], PRVAccountant()
    sigma = sigma_for(terms["epsilon"], terms["delta"], terms["rate"], terms["steps"] * terms["releases"])
    accountant.history = [(sigma, terms["rate"], terms["steps"] * len(ledger["charges"]))]
    return accountant.get_epsilon(terms["delta"], eps_error=terms["epsilon"] / 1000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    def settings(mechanism, epsilon, seed):
        privacy = {"privacy.mechanism": mechanism, "privacy.epsilon": epsilon or 1}
        return {"data.source": args.mnist, "training.evaluate_every": 1000, "seed": seed} | privacy

    def run(job):
        mechanism, on, more, epsilon, seed = job
        folder = args.out / f"{mechanism}-{on}-{epsilon}-{seed}"
        if not (folder / "summary.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            roadfed("run", "rlafl", "--out", folder, settings=settings(mechanism, epsilon, seed) | more)
        summary = json.loads((folder / "summary.json").read_text())
        opacus = second_opinion(folder) if mechanism == "gaussian" else None
        return summary | {
            "mechanism": mechanism,
            "on": on,
            "cap": epsilon or 0,
            "opacus": opacus,
            "run": folder,
        }

    def audit(job):
        mechanism, epsilon, on, more, seed = job
        file = args.out / f"audit-{mechanism}-{on}-{epsilon}-{seed}.json"
        if not file.exists():
            file.write_text(
                json.dumps(roadfed("audit", "rlafl", settings=settings(mechanism, epsilon, seed) | more))
            )
        figures = json.loads(file.read_text())
        rates = {key: 100 * figures[key]["tpr_at_1pct_fpr"] for key in ("loss_threshold", "shadow_models")}
        return {
            "mechanism": mechanism,
            "on": on,
            "cap": epsilon or 0,
            "bound": figures["epsilon_lower_bound"],
            **rates,
        }

    jobs = [(*row[:3], epsilon, seed) for row in ROWS for epsilon in row[3] for seed in SEEDS]
    runs = pd.DataFrame(side_by_side(run, jobs)).astype({"public_accuracy": float, "opacus": float})
    groups = runs.groupby(["mechanism", "on", "cap"], sort=False)
    columns = {
        "accuracy": ["mean", "min", "max"],
        "public_accuracy": "mean",
        "epsilon": "max",
        "opacus": "max",
    }
    print(groups.agg(columns).round(4).to_string(), flush=True)
    (args.out / "report.html").unlink(missing_ok=True)
    roadfed("report", *runs["run"], "--out", args.out / "report.html", figures=False)
    audits = pd.DataFrame(side_by_side(audit, [(*row, seed) for row in AUDITS for seed in SEEDS]))
    groups = audits.groupby(["mechanism", "on", "cap"], sort=False)
    print(
        groups.agg({"bound": "max", "loss_threshold": "mean", "shadow_models": "mean"}).round(2).to_string()
    )


if __name__ == "__main__":
    main()
