"""What a run amounts to: its summary, its tables and its model."""

import dataclasses
import hashlib
import logging
import math
import time
from collections import Counter
from dataclasses import dataclass, field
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
from learning.score import Score
from learning.serial import with_weights
from roadfed import budget, road, service, tables
from roadfed.endings import DROWNED, ending_of, explain, has_failed
from scenarios.cast import Cast
from scenarios.journal import Journal
from scenarios.schema import Scenario

FORMAT_VERSION = 1
TABLES = ("rounds", "updates", "transfers", "contacts", "vehicles", "classes", "confusion", "refusals")
EXTRA_TABLES = ("outages", "jobs", "relevance", "groups", "predictions")
"""Written only where they have rows."""
SUMMARY_KEYS = """
    format_version roadfed_version mode ending message rounds accuracy loss mae metric errors
    attack_success_rate attacking_vehicles attacking_rsus vehicle_accuracy_std vehicle_accuracy_min epsilon
    delta epsilon_realised noise holders_per_record public_accuracy better_than_chance alarms predictions
    simulated_seconds wall_seconds bytes_up bytes_down updates_accepted updates_lost updates_lost_by_fate
    vehicles_seen handovers coverage median_contact_seconds aggregation compression engine engine_note
    mean_cohort connect_seconds machines_missing messages_refused resumed_after input_shape outputs
    model_sha256
"""

RIVALS = {
    "model": "the model",
    "alone": "each RSU alone",
    "last_step": "same as last step",
    "last_week": "same as last week",
}

log = logging.getLogger("roadfed")


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    scenario: Scenario
    """As resolved."""
    summary: dict[str, Any]
    folder: Path | None
    rounds: pd.DataFrame
    updates: pd.DataFrame
    transfers: pd.DataFrame
    contacts: pd.DataFrame
    outages: pd.DataFrame
    vehicles: pd.DataFrame = field(default_factory=pd.DataFrame)
    classes: pd.DataFrame = field(default_factory=pd.DataFrame)
    confusion: pd.DataFrame = field(default_factory=pd.DataFrame)
    relevance: pd.DataFrame = field(default_factory=pd.DataFrame)
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)
    predictions: pd.DataFrame = field(default_factory=pd.DataFrame)
    jobs: pd.DataFrame = field(default_factory=pd.DataFrame)
    refusals: pd.DataFrame = field(default_factory=pd.DataFrame)
    model: nn.Module | None = None
    """With the weights of the last finished round, in evaluation mode. The world alone has none."""

    @property
    def failed(self) -> bool:
        """Whether the run was cut short or learnt nothing. `summary["message"]` says why."""
        return has_failed(self.summary, learns=self.model is not None)

    def __repr__(self) -> str:
        measure = "accuracy" if self.summary["mae"] is None else "mae"
        return f"<Result: {measure} {self.summary[measure]}. {self.summary['message']}>"


def summary_of(**figures: Any) -> dict[str, Any]:
    """Every run has the same keys."""
    versions = {"format_version": FORMAT_VERSION, "roadfed_version": version("roadfed")}
    return dict.fromkeys(SUMMARY_KEYS.split()) | versions | figures


def why_lost(summary: dict[str, Any]) -> str:
    """Such as " (3 late, 1 surplus)", or nothing."""
    counts = ", ".join(f"{count} {fate}" for fate, count in summary["updates_lost_by_fate"].items())
    return counts and f" ({counts})"


