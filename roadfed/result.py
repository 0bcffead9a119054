"""What a run amounts to: its summary, its tables and its model."""

import dataclasses
import hashlib
import logging
import math
import time
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from torch import nn

from cloud.node import MODEL_FILE
from learning.arrays import Arrays
from learning.learner import Learner, model_file
from learning.serial import with_weights
from learning.trainer import Score
from roadfed import tables
from roadfed.endings import explain
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.schema import Scenario

FORMAT_VERSION = 1
TABLES = ("rounds", "updates", "transfers", "vehicles", "classes", "confusion")

log = logging.getLogger("roadfed")


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    scenario: Scenario
    """As resolved."""
    summary: dict[str, Any]
    rounds: pd.DataFrame
    updates: pd.DataFrame
    transfers: pd.DataFrame
    vehicles: pd.DataFrame
    classes: pd.DataFrame
    confusion: pd.DataFrame
    model: nn.Module
    """With the weights of the last finished round, in evaluation mode."""
    folder: Path | None

    @property
    def failed(self) -> bool:
        """Whether the run was cut short or learnt nothing. `summary["message"]` says why."""
        return (
            self.summary["ending"] in ("stalled", "interrupted", "failed")
            or not self.summary["updates_accepted"]
        )

    def __repr__(self) -> str:
        return f"<Result: accuracy {self.summary['accuracy']}. {self.summary['message']}>"


def why_lost(summary: dict[str, Any]) -> str:
    """Such as " (3 late, 1 surplus)", or nothing."""
    counts = ", ".join(f"{count} {fate}" for fate, count in summary["updates_lost_by_fate"].items())
    return counts and f" ({counts})"


def conclude(cast: Cast, journal: Journal, folder: Path | None) -> Result:
    learner, trainer, fates = cast.learner, cast.learner.trainer, journal.fates()
    if MODEL_FILE not in journal.files:
        journal.files[MODEL_FILE] = model_file(learner.algorithm.model_weights(cast.initial_state.arrays()))
    weights = safetensors.numpy.load(journal.files[MODEL_FILE])
    score, success = _final_scores(learner, journal, weights)
    confusion = tables.confusion(learner.data.test.y, score.predicted if score else np.zeros(0, int))
    classes, updates = tables.classes(confusion, learner.data.outputs), tables.updates(fates)
    vehicles = tables.vehicles(learner, classes["recall"].to_numpy(float), updates)
    spread = vehicles["accuracy"].dropna().to_numpy()
    lost = Counter(seen.fate for seen in fates if seen.fate != "accepted")
    assert journal.ended
    summary = {
        "format_version": FORMAT_VERSION,
        "roadfed_version": version("roadfed"),
        "mode": "live" if cast.live else "virtual",
        "ending": journal.ended.ending,
        "message": explain(journal, cast.scenario.training),
        "rounds": len(journal.rounds),
        "accuracy": score.accuracy if score else None,
        "loss": score.loss if score and math.isfinite(score.loss) else None,
        "attack_success_rate": success,
        "attacking_vehicles": len(learner.adversary.vehicles),
        "attacking_rsus": sorted(learner.adversary.rsus),
        "vehicle_accuracy_std": float(spread.std()) if len(spread) else None,
        "vehicle_accuracy_min": float(spread.min()) if len(spread) else None,
        **dict.fromkeys(("mae", "epsilon", "delta", "alarms")),
        "simulated_seconds": journal.seconds,
        "wall_seconds": time.time() - journal.began,
        "bytes_up": journal.bytes_up,
        "bytes_down": journal.bytes_down,
        "updates_accepted": len(fates) - lost.total(),
        "updates_lost": lost.total(),
        "updates_lost_by_fate": dict(lost.most_common()),
        "vehicles_seen": journal.vehicles_seen,
        "handovers": journal.handovers,
        "engine": trainer.engine,
        "engine_note": trainer.why_serial,
        "mean_cohort": journal.trained / journal.cohorts if journal.cohorts else None,
        "input_shape": list(learner.data.input_shape),
        "outputs": learner.data.outputs,
        "model_sha256": hashlib.sha256(journal.files[MODEL_FILE]).hexdigest(),
    }
    model = with_weights(trainer.model, weights).eval()
    rounds, transfers = tables.rounds(journal), tables.transfers(journal)
    return Result(
        cast.resolved(), summary, rounds, updates, transfers, vehicles, classes, confusion, model, folder
    )


def _final_scores(learner: Learner, journal: Journal, weights: Arrays) -> tuple[Score | None, float | None]:
    """The final model's test score and attack success, which also complete the last round's row."""
    try:
        score, success = learner.trainer.evaluate(weights, learner.data.test), learner.attack_success(weights)
    except Exception as error:  # A user's model that broke the run must not also lose its results.
        log.warning("The final model could not be evaluated: %s", error)
        return None, None
    if journal.rounds:
        journal.rounds[-1] = dataclasses.replace(
            journal.rounds[-1], accuracy=score.accuracy, loss=score.loss, attack_success_rate=success
        )
    return score, success
