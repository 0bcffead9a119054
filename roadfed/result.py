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

import pandas as pd
import safetensors.numpy
from torch import nn

from broker.records import UpdateSeen
from broker.topics import name_of, role_of
from cloud.node import MODEL_FILE
from learning.arrays import Arrays
from learning.learner import model_file
from learning.serial import with_weights
from learning.trainer import Score
from roadfed.endings import explain
from scenarios.cast import Cast
from scenarios.journal import Journal, Round
from scenarios.schema import Scenario

FORMAT_VERSION = 1
UPDATE_COLUMNS = ["round", "vehicle", "rsu", "weight", "fate", "detail"]
TRANSFER_COLUMNS = [
    "round",
    "sender",
    "receiver",
    "link",
    "direction",
    "bytes",
    "offset",
    "size",
    "start",
    "end",
    "outcome",
]

log = logging.getLogger("roadfed")


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    scenario: Scenario
    """As resolved."""
    summary: dict[str, Any]
    rounds: pd.DataFrame
    updates: pd.DataFrame
    transfers: pd.DataFrame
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
    score = _last_score(cast, journal, weights)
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
        **dict.fromkeys(("mae", "attack_success_rate", "epsilon", "delta", "alarms")),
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
        "outputs": learner.data.classes,
        "model_sha256": hashlib.sha256(journal.files[MODEL_FILE]).hexdigest(),
    }
    rounds = pd.DataFrame(map(vars, journal.rounds), columns=[f.name for f in dataclasses.fields(Round)])
    return Result(
        cast.resolved(),
        summary,
        rounds.astype(dict.fromkeys(("accuracy", "loss", "validation_accuracy"), float)),
        _updates(fates),
        _transfers(journal),
        with_weights(trainer.model, weights).eval(),
        folder,
    )


def _last_score(cast: Cast, journal: Journal, weights: Arrays) -> Score | None:
    """The final model's, measured now if the run ended on a round that was not evaluated."""
    last = journal.rounds[-1] if journal.rounds else None
    if last and last.accuracy is not None and last.loss is not None:
        return Score(last.accuracy, last.loss)
    try:
        score = cast.learner.trainer.evaluate(weights, cast.learner.data.test)
    except Exception as error:  # A user's model that broke the run must not also lose its results.
        log.warning("The final model could not be evaluated: %s", error)
        return None
    if last:
        journal.rounds[-1] = dataclasses.replace(last, accuracy=score.accuracy, loss=score.loss)
    return score


def _updates(fates: list[UpdateSeen]) -> pd.DataFrame:
    rows = [(s.round, name_of(s.vehicle), name_of(s.rsu), s.weight, s.fate, s.detail) for s in fates]
    return pd.DataFrame(rows, columns=UPDATE_COLUMNS)


def _transfers(journal: Journal) -> pd.DataFrame:
    rows = []
    for receiver, end, t in journal.transfers:
        roles = role_of(t.sender), role_of(receiver)
        link = "road" if "vehicle" in roles else "backhaul"
        direction = "up" if roles[0] == "vehicle" or roles[1] == "cloud" else "down"
        who = name_of(t.sender), name_of(receiver)
        rows.append((t.round, *who, link, direction, t.bytes, t.offset, t.size, t.start, end, t.outcome))
    return pd.DataFrame(rows, columns=TRANSFER_COLUMNS)