def conclude(cast: Cast, journal: Journal, folder: Path | None) -> Result:
    learner, trainer, refusals = cast.learner, cast.learner.trainer, tables.refusals(journal)
    if MODEL_FILE not in journal.files:
        journal.files[MODEL_FILE] = model_file(learner.algorithm.model_weights(cast.initial_state.arrays()))
    weights = safetensors.numpy.load(journal.files[MODEL_FILE])
    score, success = _final_scores(learner, journal, weights)
    test, none = learner.data.test, np.zeros(0, int)
    confusion = tables.confusion(*((test.y, score.predicted) if score and test.has_classes else (none, none)))
    classes, updates = (
        tables.classes(confusion, learner.data.outputs * test.has_classes),
        tables.whole(tables.updates(journal.fates())),
    )
    spent, (groups, compared) = budget.spending(cast, journal), service.comparison(cast, journal, score)
    vehicles = tables.vehicles(learner, cast.profiles, classes["recall"].to_numpy(float), updates)
    spread = vehicles["accuracy"].dropna().to_numpy()
    figures = {
        "mode": "testbed" if journal.machines is not None else "live" if cast.live else "virtual",
        "ending": ending_of(journal),
        "message": explain(journal, cast),
        "rounds": len(journal.rounds),
        "accuracy": score.accuracy if score else None,
        "loss": _finite(score.loss if score else None),
        "mae": _finite(score.mae if score else None),
        "metric": _finite(journal.rounds[-1].metric if journal.rounds else None),
        "errors": compared,
        "attack_success_rate": success,
        "attacking_vehicles": len(learner.adversary.vehicles),
        "attacking_rsus": sorted(learner.adversary.rsus),
        "vehicle_accuracy_std": float(spread.std()) if len(spread) else None,
        "vehicle_accuracy_min": float(spread.min()) if len(spread) else None,
        **budget.summary(cast, spent, score),
        "alarms": sum(done.alarm for done in journal.rounds) if cast.steering.agent else None,
        "predictions": len(journal.answers) if cast.serves else None,
        "simulated_seconds": journal.seconds,
        "wall_seconds": time.time() - journal.began,
        "connect_seconds": journal.mustered,
        "machines_missing": journal.machines,
        "bytes_up": journal.bytes_up,
        "bytes_down": journal.bytes_down,
        **tables.lost_by_fate(Counter(updates["fate"])),
        "messages_refused": refusals.groupby("reason")["count"].sum().to_dict(),
        "resumed_after": journal.resumed_after,
        "vehicles_seen": journal.vehicles_seen,
        "handovers": journal.handovers,
        **({} if cast.casting.self_locating else road.figures(cast.world, journal.seconds)),
        "aggregation": learner.training.aggregation,
        "compression": learner.training.compression,
        "engine": trainer.engine,
        "engine_note": trainer.why_serial,
        "mean_cohort": journal.trained / journal.cohorts if journal.cohorts else None,
        "input_shape": list(learner.data.input_shape),
        "outputs": learner.data.outputs,
        "model_sha256": hashlib.sha256(journal.files[MODEL_FILE]).hexdigest(),
    }
    summary = summary_of(**figures)
    if learner.elsewhere:
        summary["message"] += f" {len(learner.elsewhere)} holders learnt from their machines' own data."
    if summary["better_than_chance"] is False and summary["updates_accepted"]:
        summary["message"] += DROWNED
    return Result(
        cast.resolved(),
        summary,
        folder,
        tables.rounds(journal).join(spent),
        updates,
        tables.whole(tables.transfers(journal)),
        road.contacts(cast.world, journal.seconds),
        road.outages(cast.world, journal.seconds),
        vehicles,
        classes,
        confusion,
        budget.relevance(learner, journal),
        groups,
        service.predictions(cast, journal),
        tables.jobs(journal),
        refusals,
        with_weights(trainer.model, weights).eval(),
    )


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _final_scores(learner: Learner, journal: Journal, weights: Arrays) -> tuple[Score | None, float | None]:
    """The final model's test score and attack success, which also complete the last round's row."""
    try:
        score, success = learner.trainer.evaluate(weights, learner.data.test), learner.attack_success(weights)
        metric = learner.measure(score)
    except Exception as error:  # A user's model that broke the run must not also lose its results.
        log.warning("The final model could not be evaluated: %s", error)
        return None, None
    if journal.rounds:
        journal.rounds[-1] = dataclasses.replace(
            journal.rounds[-1],
            accuracy=score.accuracy,
            loss=score.loss,
            mae=score.mae,
            metric=metric,
            attack_success_rate=success,
        )
    return score, success
