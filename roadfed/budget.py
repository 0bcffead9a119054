"""What a run's ledgers come to, and what its noise has left of the model."""

import functools
import math
from typing import Any

import numpy as np
import pandas as pd

from learning.learner import Learner
from learning.privacy.inputs import InputNoise
from learning.privacy.ledger import is_tranche
from learning.privacy.mechanism import Mechanism
from learning.privacy.tranche import Tranche
from learning.score import Score, errors
from scenarios.cast import Cast
from scenarios.journal import Journal

MOST_TRANCHES_MAPPED = 200


def spending(cast: Cast, journal: Journal) -> pd.DataFrame:
    """The worst-off holder's epsilon after each round, and in a last row, at the end of the run."""
    columns, count = ["epsilon", "epsilon_realised"], len(journal.rounds) + 1
    if not (privacy := cast.learner.privacy):
        return pd.DataFrame(np.nan, index=range(count), columns=columns)
    by_round: list[list[tuple[str, float]]] = [[] for _ in range(count)]
    for holder, charges in sorted(journal.charges.items()):
        for number, level in charges:
            by_round[number - 1].append((holder, level))
    levels: dict[str, list[float]] = {}
    longest = heaviest = list[float]()
    epsilon, rows = functools.cache(privacy.epsilon), []
    for charged in by_round:
        for holder, level in charged:
            levels.setdefault(holder, []).append(level)
            longest = max(longest, levels[holder], key=len)
            heaviest = max(heaviest, levels[holder], key=privacy.load)
        # Levels that follow the data prove nothing below the highest that could have been chosen.
        top = max([*heaviest, *(level or 0 for level in cast.steering.rates)])
        rows.append([epsilon((top,) * len(longest)), epsilon(tuple(sorted(heaviest)))])
    if journal.ended and journal.ended.ending == "target":
        # Nor does a stop that the data decided: the rounds that were left count as well.
        training = cast.scenario.training
        left = (training.rounds - len(journal.rounds)) * training.edge_rounds
        # An asynchronous round can take several updates of one holder.
        could_have = privacy.terms.releases if training.is_async else len(longest) + left
        rows[-1][0] = epsilon((top,) * min(could_have, privacy.terms.releases))
    return pd.DataFrame(rows, columns=columns)


def summary(cast: Cast, spent: pd.DataFrame, score: Score | None) -> dict[str, Any]:
    learner, figures = cast.learner, dict[str, Any]()
    if privacy := learner.privacy:
        figures |= {str(key): float(value) for key, value in spent.iloc[-1].items()}
        figures |= {"delta": privacy.terms.delta, "noise": privacy.terms.noise}
        figures["holders_per_record"] = int(np.bincount(np.concatenate(list(learner.shards.values()))).max())
        figures["better_than_chance"] = _beats_chance(learner, score) if score else None
        figures["public_accuracy"] = _public_accuracy(learner, privacy)
    return figures


def _beats_chance(learner: Learner, score: Score) -> bool:
    """Whether it is clearly better than the untrained model, and than the best constant answer."""
    records = score.records
    if records.has_classes:
        constant = np.eye(1, score.outputs.shape[1], int(np.bincount(records.y).argmax()))
    else:
        constant = np.array([[np.median(records.y)]])
    untrained = learner.trainer.evaluate(learner.algorithm.model_weights(learner.initial_state), records)
    gains = errors(constant, records) - score.errors, untrained.errors - score.errors
    return all(gain.mean() > 3 * gain.std() / math.sqrt(len(gain)) for gain in gains)


def _public_accuracy(learner: Learner, privacy: Mechanism) -> float | None:
    """What the records that guide input noise reach with no private ones."""
    if not (isinstance(privacy, InputNoise) and len(privacy.public)):
        return None
    alone = privacy.guide(learner.algorithm.model_weights(learner.initial_state))
    return learner.trainer.evaluate(alone, learner.data.test).accuracy


def relevance(learner: Learner, journal: Journal) -> pd.DataFrame:
    """The epsilon that each feature got, as a mean over tranches. It follows the feature's relevance."""
    stored = [data for name, data in sorted(journal.files.items()) if is_tranche(name)]
    designs = [Tranche.load(data).design for data in stored[:: len(stored) // MOST_TRANCHES_MAPPED + 1]]
    if not designs:
        return pd.DataFrame({"feature": [], "epsilon": []})
    total = np.zeros(len(designs[0].centre))
    for design in designs:
        if design.kept.ndim == 1:
            total[design.kept] += design.epsilons
        else:
            total += design.epsilons @ design.kept**2
    return pd.DataFrame({"feature": range(len(total)), "epsilon": total / len(designs)})
